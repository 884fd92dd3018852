// Reads a block of a factor whose rows and columns each stand for several axes of a tensor.
// TBLIS packs in this way too.
#pragma once

#include <kmuon/kernels/cpu/blocks.hpp>

namespace kmuon::detail::cpu {

template <class Isa>
struct TensorBlocks {
  static constexpr int lanes = Isa::lanes;
  using Real = typename Isa::Real;
  using Floats = typename Isa::Floats;
  using B = Blocks<Isa>;

  /// The block at (i, j), zero beyond the matrix.
  [[gnu::noinline]] static void copy(const Factor<Real>& factor, Index i, Index j, Floats* to) {
    const StridedMatrix<Real>& m = factor.source;
    Side down{factor.axes[0], i, B::at_most(m.rows - i, lanes)};
    Side across{factor.axes[1], j, B::at_most(m.cols - j, lanes)};
    if (down.is_even() && across.is_even()) {
      const StridedMatrix<Real> block{at(m, down.offset(0) + across.offset(0)),
                                      down.count,
                                      across.count,
                                      down.axes.stride[0],
                                      across.axes.stride[0],
                                      m.bf16};
      return B::copy(block, 0, 0, to);
    }
    const bool by_columns = down.axes.stride[0] < across.axes.stride[0];
    gather(m, by_columns ? across : down, by_columns ? down : across, to);
    if (by_columns) Isa::transpose(*reinterpret_cast<typename B::Block*>(to));
  }

 private:
  struct Side {
    const MultiIndex& axes;
    Index first;
    Index count;

    /// How many, from the one numbered i on, are evenly spaced.
    [[nodiscard]] Index run(Index i) const {
      return B::at_most(axes.extent[0] - (first + i) % axes.extent[0], count - i);
    }
    [[nodiscard]] bool is_even() const { return run(0) == count; }
    [[nodiscard]] Index offset(Index i) const {
      Index sum = 0, rest = first + i;
      for (int a = 0; a + 1 < axes.rank; rest /= axes.extent[a++])
        sum += rest % axes.extent[a] * axes.stride[a];
      return sum + rest * axes.stride[axes.rank - 1];
    }
  };

  static Real* at(const StridedMatrix<Real>& m, Index offset) {
    return m.bf16 ? reinterpret_cast<Real*>(reinterpret_cast<std::uint16_t*>(m.data) + offset)
                  : m.data + offset;
  }

  static void gather(const StridedMatrix<Real>& m, const Side& down, const Side& across,
                     Floats* to) {
    Index starts[lanes];
    for (Index r = 0; r < down.count;) {
      const Index first = r, end = r + down.run(r), offset = down.offset(r);
      for (; r < end; ++r) starts[r] = offset + (r - first) * down.axes.stride[0];
    }
    // Each run of columns is stored as a whole vector, whose end the next one overwrites.
    Real rows[lanes][2 * lanes];
    for (Index c = 0, length = 0; c < across.count; c += length) {
      length = across.run(c);
      const StridedMatrix<Real> run{at(m, across.offset(c)), 1,     length, 1,
                                    across.axes.stride[0],   m.bf16};
      for (Index r = 0; r < down.count; ++r)
        Isa::store(rows[r] + c, B::load_row(run, starts[r], 0, length));
    }
    for (Index r = 0; r < lanes; ++r)
      to[r] = r < down.count ? Isa::load_first(rows[r], static_cast<int>(across.count)) : Floats{};
  }
};

}  // namespace kmuon::detail::cpu
