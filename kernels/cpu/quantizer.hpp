// Rounds panels to int16, with a unit for each lane of each.
#pragma once

#include <kmuon/kernels/cpu/blocks.hpp>

namespace kmuon::detail::cpu {

template <class Isa, Format F>
struct Quantizer {
  static constexpr int longest = 2 * panel_words;
  using Floats = typename Isa::Floats;
  using Words = typename Isa::Words;
  using Ints = typename Isa::Ints;

  /// The peaks and the sums of squares of a panel's lanes.
  struct Meter {
    Floats peaks[4], sums[4];

    /// It takes a panel's vectors in order.
    template <int Count>
    [[gnu::always_inline]] void add(const Floats* rows) {
      static_assert(Count % 4 == 0);
      KMUON_UNROLL for (int r = 0; r < Count; ++r) {
        const auto size = Floats(Words(rows[r]) & 0x7fffffffU);
        peaks[r % 4] = Isa::max(peaks[r % 4], size);
        sums[r % 4] = Isa::fma(size, size, sums[r % 4]);
      }
    }
  };

  /// stage(n, rows, meter) writes the `length` vectors that panel(n) is to get, and then zeros up
  /// to a multiple of four. It shows them to the meter as it goes.
  template <class Stage, class Panel>
  [[gnu::always_inline]] static void run(Index count, Index length, const Stage& stage,
                                         const Panel& panel) {
    // A short panel is rounded one turn late, which hides the wait for its square root.
    const Index lag = length <= longest / 2 ? 1 : 0;
    Floats staged[longest];
    Scale scales[2];
    for (Index n = 0; n < count + lag; ++n) {
      if (n < count) {
        Floats* const rows = staged + (n & lag) * longest / 2;
        Meter meter;
        KMUON_UNROLL for (int r = 0; r < 4; ++r) meter.peaks[r] = meter.sums[r] = Floats{};
        stage(n, rows, meter);
        scales[n & lag] = scale_for(meter);
      }
      const Index due = n - lag;
      if (due >= 0)
        round(staged + (due & lag) * longest / 2, length, scales[due & lag], panel(due));
    }
  }

  [[gnu::always_inline]] static Floats add_scaled(Ints sums, Floats left_units, Floats right_units,
                                                  Floats before) {
    return Isa::fma(__builtin_convertvector(sums, Floats), left_units * right_units, before);
  }

 private:
  struct Scale {
    Floats peak, sum_of_squares, factor;
  };

  static auto squares_are_sound(Floats peak) { return (peak > 0x1p-55F) & (peak < 0x1p55F); }

  static constexpr float largest_norm = 46000;
  static constexpr float safe_integer = largest_norm / 16;  // for 256 entries, all at the peak

  // The integer that each lane's largest entry becomes. Within `largest_norm`, no int32 dot product
  // can overflow (Cauchy–Schwarz). An exact largest entry keeps constant rows exact.
  [[gnu::always_inline]] static Floats largest_integer(Floats peak, Floats sum_of_squares) {
    const Floats zero{};
    const Floats top = squares_are_sound(peak) ? largest_norm * peak / Isa::sqrt(sum_of_squares)
                                               : zero + safe_integer;
    const Floats capped = top < 32767.0F ? top : zero + 32767.0F;
    return __builtin_convertvector(__builtin_convertvector(capped, Ints), Floats);
  }

  [[gnu::always_inline]] static Scale scale_for(const Meter& meter) {
    const auto& [peaks, sums] = meter;
    const Floats sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    const Floats peak =
        Isa::max(Isa::max(Isa::max(peaks[0], peaks[1]), Isa::max(peaks[2], peaks[3])),
                 Floats{} + 0x1p-110F);  // the floor keeps the factor finite
    return {peak, sum, largest_integer(peak, sum) / peak};
  }

  [[gnu::always_inline]] static void round(const Floats* rows, Index length, const Scale& scale,
                                           Floats* panel) {
    const Floats factor = scale.factor;
    const auto pair = [factor](const Floats* two, Ints& sum) __attribute__((always_inline)) {
      // Adding 1.5 · 2^23 rounds to an integer, and leaves it in the low bits.
      const Floats rounder = Floats{} + 0x1.8p23F;
      const Words both = (Words(Isa::fma(two[0], factor, rounder)) & 0xffffU) |
                         Words(Isa::fma(two[1], factor, rounder)) << 16;
      Isa::add_pair_products(sum, Floats(both), Floats(both));
      return both;
    };
    Ints first_sum{}, second_sum{};
    Floats* to = panel;
    _Pragma("GCC unroll 2") for (const Floats* const end = rows + length; rows < end;
                                 rows += 4, to += 2) {
      const Words first = pair(rows, first_sum), second = pair(rows + 2, second_sum);
      constexpr bool splits = F == Format::split_int16;
      constexpr unsigned low = 0x00ff00ffU;
      to[0] = Floats(splits ? (first & low) | (second << 8 & ~low) : first);
      to[1] = Floats(splits ? (first >> 8 & low) | (second & ~low) : second);
    }
    while (F == Format::split_int16 && (to - panel) % tile_words != 0) *to++ = Floats{};

    // This unit gives the integers the row's own norm, so their error is at right angles to the
    // row. Equal entries round alike, and would otherwise lengthen or shorten it as a whole.
    // The sum is unsigned, because a NaN or an infinity leaves integers that may overflow.
    const Floats sum = scale.sum_of_squares;
    const Floats rounded_sum =
        __builtin_convertvector(Ints(Words(first_sum) + Words(second_sum)), Floats);
    const Floats unit = squares_are_sound(scale.peak) ? Isa::sqrt(sum) / Isa::sqrt(rounded_sum)
                                                      : scale.peak / safe_integer;
    panel[units] = sum >= 0.0F ? unit : sum;  // a NaN reaches the result through its unit
    panel[squares] = sum;
  }
};

}  // namespace kmuon::detail::cpu
