// Packs a factor into panels of its own numbers, of bf16, or of int16 with a unit for each lane of
// each K block.
#pragma once

#include <kmuon/kernels/cpu/tensor_blocks.hpp>

namespace kmuon::detail::cpu {

template <class Isa, Format F>
struct Packer {
  static constexpr int lanes = Isa::lanes;
  static constexpr bool int16 = F == Format::int16;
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
    Floats staged[in_pairs ? block_depth : 1];

    for (Index column = first_column; column < end_column; column += lanes) {
      Floats* const packed = panel(factor, block, column);
      const auto look_ahead = [&](Index k) __attribute__((always_inline)) {
        if (!cached) prefetch(source, first_k, k, column, packed);
      };
      // Where the square with a symmetric factor's diagonal starts, if that is in this block.
      const Index corner = factor.symmetric ? column - first_k : -1;
      const bool in_rows = source.col_stride == 1 && column + lanes <= source.cols;
      const auto is_copied = [&](Index k) {
        return !int16 || !in_rows || k == corner || k + lanes > length;
      };
      const auto copy = [&](Index k) __attribute__((always_inline)) {
        look_ahead(k);
        Floats* const to = (in_pairs ? staged : packed) + k;
        if (factor.axes != nullptr) return TensorBlocks<Isa>::copy(factor, first_k + k, column, to);
        if (is_copied(k)) B::copy(source, first_k + k, column, to);
        if (int16 && k == corner) packed[diagonal] = take_diagonal(staged + k);
      };
      if constexpr (int16) {
        const auto square_at = [&](Index k) __attribute__((always_inline)) -> typename B::Rows {
          if (is_copied(k)) return {reinterpret_cast<const Real*>(staged + k), lanes};
          return {source.data + (first_k + k) * source.row_stride + column, source.row_stride};
        };
        quantize(copy, square_at, length, packed);
      } else {
        for (Index k = 0; k < length; k += lanes) copy(k);
        if constexpr (in_pairs) {
          for (Index k = 0; k < length; k += 2)
            packed[k / 2] = Floats(Words(staged[k]) >> 16 | Words(staged[k + 1]));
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
  static Floats take_diagonal(Floats* block) {
    Floats entries{};
    KMUON_UNROLL for (int r = 0; r < lanes; ++r) {
      const auto on_diagonal = Isa::lane_numbers() == r;
      entries = on_diagonal ? block[r] : entries;
      block[r] = on_diagonal ? Floats{} : block[r];
    }
    return entries;
  }

  static auto squares_are_sound(Floats peak) { return (peak > 0x1p-55F) & (peak < 0x1p55F); }

  // The integer that each lane's largest entry becomes. With 2-norms of at most 46000, no int32
  // dot product can overflow (Cauchy–Schwarz). An exact largest entry keeps constant rows exact.
  static Floats largest_integer(Floats peak, Floats sum_of_squares) {
    const Floats zero{};
    const Floats worst_case = zero + 46000.0F / 16;  // 256 entries, all at the peak
    const Floats top =
        squares_are_sound(peak) ? 46000.0F * peak / Isa::sqrt(sum_of_squares) : worst_case;
    const Floats capped = top < 32767.0F ? top : zero + 32767.0F;
    return __builtin_convertvector(__builtin_convertvector(capped, typename Isa::Ints), Floats);
  }

  // After prepare(k), square_at(k) has the rows from k on, with zeros past `length`.
  template <class Prepare, class SquareAt>
  [[gnu::always_inline]] static void quantize(const Prepare& prepare, const SquareAt& square_at,
                                              Index length, Floats* packed) {
    Floats peaks[4] = {};
    Floats sums[4] = {};
    for (Index k = 0; k < length; k += lanes) {
      prepare(k);
      const auto values = square_at(k);
      KMUON_UNROLL for (int r = 0; r < lanes; ++r) {
        const Floats x = values[r];
        peaks[r % 4] = Isa::max(peaks[r % 4], Floats(Words(x) & 0x7fffffffU));
        sums[r % 4] = Isa::fma(x, x, sums[r % 4]);
      }
    }
    const Floats sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    const Floats peak =
        Isa::max(Isa::max(Isa::max(peaks[0], peaks[1]), Isa::max(peaks[2], peaks[3])),
                 Floats{} + 0x1p-110F);  // the floor keeps `scale` finite
    const Floats top = largest_integer(peak, sum);
    const Floats scale = top / peak;
    packed[squares] = sum;

    // Adding 1.5 · 2^23 rounds to an integer, and leaves it in the low bits.
    const Floats rounder = Floats{} + 0x1.8p23F;
    Floats* pair = packed;
    typename Isa::Ints rounded_sums[4] = {};
    for (Index k = 0; k < length; k += lanes) {
      const auto values = square_at(k);
      KMUON_UNROLL for (int r = 0; r < lanes; r += 2) {
        const auto even = Words(Isa::fma(values[r], scale, rounder));
        const auto odd = Words(Isa::fma(values[r + 1], scale, rounder));
        const auto both = Floats((even & 0xffffU) | (odd << 16));
        Isa::add_pair_products(rounded_sums[r / 2 % 4], both, both);
        *pair++ = both;
      }
    }

    Words total{};  // unsigned, because a NaN or an infinity leaves integers that may overflow
    KMUON_UNROLL for (int i = 0; i < 4; ++i) total += Words(rounded_sums[i]);

    // This unit gives the integers the row's own norm, so their error is at right angles to the
    // row. Equal entries round alike, and would otherwise lengthen or shorten it as a whole.
    const Floats rounded_sum = __builtin_convertvector(typename Isa::Ints(total), Floats);
    const Floats unit =
        squares_are_sound(peak) ? Isa::sqrt(sum) / Isa::sqrt(rounded_sum) : peak / top;
    packed[units] = sum >= 0.0F ? unit : sum;  // a NaN reaches the result through its unit
  }
};

}  // namespace kmuon::detail::cpu
