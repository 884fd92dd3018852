#pragma once

#include <cstdint>

#include <kmuon/core/compat.hpp>

namespace kmuon {

/// 16-bit storage. Arithmetic is in float, and narrowing rounds to nearest even.
struct BFloat16 {
  std::uint16_t bits;

  BFloat16() = default;
  KOKKOS_FUNCTION explicit BFloat16(float value) {
    const auto wide = detail::bits_as<std::uint32_t>(value);
    const bool is_nan = (wide & 0x7fffffffU) > 0x7f800000U;
    const std::uint32_t rounded = wide + 0x7fffU + ((wide >> 16) & 1U);
    bits = static_cast<std::uint16_t>((is_nan ? wide | 0x400000U : rounded) >> 16);
  }
  KOKKOS_FUNCTION operator float() const {
    return detail::bits_as<float>(std::uint32_t{bits} << 16);
  }
};

/// The same for IEEE's half precision.
struct Float16 {
  std::uint16_t bits;

  Float16() = default;
  KOKKOS_FUNCTION explicit Float16(float value)
      : bits(detail::narrow_to_half(value, [](float x) { return narrowed(x); })) {}
  KOKKOS_FUNCTION operator float() const {
    return detail::widen_half(bits, [](std::uint16_t x) { return widened(x); });
  }

 private:
  /// By the bits, since a compiler keeps a branch around arithmetic, and a loop then stays scalar.
  KOKKOS_FUNCTION static std::uint32_t select(bool condition, std::uint32_t yes, std::uint32_t no) {
    const std::uint32_t mask = 0U - std::uint32_t{condition};
    return (yes & mask) | (no & ~mask);
  }

  KOKKOS_FUNCTION static std::uint16_t narrowed(float value) {
    const auto wide = detail::bits_as<std::uint32_t>(value);
    const std::uint32_t magnitude = wide & 0x7fffffffU;
    // Floats in [1/2, 1) are 2^-24 apart, as subnormal halves are: the addition rounds.
    const std::uint32_t subnormal =
        detail::bits_as<std::uint32_t>(detail::bits_as<float>(magnitude) + 0.5F) & 0x7ffU;
    const std::uint32_t normal = (magnitude - bias_gap + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
    const std::uint32_t number =
        select(magnitude < smallest_normal, subnormal, detail::lesser(normal, 0x7c00U));
    return static_cast<std::uint16_t>(select(magnitude > 0x7f800000U, 0x7e00U, number) |
                                      ((wide >> 16) & 0x8000U));
  }

  KOKKOS_FUNCTION static float widened(std::uint16_t half) {
    const std::uint32_t magnitude = half & 0x7fffU;
    const std::uint32_t normal =
        (magnitude << 13) + select(magnitude >= 0x7c00U, 2 * bias_gap, bias_gap);
    const auto subnormal =
        detail::bits_as<std::uint32_t>(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
    return detail::bits_as<float>(select(magnitude < 0x400U, subnormal, normal) |
                                  ((half & 0x8000U) << 16));
  }

  static constexpr std::uint32_t bias_gap = (127U - 15U) << 23;
  static constexpr std::uint32_t smallest_normal = (127U - 14U) << 23;
};

}  // namespace kmuon
