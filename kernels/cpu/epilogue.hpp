// Turns a block of sums into a block of the result, and its mirror image.
#pragma once

#include <kmuon/kernels/cpu/packer.hpp>

namespace kmuon::detail::cpu {

template <class Isa, Format F>
struct BlockEpilogue {
  static constexpr int lanes = Isa::lanes;
  static constexpr bool int16 = is_int16(F);
  using Real = typename Isa::Real;
  using Floats = typename Isa::Floats;
  using B = Blocks<Isa>;
  using P = Packer<Isa, F>;
  using Block = typename B::Block;

  /// Fetches what `finish` will touch for one panel of rows, while the microkernel runs.
  [[gnu::always_inline]] static void prefetch(const Arguments<Real>& p, Index i, Index j,
                                              Index cols) {
    B::prefetch(p.result, i, j, lanes, cols);
    if (p.symmetric) B::prefetch(p.result, j, i, cols, lanes);
    if (int16 && p.left.symmetric) B::prefetch(p.right.source, i, j, lanes, cols);
    if (int16 && p.right.symmetric && p.left.words != p.right.words) {
      B::prefetch(left_factor(p), i, j, lanes, cols);
    }
    for (int t = 0; t < p.addend_count; ++t) {
      const StridedMatrix<Real>& addend = p.addends[t].matrix;
      if (addend.data != p.left.source.data && addend.data != p.right.source.data) {
        B::prefetch(addend, i, j, lanes, cols);
      }
    }
  }

  [[gnu::noinline]] static void finish(const Arguments<Real>& p, Index i, Index j, Floats* sums) {
    if (int16 && i == j) correct_diagonal(p, i, sums);
    Block block;
    Block spare;
    KMUON_UNROLL for (int r = 0; r < lanes; ++r) block[r] = sums[r] * p.coefficient;

    if (int16 && p.left.symmetric) {
      const auto right = B::rows(p.right.source, i, j, spare);
      Real entries[lanes];
      Isa::store(entries, share(p, p.left, *diagonal_of(p.left, i)));
      asm("" : "+m"(entries));  // a broadcast from memory needs no shuffle
      KMUON_UNROLL for (int r = 0; r < lanes; ++r) {
        block[r] = Isa::fma(Isa::broadcast(entries + r), right[r], block[r]);
      }
    }
    if (int16 && p.right.symmetric) {
      const auto left = B::rows(left_factor(p), i, j, spare);
      const Floats entries = share(p, p.right, *diagonal_of(p.right, j));
      KMUON_UNROLL for (int r = 0; r < lanes; ++r) block[r] = Isa::fma(entries, left[r], block[r]);
    }

    for (int t = 0; t < p.addend_count; ++t) {
      const Addend<Real>& addend = p.addends[t];
      auto rows = B::rows(addend.matrix, i, j, spare);
      if (addend.row_factors.data != nullptr || addend.col_factors.data != nullptr)
        rows = scale(addend, i, j, rows, spare);
      const Floats coefficient = Isa::broadcast(&addend.coefficient);
      KMUON_UNROLL for (int r = 0; r < lanes; ++r) block[r] =
          Isa::fma(coefficient, rows[r], block[r]);
    }

    if (i == j) shift_and_mirror_within(p, block);
    B::store(p.result, i, j, block);
    if (p.symmetric && i != j) {
      Isa::transpose(block);
      B::store(p.result, j, i, block);
    }
  }

  /// What the other factor is multiplied by, for these entries of a symmetric one's diagonal.
  [[gnu::always_inline]] static Floats share(const Arguments<Real>& p, const Factor<Real>& factor,
                                             Floats entries) {
    return Isa::fma(Isa::broadcast(&p.coefficient), entries, Isa::broadcast(&factor.shift));
  }

 private:
  static StridedMatrix<Real> left_factor(const Arguments<Real>& p) {
    return p.left.symmetric ? p.left.source : B::transposed(p.left.source);
  }

  static const Floats* diagonal_of(const Factor<Real>& factor, Index column) {
    return P::panel(factor, column / P::block_depth, column) + diagonal;
  }

  [[gnu::noinline]] static void correct_diagonal(const Arguments<Real>& p, Index i, Floats* sums) {
    if (p.left.symmetric && p.right.symmetric) {
      // Both diagonal terms of `finish` hold this product.
      const Floats counted_twice = *diagonal_of(p.left, i) * *diagonal_of(p.right, i);
      for (int r = 0; r < lanes; ++r) sums[r][r] -= counted_twice[r];
    } else if (p.left.words == p.right.words) {
      // A Gram matrix's diagonal comes from the unrounded entries.
      Floats exact{};
      for (Index block = 0; block * P::block_depth < p.left.source.rows; ++block) {
        exact += P::panel(p.left, block, i)[squares];
      }
      for (int r = 0; r < lanes; ++r) sums[r][r] = exact[r];
    }
  }

  static Floats entries_of(const Diagonal<Real>& factors, Index first, Index size) {
    Floats entries = Floats{} + 1;
    for (int r = 0; factors.data != nullptr && r < B::at_most(size - first, lanes); ++r)
      entries[r] = factors.data[(first + r) * factors.stride];
    return entries;
  }

  [[gnu::noinline]] static typename B::Rows scale(const Addend<Real>& addend, Index i, Index j,
                                                  typename B::Rows rows, Block& spare) {
    const Floats down = entries_of(addend.row_factors, i, addend.matrix.rows);
    const Floats across = entries_of(addend.col_factors, j, addend.matrix.cols);
    for (int r = 0; r < lanes; ++r) spare[r] = rows[r] * (down[r] * across);
    return {reinterpret_cast<const Real*>(spare), lanes};
  }

  [[gnu::always_inline]] static void shift_and_mirror_within(const Arguments<Real>& p,
                                                             Block& block) {
    Block mirror;
    KMUON_UNROLL for (int r = 0; r < lanes; ++r) {
      block[r] = Isa::lane_numbers() == r ? block[r] + p.shift : block[r];
      mirror[r] = block[r];
    }
    if (!p.symmetric) return;
    Isa::transpose(mirror);
    KMUON_UNROLL for (int r = 0; r < lanes; ++r) {
      block[r] = Isa::lane_numbers() > r ? mirror[r] : block[r];
    }
  }
};

}  // namespace kmuon::detail::cpu
