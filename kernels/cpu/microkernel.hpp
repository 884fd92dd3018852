// Multiplies panels in vector registers.
#pragma once

#include <type_traits>

#include <kmuon/kernels/cpu/packer.hpp>

namespace kmuon::detail::cpu {

/// A register tile's sums.
template <class Isa, Format F>
struct Accumulator {
  using Floats = typename Isa::Floats;
  using Vector = std::conditional_t<is_int16(F), typename Isa::Ints, Floats>;

  [[gnu::always_inline]] static void add(Vector& sum, Floats a, Floats b) {
    if constexpr (F == Format::plain) {
      sum = Isa::fma(a, b, sum);
    } else {
      Isa::add_pair_products(sum, a, b);
    }
  }
};

/// One K block of a left panel, against a strip of neighbouring right panels.
template <class Real>
struct PanelProduct {
  const Real* left;
  const Real* right;
  Index words;
  int rows, cols;
  bool accumulates;
};

/// A register tile is some vectors of columns by some rows.
template <class Isa, Format F>
struct Microkernel {
  static constexpr int lanes = Isa::lanes;
  static constexpr int width = Isa::tile_width;
  using Real = typename Isa::Real;
  using Floats = typename Isa::Floats;

  /// The sums are a block for each right panel.
  [[gnu::always_inline]] static void multiply(const Arguments<Real>& p,
                                              const PanelProduct<Real>& panels, Floats* sums) {
    if constexpr (F == Format::plain) {
      if (p.left.lane_stride != 1) return narrowest<width, true>(p, panels, sums);
    }
    narrowest<width, false>(p, panels, sums);
  }

 private:
  template <int Width, bool Strided>
  [[gnu::always_inline]] static void narrowest(const Arguments<Real>& p,
                                               const PanelProduct<Real>& panels, Floats* sums) {
    if constexpr (Width > 1) {
      if (panels.cols <= (Width - 1) * lanes) return narrowest<Width - 1, Strided>(p, panels, sums);
    }
    // One vector of columns needs more rows to keep the pipes full, but each stride takes a
    // register.
    constexpr int height = Width > 1 ? Isa::tile_height : Strided && lanes > 8 ? 8 : lanes;
    tiles<height, Width, Strided>(p, panels, sums, 0);
  }

  /// The last rows take the lowest tile that holds them.
  template <int Height, int Width, bool Strided>
  [[gnu::noinline]] static void tiles(const Arguments<Real>& p, const PanelProduct<Real>& panels,
                                      Floats* sums, int first) {
    for (; first + (Height > 2 ? Height / 2 : 0) < panels.rows; first += Height)
      tile<Height, Width, Strided>(p, panels, sums, first);
    if constexpr (Height > 2) {
      if (first < panels.rows) return tiles<Height / 2, Width, Strided>(p, panels, sums, first);
    }
    for (; first < lanes; ++first) {
      KMUON_UNROLL for (int w = 0; w < Width; ++w) sums[w * lanes + first] = Floats{};
    }
  }

  template <int Height, int Width, bool Strided>
  [[gnu::always_inline]] static void tile(const Arguments<Real>& p,
                                          const PanelProduct<Real>& panels, Floats* sums,
                                          int first) {
    const Index left_step = F != Format::plain ? lanes : Strided ? 1 : p.left.word_stride;
    const Index right_step = F != Format::plain ? lanes : p.right.word_stride;
    const Index panel = p.right.panel_stride;
    const Real* rows[Height];  // past an unpacked factor's end, its last one again
    typename Accumulator<Isa, F>::Vector found[Height][Width];
    KMUON_UNROLL for (int r = 0; r < Height; ++r) {
      rows[r] = panels.left +
                (Strided ? Blocks<Isa>::at_most(first + r, panels.rows - 1) * p.left.lane_stride
                         : first + r);
      KMUON_UNROLL for (int w = 0; w < Width; ++w) found[r][w] =
          typename Accumulator<Isa, F>::Vector{};
    }
    const Real *a = rows[0], *b = panels.right;
    _Pragma("GCC unroll 2") for (Index k = panels.words; k > 0;
                                 --k, a += left_step, b += right_step) {
      Floats columns[Width];
      KMUON_UNROLL for (int w = 0; w < Width; ++w) columns[w] = Isa::load(b + w * panel);
      KMUON_UNROLL for (int r = 0; r < Height; ++r) {
        const Floats row = Isa::broadcast(a + (Strided ? rows[r] - rows[0] : r));
        KMUON_UNROLL for (int w = 0; w < Width; ++w) {
          if constexpr (F != Format::plain && Width > 1 && Isa::registers < 32) {
            // The sums, a broadcast and a product leave registers for only two columns.
            w < 2 ? Isa::add_pair_products(found[r][w], row, columns[w])
                  : Isa::add_pair_products(found[r][w], row,
                                           reinterpret_cast<const Floats*>(b + w * panel));
          } else {
            Accumulator<Isa, F>::add(found[r][w], row, columns[w]);
          }
        }
      }
    }

    const bool accumulates = panels.accumulates;
    const Real* const right = panels.right;
    KMUON_UNROLL for (int w = 0; w < Width; ++w) {
      KMUON_UNROLL for (int r = 0; r < Height; ++r) {
        Floats& sum = sums[w * lanes + first + r];
        const Floats before = accumulates ? sum : Floats{};
        if constexpr (is_int16(F)) {
          sum = Quantizer<Isa, F>::add_scaled(found[r][w], Isa::broadcast(rows[r] + units * lanes),
                                              Isa::load(right + units * lanes + w * panel), before);
        } else {
          sum = before + found[r][w];
        }
      }
    }
  }
};

}  // namespace kmuon::detail::cpu
