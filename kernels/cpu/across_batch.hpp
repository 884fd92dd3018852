// Products of small matrices, with one matrix in each lane of a vector, so that no side is rounded
// up. It rounds as the loop nest does, so a matrix has the same bits in a batch as alone.
#pragma once

#include <kmuon/kernels/cpu/epilogue.hpp>
#include <kmuon/kernels/cpu/interleaving.hpp>
#include <kmuon/kernels/cpu/microkernel.hpp>

namespace kmuon::detail::cpu {

template <class Isa, Format F>
struct AcrossBatch {
  static constexpr int lanes = Isa::lanes;
  static constexpr bool int16 = is_int16(F);
  using Real = typename Isa::Real;
  using Floats = typename Isa::Floats;
  using B = Blocks<Isa>;

  static void compute(const SmallBatch<Real>& batch, Index first, Index end) {
    const Arguments<Real>& p = batch.first;
    Copy copies[7];
    for (; first < end; first += lanes) {
      const Index count = B::at_most(end - first, lanes);
      Copy* copy = copies;
      const auto read = [&](const StridedMatrix<Real>& m, Index stride) {
        return Group{m, stride, first, count, *copy++}.load();
      };
      Operands in{p,
                  read(p.left.source, batch.left_stride),
                  read(p.right.source, batch.right_stride),
                  {},
                  {},
                  {},
                  {}};
      for (int t = 0; t < p.addend_count; ++t)
        in.addends[t] = read(p.addends[t].matrix, p.addends[t].batch_stride);
      const Group result{p.result, batch.result_stride, first, count, *copy};
      in.result = result.lanes_of();
      multiply(in, batch.keeps_right);
      result.store();
    }
  }

 private:
  using Copy = typename Interleaving<Isa>::Copy;
  using Lanes = typename Interleaving<Isa>::Lanes;
  using Group = typename Interleaving<Isa>::Group;

  struct Operands {
    const Arguments<Real>& p;
    Lanes left, right, addends[4], result;
    Lanes left_words, right_words;  // the factors themselves, or their panels
  };

  // Of a register tile. int16's products need a register of their own.
  static constexpr int side = Isa::registers >= 32 ? widest_small_tile : 3;
  static constexpr int height = Isa::registers >= 32 || int16 ? side : 4;

  /// A register tile's columns. They are `side`, or one less.
  struct Range {
    Index first, end;

    /// A matrix too narrow for that repeats its last one.
    [[gnu::always_inline]] Index operator[](int i) const { return B::at_most(first + i, end - 1); }
    [[nodiscard]] bool is_long() const { return end - first == side; }
  };

  struct Cut {
    explicit Cut(Index length)
        : parts((length + side - 1) / side), each(length / parts), longer(length % parts) {}
    Range operator[](Index i) const { return {start(i), start(i + 1)}; }
    [[nodiscard]] Index start(Index i) const { return i * each + B::at_most(i, longer); }

    Index parts, each, longer;
  };

  static void multiply(Operands& in, bool keeps_right) {
    const Arguments<Real>& p = in.p;
    // A symmetric factor's depth can run along its memory.
    if (p.left.symmetric && in.left.down > in.left.across) in.left = in.left.transposed();
    if (p.right.symmetric && in.right.down > in.right.across) in.right = in.right.transposed();
    const Cut across(p.result.cols);
    in.left_words = int16 ? pack(p.left, in.left, {0, p.result.rows}, 0) : in.left;
    in.right_words = int16 ? in.left_words : in.right;
    for (Index j = 0; j < across.parts; ++j) {
      const Range cols = across[j];
      if (int16 && p.right.words != p.left.words)
        in.right_words = pack(p.right, in.right, cols, keeps_right ? 0 : cols.first);
      if (p.symmetric) (cols.is_long() ? triangle<side> : triangle<side - 1>)(in, cols);
      (cols.is_long() ? tiles<height, side>
                      : tiles<height, side - 1>)(in, p.symmetric ? cols.end : 0, cols);
    }
    for (Index i = 0; i < B::at_most(p.result.rows, p.result.cols); ++i)
      Isa::store(in.result(i, i), Isa::load(in.result(i, i)) + p.shift);
  }

  /// Returns the panels, of which the one for column `first_kept` comes first in the scratch.
  static Lanes pack(const Factor<Real>& factor, Lanes source, Range columns, Index first_kept) {
    const Lanes panels{factor.words - first_kept * factor.panel_stride, lanes, factor.panel_stride};
    if constexpr (int16) {
      if (factor.ready) return panels;
      const Index length = factor.source.rows;
      const auto panel = [=](Index n) {
        return reinterpret_cast<Floats*>(panels(0, columns.first + n));
      };
      const auto stage = [&](Index n, Floats* to, auto& meter) __attribute__((always_inline)) {
        const Index j = columns.first + n, on_diagonal = factor.symmetric ? j : -1;
        const Real* from = source(0, j);
        for (Index k = 0; k < length; k += 4) {
          const auto take = [&](auto is_kept) __attribute__((always_inline)) {
            KMUON_UNROLL for (int r = 0; r < 4; ++r, from += source.down) {
              to[k + r] = is_kept(k + r) ? Isa::load(from) : Floats{};
            }
            meter.template add<4>(to + k);
          };
          if (k + 4 <= length && k != (on_diagonal & ~3)) {
            take([](Index) { return true; });
          } else {
            take([&](Index i) { return i < length && i != on_diagonal; });
          }
        }
        if (factor.symmetric) panel(n)[diagonal] = Isa::load(source(j, j));
      };
      Quantizer<Isa, F>::run(columns.end - columns.first, length, stage, panel);
    }
    return panels;
  }

