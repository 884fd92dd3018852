// Products of small matrices, with one matrix in each lane of a vector, so that no side is rounded
// up. It rounds as the loop nest does, so a matrix has the same bits in a batch as alone.
#pragma once

#include <kmuon/kernels/cpu/blocks.hpp>

namespace kmuon::detail::cpu {

template <class Isa>
struct AcrossBatch {
  static constexpr int lanes = Isa::lanes;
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
                  {}};
      for (int t = 0; t < p.addend_count; ++t)
        in.addends[t] = read(p.addends[t].matrix, batch.addend_strides[t]);
      const Group result{p.result, batch.result_stride, first, count, *copy};
      in.result = result.lanes_of();
      multiply(in);
      result.store();
    }
  }

 private:
  using Copy = Floats[longest_tiny_side * longest_tiny_side + lanes];

  /// A matrix whose elements are vectors.
  struct Lanes {
    Real* data;
    Index down, across;

    [[gnu::always_inline]] Real* operator()(Index i, Index j) const {
      return data + i * down + j * across;
    }
    [[nodiscard]] Lanes transposed() const { return {data, across, down}; }
  };

  struct Operands {
    const Arguments<Real>& p;
    Lanes left, right, addends[4], result;
  };

  /// One vector's worth of a batch: in place if that is interleaved, and else by way of a copy.
  struct Group {
    const StridedMatrix<Real>& m;
    Index stride, first, count;
    Floats* copy;

    [[nodiscard]] Lanes lanes_of() const {
      if (is_in_place()) return {m.data + first, m.row_stride, m.col_stride};
      auto* const data = reinterpret_cast<Real*>(copy);
      return by_columns() ? Lanes{data, lanes, m.rows * lanes} : Lanes{data, m.cols * lanes, lanes};
    }
    [[nodiscard]] Lanes load() const {
      for_blocks([](const auto& line, Index e, Floats* block) { B::copy(line, e, 0, block); });
      return lanes_of();
    }
    void store() const {
      for_blocks([](const auto& line, Index e, Floats* block) {
        B::store(line, e, 0, *reinterpret_cast<typename B::Block*>(block));
      });
    }

   private:
    [[nodiscard]] bool is_in_place() const { return stride == 1 && count == lanes; }
    [[nodiscard]] bool by_columns() const {
      return m.cols == 1 || (m.rows > 1 && m.row_stride < m.col_stride);
    }

    // A line's elements, by the matrices, are a matrix themselves.
    template <class Visit>
    void for_blocks(const Visit& visit) const {
      if (is_in_place()) return;
      StridedMatrix<Real> lines = by_columns() ? B::transposed(m) : m;
      if (lines.row_stride == lines.cols * lines.col_stride) {
        lines.cols *= lines.rows;
        lines.rows = 1;
      }
      for (Index i = 0; i < lines.rows; ++i) {
        const StridedMatrix<Real> line{lines.data + first * stride + i * lines.row_stride,
                                       lines.cols,
                                       count,
                                       lines.col_stride,
                                       stride,
                                       false};
        for (Index e = 0; e < lines.cols; e += lanes) visit(line, e, copy + i * lines.cols + e);
      }
    }
  };

  static constexpr int side = Isa::registers >= 32 ? 5 : 3;  // whose square of sums fits them

  /// The part of a side that is one of a register tile's. It is `side` long, or one less.
  struct Range {
    Index first, end;

    /// A side too short for that repeats its last element.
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

  static void multiply(Operands& in) {
    const Arguments<Real>& p = in.p;
    // A symmetric factor's depth can run along its memory.
    if (p.left.symmetric && in.left.down > in.left.across) in.left = in.left.transposed();
    if (p.right.symmetric && in.right.down > in.right.across) in.right = in.right.transposed();
    const Cut down(p.result.rows), across(p.result.cols);
    for (Index j = 0; j < across.parts; ++j) {
      for (Index i = p.symmetric ? j : 0; i < down.parts; ++i) {
        const Range rows = down[i], cols = across[j];
        if (p.symmetric && i == j) {
          (rows.is_long() ? tile<side, side, true> : tile<side - 1, side - 1, true>)(in, rows,
                                                                                     cols);
        } else if (rows.is_long()) {
          (cols.is_long() ? tile<side, side> : tile<side, side - 1>)(in, rows, cols);
        } else {
          (cols.is_long() ? tile<side - 1, side> : tile<side - 1, side - 1>)(in, rows, cols);
        }
      }
    }
    for (Index i = 0; i < B::at_most(p.result.rows, p.result.cols); ++i)
      Isa::store(in.result(i, i), Isa::load(in.result(i, i)) + p.shift);
  }

  template <int Height, int Width, bool Triangle = false>
  [[gnu::noinline]] static void tile(const Operands& in, Range rows, Range cols) {
    const Arguments<Real>& p = in.p;
    Floats sums[Height][Width] = {};
    const auto for_each = [](const auto& body) __attribute__((always_inline)) {
      KMUON_UNROLL for (int r = 0; r < Height; ++r) {
        KMUON_UNROLL for (int c = 0; c < Width; ++c) {
          if (!Triangle || c <= r) body(r, c);
        }
      }
    };
    const Real *left[Height], *right[Width];
    KMUON_UNROLL for (int r = 0; r < Height; ++r) left[r] = in.left(0, rows[r]);
    KMUON_UNROLL for (int c = 0; c < Width; ++c) right[c] = in.right(0, cols[c]);
    for (Index k = p.left.source.rows, a = 0, b = 0; k > 0;
         --k, a += in.left.down, b += in.right.down) {
      Floats columns[Width];
      KMUON_UNROLL for (int c = 0; c < Width; ++c) columns[c] = Isa::load(right[c] + b);
      for_each([&](int r, int c) __attribute__((always_inline)) {
        sums[r][c] = Isa::fma(Isa::load(left[r] + a), columns[c], sums[r][c]);
      });
    }

    for_each([&](int r, int c) __attribute__((always_inline)) {
      sums[r][c] = (Floats{} + sums[r][c]) * p.coefficient;
    });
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
