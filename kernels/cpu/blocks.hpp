// Moves square blocks, one vector wide, between registers and matrices of any stride.
#pragma once

#include <kmuon/kernels/cpu/interface.hpp>
#include <kmuon/kernels/cpu/vectors.hpp>

namespace kmuon::detail::cpu {

template <class Isa>
struct Blocks {
  static constexpr int lanes = Isa::lanes;
  using Real = typename Isa::Real;
  using Floats = typename Isa::Floats;
  using Block = Floats[lanes];
  static constexpr int line = 64 / sizeof(Real);  // of the cache

  struct Rows {
    const Real* data;
    Index stride;
    [[gnu::always_inline]] Floats operator[](Index row) const {
      return Isa::load(data + row * stride);
    }
  };

  static Index at_most(Index value, Index limit) { return value < limit ? value : limit; }

  static StridedMatrix<Real> transposed(const StridedMatrix<Real>& m) {
    return {m.data, m.cols, m.rows, m.col_stride, m.row_stride, m.bf16};
  }

  /// The block at (i, j), zero beyond the matrix: in place if possible, else copied to `spare`.
  [[gnu::always_inline]] static Rows rows(const StridedMatrix<Real>& m, Index i, Index j,
                                          Block& spare) {
    if (m.col_stride == 1 && is_whole(m, i, j)) return {corner(m, i, j), m.row_stride};
    gather(m, i, j, spare);
    return {reinterpret_cast<const Real*>(spare), lanes};
  }

  [[gnu::always_inline]] static void copy(const StridedMatrix<Real>& m, Index i, Index j,
                                          Floats* to) {
    const bool whole = is_whole(m, i, j);
    if (whole && m.col_stride == 1) {
      const Rows from{corner(m, i, j), m.row_stride};
      KMUON_UNROLL for (int r = 0; r < lanes; ++r) to[r] = from[r];
    } else if (whole && m.row_stride == 1) {
      copy_transposed(m, i, j, to);
    } else {
      gather(m, i, j, to);
    }
  }

  [[gnu::always_inline]] static void store(const StridedMatrix<Real>& m, Index i, Index j,
                                           const Block& block) {
    if (m.col_stride == 1 && is_whole(m, i, j)) {
      Real* const to = corner(m, i, j);
      const Index stride = m.row_stride;
      KMUON_UNROLL for (int r = 0; r < lanes; ++r) Isa::store(to + r * stride, block[r]);
    } else {
      Block spilled;  // keeps `block` in registers on the path above
      KMUON_UNROLL for (int r = 0; r < lanes; ++r) spilled[r] = block[r];
      scatter(m, i, j, spilled);
    }
  }

  /// `count` elements from (i, j) on, and then zeros.
  [[gnu::always_inline]] static Floats load_row(const StridedMatrix<Real>& m, Index i, Index j,
                                                Index count) {
    if constexpr (!Isa::wide) {
      if (m.bf16) return load_bf16(m, i, j, count);
    }
    if (m.col_stride == 1) return Isa::load_first(corner(m, i, j), static_cast<int>(count));
    Floats row{};
    for (Index c = 0; c < count; ++c) row[c] = *corner(m, i, j + c);
    return row;
  }

  /// Starts to fetch `rows` × `cols` elements from (i, j) on, if they lie in rows.
  [[gnu::always_inline]] static void prefetch(const StridedMatrix<Real>& m, Index i, Index j,
                                              Index rows, Index cols) {
    if (m.bf16 || m.col_stride != 1 || i + rows > m.rows || j + cols > m.cols) return;
    for (Index r = 0; r < rows; ++r) {
      for (Index c = 0; c < cols; c += line) __builtin_prefetch(corner(m, i + r, j + c), 0, 2);
    }
  }

 private:
  using Words = typename Isa::Words;

  static bool is_whole(const StridedMatrix<Real>& m, Index i, Index j) {
    return !m.bf16 && i + lanes <= m.rows && j + lanes <= m.cols;
  }

  static Real* corner(const StridedMatrix<Real>& m, Index i, Index j) {
    return m.data + i * m.row_stride + j * m.col_stride;
  }

  static Floats load_bf16(const StridedMatrix<Real>& m, Index i, Index j, Index count) {
    const auto* from =
        reinterpret_cast<std::uint16_t*>(m.data) + i * m.row_stride + j * m.col_stride;
    if (count == lanes && m.col_stride == 1) return Isa::widen(from);
    Words row{};
    for (Index c = 0; c < count; ++c) row[c] = from[c * m.col_stride];
    return Floats(row << 16);
  }

  // To nearest, ties to even. A NaN is a quiet one here, whose payload must not carry.
  static void store_bf16(const StridedMatrix<Real>& m, Index i, Index j, Index count, Floats x) {
    auto* const to = reinterpret_cast<std::uint16_t*>(m.data) + i * m.row_stride + j * m.col_stride;
    const auto bits = Words(x);
    const Words row =
        ((bits & 0x7fffffffU) > 0x7f800000U ? bits : bits + 0x7fffU + (bits >> 16 & 1U)) >> 16;
    if (count == lanes && m.col_stride == 1) return Isa::store_halves(to, row);
    for (Index c = 0; c < count; ++c) to[c * m.col_stride] = static_cast<std::uint16_t>(row[c]);
  }

  [[gnu::always_inline]] static void copy_transposed(const StridedMatrix<Real>& m, Index i, Index j,
                                                     Floats* to) {
    const Rows from{corner(m, i, j), m.col_stride};
    Block block;
    KMUON_UNROLL for (int r = 0; r < lanes; ++r) block[r] = from[r];
    Isa::transpose(block);
    KMUON_UNROLL for (int r = 0; r < lanes; ++r) to[r] = block[r];
  }

  static bool by_columns(const StridedMatrix<Real>& m) {
    return m.col_stride != 1 && m.row_stride == 1;
  }

  [[gnu::noinline]] static void gather(const StridedMatrix<Real>& m, Index i, Index j, Floats* to) {
    if (m.row_stride == 1 && is_whole(m, i, j)) return copy_transposed(m, i, j, to);
    if (by_columns(m)) {
      gather(transposed(m), j, i, to);
      Isa::transpose(*reinterpret_cast<Block*>(to));
      return;
    }
    const Index rows = at_most(m.rows - i, lanes);
    const Index cols = at_most(m.cols - j, lanes);
    for (Index r = 0; r < lanes; ++r) to[r] = r < rows ? load_row(m, i + r, j, cols) : Floats{};
  }

  [[gnu::noinline]] static void scatter(const StridedMatrix<Real>& m, Index i, Index j,
                                        Block& from) {
    if (by_columns(m)) {
      Isa::transpose(from);
      scatter(transposed(m), j, i, from);
      return;
    }
    const Index rows = at_most(m.rows - i, lanes);
    const Index cols = at_most(m.cols - j, lanes);
    for (Index r = 0; r < rows; ++r) {
      if (m.bf16) {
        if constexpr (!Isa::wide) store_bf16(m, i + r, j, cols, from[r]);
      } else if (m.col_stride == 1) {
        Isa::store_first(corner(m, i + r, j), from[r], static_cast<int>(cols));
      } else {
        for (Index c = 0; c < cols; ++c) *corner(m, i + r, j + c) = from[r][c];
      }
    }
  }
};

}  // namespace kmuon::detail::cpu
