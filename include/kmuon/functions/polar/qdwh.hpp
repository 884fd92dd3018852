// The QR-based dynamically weighted Halley iteration, written as a user would write a variant.
// Y. Nakatsukasa, Z. Bai and F. Gygi, "Optimizing Halley's iteration for computing the matrix polar
// decomposition" (2010).
#pragma once

#include <cmath>
#include <limits>

#include <kmuon/functions/polar/variant_code.hpp>

namespace kmuon {
namespace detail {

/// x·(a + bx²)/(1 + cx²), which of all such functions takes [lower, 1] closest to 1.
struct HalleyWeights {
  explicit HalleyWeights(double lower) {
    const double l2 = lower * lower, d = std::cbrt(4 * (1 - l2) / (l2 * l2)),
                 root = std::sqrt(1 + d);
    a = root + std::sqrt(2 - d + 2 * (2 - l2) / (l2 * root));
    b = (a - 1) * (a - 1) / 4;
    c = a + b - 1;
    next_lower = lower * (a + b * l2) / (1 + c * l2);
  }

  double a, b, c, next_lower;
};

/// X ← (b/c)·X + (a − b/c)·(I + cXXᵀ)⁻¹·X for a square X. Returns its flops over the side's cube.
template <class General>
double take_halley_step(const auto& engine, const General& x, const HalleyWeights& w) {
  const Arena::Scope scope(*engine.arena);
  const Index n = x.rows();
  const General both = engine.scratch(n, 2 * n), left = both.col_range(0, n),
                right = both.col_range(n, n);
  const double kept = w.b / w.c;
  if (w.c > 100) {  // Cholesky's factor would lose the digits of c
    engine.assign(left, std::sqrt(w.c) * x);
    engine.assign(right, identity());
    engine.assign(both, orthonormal_rows(both));
    engine.assign(x, kept * x + (w.a - kept) / std::sqrt(w.c) * (transposed(right) * left));
    return 26.0 / 3;
  }
  const auto z = symmetric(engine.scratch(n, n));
  engine.assign(z, identity() + w.c * gram(x));
  engine.assign(left, solve(z, x));
  engine.assign(x, kept * x + (w.a - kept) * left);
  return 10.0 / 3;
}

}  // namespace detail

/// QDWH, for `Variant(Qdwh{})`. It gives the polar factor to the options' `tolerance`, or else to
/// the rounding of its precision. That takes at most six steps, and up to six more where its
/// estimate of the least singular value is too high. It completes a matrix of low rank as it may.
struct Qdwh {
  static constexpr const char* name = "qdwh";

  // The rest is for kmuon itself.

  static constexpr bool takes_tolerance = true;

  static void fields(auto&, const auto&) {}

  [[nodiscard]] static MatrixWork work(Index outputs, Index inputs) {
    const auto [s, l] = std::minmax<double>({1.0 * outputs, 1.0 * inputs});
    return {.flops = s * s * (8 * l + 18 * s), .reads_values = true, .rehearse_at = {1}};
  }

  /// With X = L·Q and the rows of Q orthonormal, it iterates on the square L.
  template <class General>
  General function(const auto& engine, const RuleMatrices<General>& m) const {
    using namespace axes;
    const bool tall = m.outputs > m.inputs;
    const General x = tall ? transposed(m.x) : m.x, q = tall ? transposed(m.y) : m.y;
    const General square = engine.scratch(x.rows(), x.rows()), column = engine.scratch(x.rows(), 1);
    const double norm = engine.value(frobenius_norm(x)), s = x.rows();
    if (!engine.rehearses() && !(norm > 0 && std::isfinite(norm))) {
      engine.assign(tensor<"bij">(x), norm == 0 ? 0 : NAN);
      return m.x;
    }
    engine.assign(tensor<"bij">(x), tensor<"bij">(x) / norm);
    engine.assign(q, orthonormal_rows(x));
    engine.assign(square, x * transposed(q));
    engine.assign(tensor<"bi">(column), sum<"j">(tensor<"bij">(x) * tensor<"bij">(q)));

    // L's least diagonal entry is mostly within that factor of the least singular value.
    const double estimate = engine.value(min<"bi">(tensor<"bi">(column))) / (3 * std::sqrt(s));
    constexpr double rounding = std::numeric_limits<typename General::value_type>::epsilon();
    const double tolerance = std::max(m.tolerance.value_or(0), 10 * rounding);
    int steps = 0;
    double cubes = -1.0 / 3;
    const auto iterate_from = [&](double lower) {
      for (lower = std::fmax(lower, rounding); 1 - lower > tolerance / 2; ++steps) {
        const detail::HalleyWeights weights(lower);
        cubes += detail::take_halley_step(engine, square, weights);
        lower = weights.next_lower;
      }
    };
    iterate_from(estimate);
    // Where that was too high, what is left of the residual gives a true bound.
    const double residual = engine.value(frobenius_norm(gram(square) - identity()));
    if (residual > std::max(tolerance, 100 * rounding) * std::sqrt(s))
      iterate_from(std::sqrt(std::fmax(1 - residual - 100 * rounding * std::sqrt(s), 0)));
    engine.assign(x, square * q);
    m.report(steps, s * s * (8 * x.cols() + cubes * s));
    return m.x;
  }
};

}  // namespace kmuon
