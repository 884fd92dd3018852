// The polar factor over the singular values above rcond·σmax, and their number.
//
// Monotone steps lift that threshold to the repelling fixed point of x ← (5x³ − 3x⁵)/2, whose
// steps then take all that is below it to 0, and all that is above it to 1. No square of a small
// singular value is ever compared, so rcond may be nearly as small as the rounding error.
#pragma once

#include <cmath>

#include <kmuon/functions/polar/runs.hpp>

namespace kmuon::detail {

inline constexpr Coefficients purifying_step{0, 2.5, -1.5};

/// So many `quintic` steps take `start`, which is at most rcond, to the fixed point.
struct Lift {
  explicit Lift(double rcond);

  int steps = 0;
  double start;
};

/// The 4096th root of ‖R⁴⁰⁹⁶‖, which for any side below 10⁶ is under 0.2% too large. It keeps R.
template <AnyEngine Engine, AnyMatrix Column>
double largest_eigenvalue(const Engine& engine, const GramMatrices<Engine>& g, const Column& column,
                          Collectives* ranks) {
  double norm = shared_norm(engine, column, g.r), bound = norm;
  auto power = g.r;
  for (int i = 1; i <= 12 && norm > 0; ++i) {
    const auto next = i % 2 == 0 ? g.z : g.t;
    engine.among(ranks).assign(next, square(power) / (norm * norm));
    power = next;
    norm = shared_norm(engine, column, power);
    bound *= std::pow(norm, std::ldexp(1.0, -i));
  }
  return bound;
}

/// X has a norm of 1, and gets the result. Every rank sees every R, in a batch of one.
template <AnyEngine Engine>
Taken truncated_polar(const Engine& engine, const PolarPlan& plan, PolarMatrices<Engine>& m,
                      Collectives* ranks) {
  GramMatrices<Engine> g = m.gram;
  // Rounding is then too small to put a singular value that equals the threshold above it.
  constexpr double margin = 1.0001;
  // A step takes x² ≤ this to x ≤ the tolerance, and 1 − x² ≤ this even closer to 1.
  const double last_defect = lesser(std::pow(plan.tolerance / purifying_step.b, 2.0 / 3), 0.02);
  const Lift lift(plan.rcond);
  Taken taken;
  for (; taken.steps < plan.choice.steps && taken.rank < 0; taken.runs = ++taken.steps) {
    form_gram(engine, g.r, m.x, ranks);
    Step step{taken.steps < lift.steps ? quintic_step : purifying_step, true, taken.steps, nullptr};
    if (taken.steps == 0) {
      const double largest = std::sqrt(largest_eigenvalue(engine, g, m.column, ranks));
      if (largest == 0) return {.rank = 0};
      const double scale = lift.start / (margin * plan.rcond * largest);
      const auto [a, b, c] = step.coefficients;
      step.coefficients = {a * scale, b * std::pow(scale, 3), c * std::pow(scale, 5)};
    }
    const Phase phase("kmuon::polynomial");
    begin_step(engine.among(ranks), g, step, true);
    if (taken.steps >= lift.steps) {
      engine.assign(g.t, (g.z - g.r) / 1.5);  // R − R²
      if (shared_norm(engine, m.column, g.t) < last_defect)
        taken.rank = static_cast<int>(std::lround(engine.value(trace(g.r))));
    }
    finish_step(engine, g, step, true, true);
    in_phase("kmuon::last_product", [&] { end_run(engine, g, m.x, m.y); });
  }
  return taken;
}

}  // namespace kmuon::detail
