// AMX's instructions. They are in assembly, because GCC 12's intrinsics do not tell the compiler
// which memory they read, and take no template argument for a tile's number.
#pragma once

#include <cstdint>

namespace kmuon::detail::cpu {

/// While it lives, this thread's tiles have 16 rows of 64 bytes. Between two of them, other
/// libraries may configure the tiles as they like. `Isa` keeps its code private to one source file.
template <class Isa>
class AmxTiles {
 public:
  AmxTiles() {
    struct alignas(64) Configuration {
      std::uint8_t palette = 1, start_row = 0, reserved[14] = {};
      std::uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      std::uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    };
    static constexpr Configuration configuration;
    static_assert(sizeof configuration == 64);
    asm volatile("ldtilecfg %0" : : "m"(configuration));
  }
  AmxTiles(const AmxTiles&) = delete;
  AmxTiles& operator=(const AmxTiles&) = delete;
  ~AmxTiles() { asm volatile("tilerelease"); }

  template <int Tile>
  void zero() const {
    asm volatile("tilezero %%tmm%c0" : : "i"(Tile));
  }
  template <int Tile>
  void load(const void* from, std::int64_t stride) const {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(Tile) : "memory");
  }
  template <int Tile>
  void store(void* to, std::int64_t stride) const {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(stride), "i"(Tile) : "memory");
  }

  /// Sums(i, j) gains the products of the four bytes of Left(i, k) and Right(k, j), for all k.
  template <int Sums, int Left, int Right, bool LeftIsSigned, bool RightIsSigned>
  void add_products() const {
#define KMUON_TILE_PRODUCT(name) \
  asm volatile(name " %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Left), "i"(Right))
    if constexpr (LeftIsSigned && RightIsSigned) KMUON_TILE_PRODUCT("tdpbssd");
    if constexpr (LeftIsSigned && !RightIsSigned) KMUON_TILE_PRODUCT("tdpbsud");
    if constexpr (!LeftIsSigned && RightIsSigned) KMUON_TILE_PRODUCT("tdpbusd");
    if constexpr (!LeftIsSigned && !RightIsSigned) KMUON_TILE_PRODUCT("tdpbuud");
#undef KMUON_TILE_PRODUCT
  }
};

}  // namespace kmuon::detail::cpu
