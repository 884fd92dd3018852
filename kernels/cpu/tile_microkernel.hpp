// Multiplies panels of int16 in AMX's tiles, which know only bytes. An int16 is 256 times a signed
// high byte plus an unsigned low one, so four products of bytes give the very same sums.
// Leaving out low × low would break the accuracy promise.
#pragma once

#include <kmuon/kernels/cpu/microkernel.hpp>

namespace kmuon::detail::cpu {

/// It lives for one macrotile. `Isa::Tiles` has the instructions.
template <class Isa>
struct Microkernel<Isa, Format::split_int16> {
  static constexpr int lanes = Isa::lanes, width = 3;
  static_assert(2 * lanes == tile_words);
  using Floats = typename Isa::Floats;
  using Words = typename Isa::Words;

  /// A tile product takes its left factor by rows, and a panel has it by columns.
  void begin_block(const Arguments<float>& p, Index block, Macrotile macrotile, Index words) {
    first_ = P::words(p.left, block, macrotile.row);
    for (Index n = 0; n * lanes < macrotile.rows; ++n) {
      const Floats* const panel = P::panel(p.left, block, macrotile.row + n * lanes);
      for (Index k = 0; k < words; k += tile_words) {
        for (Index half = k; half < k + 2; ++half) {
          Floats square[lanes];
          KMUON_UNROLL for (int r = 0; r < lanes; ++r) square[r] = panel[half + 2 * r];
          Isa::transpose(square);
          KMUON_UNROLL for (int r = 0; r < lanes; ++r) by_rows_[n][half + 2 * r] = square[r];
        }
      }
    }
  }

  [[gnu::noinline]] void multiply(const Arguments<float>& p, const PanelProduct<float>& panels,
                                  Floats* sums) const {
    const Floats* const left = by_rows_[(panels.left - first_) / p.left.panel_stride];
    const auto right = [&](int n) {
      return reinterpret_cast<const Floats*>(panels.right + n * p.right.panel_stride);
    };
    // A vector's load waits long for a tile's store, so the whole strip is multiplied first.
    const int count = (panels.cols + lanes - 1) / lanes;
    Words strip[width][3][lanes];
    for (int n = 0; n < count; ++n) multiply_bytes(left, right(n), panels.words, strip[n]);
    for (int n = 0; n < count; ++n, sums += lanes) {
      const auto& parts = strip[n];
      const Floats right_units = right(n)[units];
      KMUON_UNROLL for (int r = 0; r < lanes; ++r) {
        // The parts may wrap around, but their total fits.
        const Words total = (parts[high][r] << 16) + (parts[middle][r] << 8) + parts[low][r];
        sums[r] = Quantizer<Isa, Format::split_int16>::add_scaled(
            typename Isa::Ints(total), Isa::broadcast(panels.left + units * lanes + r), right_units,
            panels.accumulates ? sums[r] : Floats{});
      }
    }
  }

 private:
  using P = Packer<Isa, Format::split_int16>;
  enum Tile : std::uint8_t { low, middle, high, left_low, left_high, right_low, right_high };

  // Tiles are not renamed, so each is loaded as soon as its last product has read it.
  [[gnu::always_inline]] void multiply_bytes(const Floats* left, const Floats* right, Index words,
                                             Words (&parts)[3][lanes]) const {
    constexpr Index row = sizeof(Floats);
    tiles_.template zero<low>();
    tiles_.template zero<middle>();
    tiles_.template zero<high>();
    for (Index k = 0; k < words; k += tile_words) {
      tiles_.template load<left_high>(left + k + 1, 2 * row);
      tiles_.template load<right_low>(right + k, 2 * row);
      tiles_.template add_products<middle, left_high, right_low, true, false>();
      tiles_.template load<left_low>(left + k, 2 * row);
      tiles_.template add_products<low, left_low, right_low, false, false>();
      tiles_.template load<right_high>(right + k + 1, 2 * row);
      tiles_.template add_products<high, left_high, right_high, true, true>();
      tiles_.template add_products<middle, left_low, right_high, false, true>();
    }
    tiles_.template store<low>(parts[low], row);
    tiles_.template store<high>(parts[high], row);
    tiles_.template store<middle>(parts[middle], row);
  }

  Floats by_rows_[max_macrotile_side / lanes][panel_words];
  const float* first_ = nullptr;
  typename Isa::Tiles tiles_;
};

}  // namespace kmuon::detail::cpu
