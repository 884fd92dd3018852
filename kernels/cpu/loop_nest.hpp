// The one loop nest. A strip of right panels stays in L1 while left panels stream past them, and a
// macrotile's sums stay in L2 across K blocks, so the result is written once.
#pragma once

#include <kmuon/kernels/cpu/across_batch.hpp>
#include <kmuon/kernels/cpu/epilogue.hpp>
#include <kmuon/kernels/cpu/tile_microkernel.hpp>

namespace kmuon::detail::cpu {

template <class Isa, Format F>
struct LoopNest {
  static constexpr int lanes = Isa::lanes;
  static constexpr int strip = Microkernel<Isa, F>::width * lanes;
  static_assert(macrotile_step % strip == 0);
  using Real = typename Isa::Real;
  using Floats = typename Isa::Floats;
  using B = Blocks<Isa>;
  using P = Packer<Isa, F>;
  using Finish = BlockEpilogue<Isa, F>;

  static void compute(const Arguments<Real>& p, Macrotile macrotile) {
    Floats tile_sums[max_macrotile_side * max_macrotile_side / lanes];
    const Index blocks = (p.left.source.rows + P::block_depth - 1) / P::block_depth;
    if (blocks == 0) return combine(p, macrotile);
    const bool cached = p.result.rows * p.result.cols <= 128 * 128;
    const Index end_row = macrotile.row + macrotile.rows, end_col = macrotile.col + macrotile.cols;
    Microkernel<Isa, F> kernel;

    for (Index block = 0; block < blocks; ++block) {
      const Index words = P::in_pairs ? (P::depth(p.left, block) + 1) / 2 : P::depth(p.left, block);
      const bool last = block + 1 == blocks;
      Floats* sums = tile_sums;
      if constexpr (F == Format::split_int16) kernel.begin_block(p, block, macrotile, words);
      for (Index j = macrotile.col; j < end_col; j += strip) {
        const Index first_row = p.symmetric && j > macrotile.row ? j : macrotile.row;
        for (Index i = first_row; i < end_row; i += lanes) {
          const Index end = p.symmetric ? B::at_most(end_col, i + lanes) : end_col;
          const Index cols = B::at_most(end - j, strip);
          if (last && !cached) Finish::prefetch(p, i, j, cols);
          kernel.multiply(p,
                          {P::words(p.left, block, i), P::words(p.right, block, j), words,
                           static_cast<int>(B::at_most(p.result.rows - i, lanes)),
                           static_cast<int>(cols), block > 0},
                          sums);
          for (Index c = 0; last && c < cols; c += lanes) Finish::finish(p, i, j + c, sums + c);
          if (blocks > 1) sums += strip;
        }
      }
    }
  }

 private:
  static void combine(const Arguments<Real>& p, Macrotile macrotile) {
    typename B::Block zeros = {};
    for (Index i = macrotile.row; i < macrotile.row + macrotile.rows; i += lanes) {
      for (Index j = macrotile.col; j < macrotile.col + macrotile.cols && (!p.symmetric || j <= i);
           j += lanes) {
        BlockEpilogue<Isa, Format::plain>::finish(p, i, j, zeros);
      }
    }
  }
};

template <class Isa, Format F>
constexpr Kernels<typename Isa::Real> kernels_of() {
  Kernels<typename Isa::Real> kernels{Isa::lanes,
                                      F,
                                      Packer<Isa, F>::block_depth,
                                      &Packer<Isa, F>::pack,
                                      &LoopNest<Isa, F>::compute,
                                      nullptr,
                                      nullptr};
  // A tile holds one matrix, so a batch in the lanes multiplies in vectors all the same.
  if constexpr (is_int16(F)) kernels.compute_small = &AcrossBatch<Isa, Format::int16>::compute;
  if constexpr (F == Format::plain) {
    kernels.compute_small = &AcrossBatch<Isa, F>::compute;
    kernels.copy = &Blocks<Isa>::copy_matrix;
  }
  return kernels;
}

}  // namespace kmuon::detail::cpu
