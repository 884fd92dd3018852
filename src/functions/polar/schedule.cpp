#include <kmuon/functions/polar/schedule.hpp>

#include <algorithm>
#include <cmath>
#include <utility>

#include <kmuon/core/error.hpp>

namespace kmuon {

Schedule::Schedule() : entries_{{3.4445, -4.7750, 2.0315}}, open_(true) {}

Schedule::Schedule(std::vector<Coefficients> entries) : entries_(std::move(entries)) {
  if (entries_.size() > 1) default_steps_ = static_cast<int>(entries_.size());
  detail::require(!entries_.empty() && entries_.size() <= max_steps, "a schedule has ",
                  entries_.size(), " entries; expected 1 to ", max_steps);
  for (const auto& [a, b, c] : entries_) {
    detail::require(std::isfinite(a) && std::isfinite(b) && std::isfinite(c), "coefficients are (",
                    a, ", ", b, ", ", c, "); expected finite numbers");
  }
}

Schedule::Schedule(std::vector<Coefficients> entries, int default_steps)
    : Schedule(std::move(entries)) {
  default_steps_ = default_steps;
}

Schedule Schedule::with_safety(double factor) const {
  detail::require(factor >= 1 && factor <= 2, "the safety factor is ", factor, "; expected 1 to 2");
  std::vector entries = entries_;
  auto step = entries.rbegin();
  while (step != entries.rend() && *step == detail::quintic_step) ++step;
  for (; step != entries.rend(); ++step)
    *step = {step->a / factor, step->b / std::pow(factor, 3), step->c / std::pow(factor, 5)};
  return {entries, default_steps_};
}

Coefficients Schedule::operator[](int step) const {
  return entries_[std::min<std::size_t>(step, entries_.size() - 1)];
}

void detail::require_bounded(const Schedule& schedule, int steps) {
  // The steepest schedules reach 2, and their rounded coefficients can dip just below 0.
  constexpr double least = -0.1, most = 4;
  double top = 1;  // of the singular values before a step
  for (int step = 0; step < steps; ++step) {
    const auto [a, b, c] = schedule[step];
    // The slope a + 3bx² + 5cx⁴ is 0 where x² is q / 5c or a / q.
    const double q = -(3 * b + std::copysign(std::sqrt(9 * b * b - 20 * a * c), b)) / 2;
    // A generated step is fitted to the top of the last, whose last digits it would magnify.
    const double end = std::exchange(top, 0) * (1 - 1e-9);
    for (const double x : {end, std::sqrt(q / (5 * c)), std::sqrt(a / q)}) {
      if (!(x <= end)) continue;
      const double image = x * (a + x * x * (b + x * x * c));
      require(image >= least && image <= most, "the schedule diverges: step ", step + 1,
              ", with the coefficients (", a, ", ", b, ", ", c, "), takes a singular value of ", x,
              " to ", image, "; expected 0 to ", most);
      top = std::max(top, std::abs(image));
    }
  }
}

}  // namespace kmuon
