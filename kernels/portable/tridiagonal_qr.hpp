// Implicit QR steps with Wilkinson's shift make a symmetric tridiagonal matrix diagonal. One thread
// takes them, and writes down their rotations for others to apply.
#pragma once

#include <cfloat>

#include <kmuon/core/scalar.hpp>

namespace kmuon::detail {

template <class T>
struct Rotation {
  int first, second;  // rows
  T cosine, sine;
};

template <class T>
struct Tridiagonal {
  double* diagonal;
  double* beside;

  /// Divides by the largest entry, which it returns, so that squares stay in range.
  [[nodiscard]] KOKKOS_FUNCTION double rescale(Index n) const {
    double unit = DBL_MIN;
    for (Index i = 0; i < n; ++i)
      unit = greater(unit, greater(std::abs(diagonal[i]), std::abs(beside[i])));
    for (Index i = 0; i < n; ++i) {
      diagonal[i] /= unit;
      beside[i] /= unit;
    }
    return unit;
  }

  /// Chases one bulge down the last block before `end` that is not diagonal yet, and calls
  /// rotate(i, cosine, sine) for the rows i and i + 1. Returns that block's end; 1 if there is
  /// none.
  template <class Rotate>
  [[nodiscard]] KOKKOS_FUNCTION Index step(Index end, const Rotate& rotate) const {
    double* const d = diagonal;
    double* const e = beside;
    while (end > 1 && !is_coupled(end - 2)) --end;
    if (end <= 1) return end;
    const Index last = end - 1;
    Index first = last - 1;
    while (first > 0 && is_coupled(first - 1)) --first;

    const double gap = (d[last - 1] - d[last]) / 2, square = e[last - 1] * e[last - 1];
    const double shift =
        d[last] - square / (gap + (gap < 0 ? -1 : 1) * std::sqrt(gap * gap + square));
    double kept = d[first] - shift, bulge = e[first];
    for (Index i = first; i < last; ++i) {
      const double length = std::sqrt(kept * kept + bulge * bulge);
      const double cosine = length == 0 ? 1 : kept / length,
                   sine = length == 0 ? 0 : bulge / length;
      if (i > first) e[i - 1] = length;
      const double slope = sine * (d[i + 1] - d[i]) + 2 * cosine * e[i];
      d[i] += sine * slope;
      d[i + 1] -= sine * slope;
      kept = e[i] = cosine * slope - e[i];
      bulge = sine * e[i + 1];
      e[i + 1] *= cosine;
      rotate(i, static_cast<T>(cosine), static_cast<T>(sine));
    }
    return end;
  }

 private:
  /// Which a NaN is not.
  [[nodiscard]] KOKKOS_FUNCTION bool is_coupled(Index i) const {
    constexpr double rounding = std::is_same_v<T, float> ? FLT_EPSILON : DBL_EPSILON;
    return std::abs(beside[i]) >
           rounding / 4 * (std::abs(diagonal[i]) + std::abs(diagonal[i + 1]) + rounding);
  }
};

}  // namespace kmuon::detail