  template <int Width>
  [[gnu::noinline]] static void triangle(const Operands& in, Range cols) {
    tile<Width, Width, true>(in, cols, cols);
  }

  /// The rows from `first` down. The last ones take lower tiles.
  template <int Height, int Width>
  [[gnu::noinline]] static void tiles(const Operands& in, Index first, Range cols) {
    struct Rows {
      Index first;
      [[gnu::always_inline]] Index operator[](int r) const { return first + r; }
    };
    const Index end = in.p.result.rows;
    for (; first + Height <= end; first += Height)
      tile<Height, Width, false>(in, Rows{first}, cols);
    if constexpr (Height > 1) {
      if (first < end) tiles<(Height > 2 ? 2 : 1), Width>(in, first, cols);
    }
  }

  template <int Height, int Width, bool Triangle, class Rows>
  [[gnu::always_inline]] static void tile(const Operands& in, Rows rows, Range cols) {
    const Arguments<Real>& p = in.p;
    const auto for_each = [](const auto& body) __attribute__((always_inline)) {
      KMUON_UNROLL for (int r = 0; r < Height; ++r) {
        KMUON_UNROLL for (int c = 0; c < Width; ++c) {
          if (!Triangle || c <= r) body(r, c);
        }
      }
    };
    const Real *left[Height], *right[Width];
    KMUON_UNROLL for (int r = 0; r < Height; ++r) left[r] = in.left_words(0, rows[r]);
    KMUON_UNROLL for (int c = 0; c < Width; ++c) right[c] = in.right_words(0, cols[c]);
    const Index left_step = int16 ? lanes : in.left_words.down;
    const Index right_step = int16 ? lanes : in.right_words.down;
    using Vector = typename Accumulator<Isa, F>::Vector;
    Vector found[Height][Width];
    for_each([&](int r, int c) __attribute__((always_inline)) { found[r][c] = Vector{}; });
    for (Index k = int16 ? (p.left.source.rows + 1) / 2 : p.left.source.rows, a = 0, b = 0; k > 0;
         --k, a += left_step, b += right_step) {
      Floats columns[Width];
      KMUON_UNROLL for (int c = 0; c < Width; ++c) columns[c] = Isa::load(right[c] + b);
      for_each([&](int r, int c) __attribute__((always_inline)) {
        Accumulator<Isa, F>::add(found[r][c], Isa::load(left[r] + a), columns[c]);
      });
    }

    Floats sums[Height][Width];
    const auto header = [](const Real* words, HeaderVector which) {
      return Isa::load(words + which * lanes);
    };
    for_each([&](int r, int c) __attribute__((always_inline)) {
      if constexpr (int16) {
        sums[r][c] = Quantizer<Isa, F>::add_scaled(found[r][c], header(left[r], units),
                                                   header(right[c], units), Floats{});
      } else {
        sums[r][c] = Floats{} + found[r][c];
      }
    });
    // The same corrections as in BlockEpilogue.
    const bool both_symmetric = p.left.symmetric && p.right.symmetric;
    const bool has_diagonal = rows.first < cols.end && rows.first + Height > cols.first;
    if (int16 && has_diagonal && (both_symmetric || p.left.words == p.right.words)) {
      for_each([&](int r, int c) __attribute__((always_inline)) {
        if (rows[r] != cols[c]) return;
        sums[r][c] = both_symmetric
                         ? sums[r][c] - header(left[r], diagonal) * header(right[c], diagonal)
                         : header(left[r], squares);
      });
    }
    for_each([&](int r, int c) __attribute__((always_inline)) { sums[r][c] *= p.coefficient; });
    using Finish = BlockEpilogue<Isa, F>;
    if (int16 && p.left.symmetric) {
      for_each([&](int r, int c) __attribute__((always_inline)) {
        sums[r][c] = Isa::fma(Finish::share(p, p.left, header(left[r], diagonal)),
                              Isa::load(in.right(rows[r], cols[c])), sums[r][c]);
      });
    }
    if (int16 && p.right.symmetric) {
      for_each([&](int r, int c) __attribute__((always_inline)) {
        sums[r][c] = Isa::fma(Finish::share(p, p.right, header(right[c], diagonal)),
                              Isa::load(in.left(cols[c], rows[r])), sums[r][c]);
      });
    }
    for (int t = 0; t < p.addend_count; ++t) {
      const Floats coefficient = Isa::broadcast(&p.addends[t].coefficient);
      for_each([&](int r, int c) __attribute__((always_inline)) {
        sums[r][c] = Isa::fma(coefficient, Isa::load(in.addends[t](rows[r], cols[c])), sums[r][c]);
      });
    }
    const auto store = [&](Lanes to) __attribute__((always_inline)) {
      for_each([&](int r, int c) __attribute__((always_inline)) {
        Isa::store(to(rows[r], cols[c]), sums[r][c]);
      });
    };
    store(in.result);
    if (p.symmetric) store(in.result.transposed());
  }
};

}  // namespace kmuon::detail::cpu
