// A proof that deflation has left no large singular value, from the products of a run's first step.
//
// No eigenvalue λ of R has p(λ) above ‖p(R)‖, for any p. This one is Chebyshev's cubic, moved so
// that p(0) = 0 and p(1) = 1: it is small up to 1, and grows as fast as can be beyond.
#pragma once

#include <cmath>
#include <numbers>

#include <kmuon/functions/polar/gram_iteration.hpp>

namespace kmuon::detail::deflation {

inline constexpr double chebyshev_root = std::numbers::sqrt3 / 2;

/// Q ← p(R), once the step has begun.
template <AnyEngine Engine>
void form_chebyshev(const Engine& engine, const GramMatrices<Engine>& g, const Step& step) {
  constexpr double width = 1 + chebyshev_root;
  constexpr double linear = 6 * width, quadratic = -12 * chebyshev_root * width * width,
                   cubic = 4 * width * width * width;
  // Z is bR + cR², and T is aR + bR² + cR³.
  const auto [a, b, c] = step.coefficients;
  const double of_t = cubic / c, of_z = (quadratic - of_t * b) / c;
  engine.assign(g.q, (linear - of_t * a - of_z * b) * g.r + of_z * g.z + of_t * g.t);
}

/// On √λ, from the Frobenius norm of p(R).
inline double proven_bound(double norm) {
  const double x = std::cosh(std::acosh(greater(norm, 1.0)) / 3);
  return std::sqrt((x + chebyshev_root) / (1 + chebyshev_root));
}

}  // namespace kmuon::detail::deflation
