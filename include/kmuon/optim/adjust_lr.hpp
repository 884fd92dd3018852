#pragma once

#include <cstdint>

#include <kmuon/core/compat.hpp>
#include <kmuon/core/names.hpp>

namespace kmuon {

/// How a matrix's shape scales Muon's learning rate. Rows are outputs.
enum class AdjustLr : std::uint8_t {
  original,         ///< √max(1, rows/cols)
  match_rms_adamw,  ///< 0.2·√max(rows, cols)
  sqrt_aspect,      ///< √(rows/cols)
  sqrt_max,         ///< √max(rows, cols)
  none,             ///< 1
};

constexpr detail::Spellings<5> spellings(AdjustLr) {
  return {"learning-rate adjustment",
          {"original", "match_rms_adamw", "sqrt_aspect", "sqrt_max", "none"}};
}

/// The factor that it comes to.
KOKKOS_INLINE_FUNCTION double lr_ratio(AdjustLr adjustment, Index rows, Index cols) {
  using detail::greater;
  const double aspect = static_cast<double>(rows) / static_cast<double>(greater<Index>(cols, 1));
  const auto longest = static_cast<double>(greater(rows, cols));
  switch (adjustment) {
    case AdjustLr::original:
      return std::sqrt(greater(1.0, aspect));
    case AdjustLr::match_rms_adamw:
      return 0.2 * std::sqrt(longest);
    case AdjustLr::sqrt_aspect:
      return std::sqrt(aspect);
    case AdjustLr::sqrt_max:
      return std::sqrt(longest);
    default:
      return 1;
  }
}

}  // namespace kmuon
