// Packs a factor into panels of its own numbers, of bf16, or of int16.
#pragma once

#include <kmuon/kernels/cpu/quantizer.hpp>
#include <kmuon/kernels/cpu/tensor_blocks.hpp>

namespace kmuon::detail::cpu {

template <class Isa, Format F>
struct Packer {
  static constexpr int lanes = Isa::lanes;
  static constexpr bool int16 = is_int16(F);
  static constexpr bool in_pairs = F != Format::plain;
  static constexpr int block_depth = in_pairs ? 2 * panel_words : panel_words;
  using Real = typename Isa::Real;
  using Floats = typename Isa::Floats;
  using Words = typename Isa::Words;
  using B = Blocks<Isa>;

  static Real* words(const Factor<Real>& factor, Index block, Index column) {
    return factor.words + block * factor.block_stride +
           (column - factor.first_column) / lanes * factor.panel_stride;
  }

  static Floats* panel(const Factor<Real>& factor, Index block, Index column) {
    return reinterpret_cast<Floats*>(words(factor, block, column));
  }

  static Index depth(const Factor<Real>& factor, Index block) {
    return B::at_most(factor.source.rows - block * block_depth, block_depth);
  }

  static void pack(const Factor<Real>& factor, Index block, Index first_column, Index end_column) {
    const StridedMatrix<Real> source = factor.source;
    const Index first_k = block * block_depth;
    const Index length = depth(factor, block);
    const bool cached = source.rows * source.cols <= 2 * 128 * 128;
    const Index count = (end_column - first_column + lanes - 1) / lanes;
    Floats* const first_panel = panel(factor, block, first_column);
    const auto packed = [=, stride = factor.panel_stride / lanes](Index n) {
      return first_panel + n * stride;
    };

    // It calls done(k) once the rows from k on are there.
    const auto copy = [&](Index n, Floats* to, const auto& done) __attribute__((always_inline)) {
      const Index column = first_column + n * lanes;
      const auto visit = [&](Index k) __attribute__((always_inline)) {
        if (!cached) prefetch(source, first_k, k, column, packed(n));
        done(k);
      };
      if (factor.axes == nullptr) return B::copy_down(source, first_k, column, length, to, visit);
      for (Index k = 0; k < length; k += lanes) {
        TensorBlocks<Isa>::copy(factor, first_k + k, column, to + k);
        done(k);
      }
    };
    if constexpr (int16) {
      const auto stage = [&](Index n, Floats* to, auto& meter) __attribute__((always_inline)) {
        // Where the square with a symmetric factor's diagonal starts, if that is in this block.
        const Index corner = factor.symmetric ? first_column + n * lanes - first_k : -1;
        copy(n, to, [&](Index k) __attribute__((always_inline)) {
          if (k == corner) packed(n)[diagonal] = take_diagonal(to + k);
          meter.template add<lanes>(to + k);
        });
      };
      Quantizer<Isa, F>::run(count, length, stage, packed);
    } else {
      Floats staged[in_pairs ? block_depth : 1];
      for (Index n = 0; n < count; ++n) {
        copy(n, in_pairs ? staged : packed(n), [](Index) {});
        if constexpr (in_pairs) {
          for (Index k = 0; k < length; k += 2)
            packed(n)[k / 2] = Floats(Words(staged[k]) >> 16 | Words(staged[k + 1]));
        }
      }
    }
  }

 private:
  // One block's worth of what later panels will read, in runs as long as memory likes them.
  [[gnu::always_inline]] static void prefetch(const StridedMatrix<Real>& source, Index first_k,
                                              Index k, Index column, Floats* packed) {
    for (int r = 0; int16 && r < lanes / 2; r += B::line / lanes)
      __builtin_prefetch(packed + k / 2 + r, 1, 2);
    constexpr Index group = 4 * lanes;
    const Index part = column % group / lanes;
    B::prefetch(source, first_k + (part * block_depth + k) / 4, column - part * lanes + group,
                (lanes + 3) / 4, group);
    B::prefetch(B::transposed(source), column + lanes, first_k + k, lanes, lanes);
  }

  // A symmetric factor's diagonal dwarfs the rest of its row, so the epilogue adds it in fp32.
  [[gnu::always_inline]] static Floats take_diagonal(Floats* block) {
    Floats entries{};
    KMUON_UNROLL for (int r = 0; r < lanes; ++r) {
      const auto on_diagonal = Isa::lane_numbers() == r;
      entries = on_diagonal ? block[r] : entries;
      block[r] = on_diagonal ? Floats{} : block[r];
    }
    return entries;
  }
};

}  // namespace kmuon::detail::cpu
