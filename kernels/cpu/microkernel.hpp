#pragma once

#include <type_traits>

#include <kmuon/kernels/cpu/blocks.hpp>

namespace kmuon::detail::cpu {

/// Sums one K block of a left panel against `Width` neighbouring right panels, into as many
/// blocks of `sums`. A register tile is Width vectors by some rows; by all if Width is 1.
template <class Isa, Format F, int Width, class Real = typename Isa::Real>
[[gnu::noinline]] void microkernel(const Arguments<Real>& p, const Real* left, const Real* right,
                                   Index words, bool accumulate, typename Isa::Floats* sums) {
  using Floats = typename Isa::Floats;
  constexpr bool int16 = F == Format::int16;
  constexpr int lanes = Isa::lanes;
  constexpr int height = Width == 1 ? lanes : Isa::tile_height;
  const Index left_step = F != Format::plain ? lanes : p.left.word_stride;
  const Index right_step = F != Format::plain ? lanes : p.right.word_stride;
  const Index panel = p.right.panel_stride;

  for (int first = 0; first < lanes; first += height) {
    std::conditional_t<int16, typename Isa::Ints, Floats> tile[height][Width] = {};
    const Real* a = left + first;
    const Real* b = right;
    _Pragma("GCC unroll 2") for (Index k = 0; k < words; ++k, a += left_step, b += right_step) {
      Floats columns[Width];
      KMUON_UNROLL for (int w = 0; w < Width; ++w) columns[w] = Isa::load(b + w * panel);
      KMUON_UNROLL for (int r = 0; r < height; ++r) {
        const Floats row = Isa::broadcast(a + r);
        KMUON_UNROLL for (int w = 0; w < Width; ++w) {
          if constexpr (F == Format::plain) {
            tile[r][w] = Isa::fma(row, columns[w], tile[r][w]);
          } else if constexpr (Width > Isa::columns_in_registers) {
            w < Isa::columns_in_registers
                ? Isa::add_pair_products(tile[r][w], row, columns[w])
                : Isa::add_pair_products(tile[r][w], row,
                                         reinterpret_cast<const Floats*>(b + w * panel));
          } else {
            Isa::add_pair_products(tile[r][w], row, columns[w]);
          }
        }
      }
    }

    KMUON_UNROLL for (int w = 0; w < Width; ++w) {
      KMUON_UNROLL for (int r = 0; r < height; ++r) {
        Floats& sum = sums[w * lanes + first + r];
        const Floats before = accumulate ? sum : Floats{};
        if constexpr (int16) {
          const Floats unit = Isa::broadcast(left + units * lanes + first + r) *
                              Isa::load(right + units * lanes + w * panel);
          sum = Isa::fma(__builtin_convertvector(tile[r][w], Floats), unit, before);
        } else {
          sum = before + tile[r][w];
        }
      }
    }
  }
}

}  // namespace kmuon::detail::cpu
