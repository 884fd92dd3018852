#include "amx.hpp"

#include <cstring>

#include <kmuon/kernels/cpu/vectors.hpp>

#undef KMUON_UNROLL
#define KMUON_UNROLL  // which would only take long to compile

#include <kmuon/kernels/cpu/loop_nest.hpp>

namespace kmuon::test {
namespace {

using detail::cpu::Format, detail::cpu::Index;

/// As Intel's manual defines TILEZERO, TILELOADD, TILESTORED and TDPB[SU][SU]D.
class ScalarTiles {
 public:
  ScalarTiles() { std::memset(tiles_, 0x5a, sizeof tiles_); }  // so that a missing zero shows

  template <int Tile>
  void zero() const {
    std::memset(tiles_[Tile], 0, sizeof tiles_[Tile]);
  }
  template <int Tile>
  void load(const void* from, Index stride) const {
    for (int i = 0; i < rows; ++i)
      std::memcpy(tiles_[Tile][i], static_cast<const char*>(from) + i * stride, row_bytes);
  }
  template <int Tile>
  void store(void* to, Index stride) const {
    for (int i = 0; i < rows; ++i)
      std::memcpy(static_cast<char*>(to) + i * stride, tiles_[Tile][i], row_bytes);
  }

  template <int Sums, int Left, int Right, bool LeftIsSigned, bool RightIsSigned>
  void add_products() const {
    static_assert(Sums != Left && Sums != Right && Left != Right);
    const auto byte = [](std::uint32_t word, int number, bool is_signed) {
      const auto bits = static_cast<std::uint8_t>(word >> 8 * number);
      return is_signed && bits >= 128 ? bits - 256 : bits;
    };
    for (int i = 0; i < rows; ++i) {
      for (int k = 0; k < rows; ++k) {
        for (int b = 0; b < 4; ++b) {
          const int left = byte(tiles_[Left][i][k], b, LeftIsSigned);
          for (int j = 0; j < rows; ++j)
            tiles_[Sums][i][j] += left * byte(tiles_[Right][k][j], b, RightIsSigned);
        }
      }
    }
  }

 private:
  static constexpr int rows = 16, row_bytes = 64;
  mutable std::uint32_t tiles_[8][rows][row_bytes / 4];
};

struct Scalars : detail::cpu::Vectors<float, 64> {
  static constexpr int registers = 32, tile_height = 8, tile_width = 3;
  using Tiles = ScalarTiles;

  template <class Lane>
  [[gnu::noinline]] static Floats tabulate(int count, const Lane& lane) {
    Floats x{};
    for (int i = 0; i < count; ++i) x[i] = lane(i);
    return x;
  }

  static Floats load_first(const float* from, int count) {
    return tabulate(count, [&](int i) { return from[i]; });
  }
  static void store_first(float* to, Floats x, int count) {
    for (int i = 0; i < count; ++i) to[i] = x[i];
  }
  static Floats widen(const std::uint16_t* from) {
    return tabulate(lanes, [&](int i) { return __builtin_bit_cast(float, from[i] << 16); });
  }
  static void store_halves(std::uint16_t* to, Words x) {
    for (int i = 0; i < lanes; ++i) to[i] = static_cast<std::uint16_t>(x[i]);
  }
  static Floats fma(Floats a, Floats b, Floats c) {
    return tabulate(lanes, [&](int i) { return __builtin_fmaf(a[i], b[i], c[i]); });
  }
  static Floats max(Floats a, Floats b) {
    return tabulate(lanes, [&](int i) { return a[i] > b[i] ? a[i] : b[i]; });
  }
  static Floats sqrt(Floats x) {
    return tabulate(lanes, [&](int i) { return __builtin_sqrtf(x[i]); });
  }
  [[gnu::noinline]] static void add_pair_products(Ints& sums, Floats a, Floats b) {
    const auto low = [](Floats x) { return Words(Ints(Words(x) << 16) >> 16); };
    const auto high = [](Floats x) { return Words(Ints(x) >> 16); };
    sums = Ints(Words(sums) + low(a) * low(b) + high(a) * high(b));
  }
};

}  // namespace

constinit const detail::cpu::Kernels<float> int16_in_scalar_tiles =
    detail::cpu::kernels_of<Scalars, Format::split_int16>();
constinit const detail::cpu::Kernels<float> int16_in_scalar_vectors =
    detail::cpu::kernels_of<Scalars, Format::int16>();

}  // namespace kmuon::test
