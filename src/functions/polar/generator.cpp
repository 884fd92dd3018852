// The greedy construction of Polar Express (arXiv 2505.16932): each step is the odd quintic that is
// closest to 1 on the interval in which the steps before it leave the singular values.
#include <algorithm>
#include <array>
#include <cmath>

#include <kmuon/core/error.hpp>
#include <kmuon/functions/polar/schedule.hpp>

namespace kmuon {
namespace {

// The equations lose ten digits as the interval closes on 1.
using Wide = long double;

// Fitting to smaller singular values than this share of the largest makes a step too steep.
constexpr Wide cushion = 0.02407327424182761L;
// Within this of 1, one step of `quintic` reaches it to rounding.
constexpr Wide converged = 5e-6L;

struct Quintic {
  Wide a, b, c;

  Wide operator()(Wide x) const { return x * (a + x * x * (b + x * x * c)); }
};

// The quintic that misses 1 by the same amount at each point, below and above in turn.
Quintic levelled_at(const std::array<Wide, 4>& points) {
  // p(x)/x is a parabola in x², so its third divided difference is 0. That fixes the miss.
  const auto differences = [&](const auto& value) {
    std::array<Wide, 4> d{};
    for (int i = 0; i < 4; ++i) d[i] = value(i) / points[i];
    for (int order = 1; order < 4; ++order) {
      for (int i = 3; i >= order; --i)
        d[i] = (d[i] - d[i - 1]) / (points[i] * points[i] - points[i - order] * points[i - order]);
    }
    return d;
  };
  const auto sign = [](int i) { return Wide(i % 2 == 0 ? 1 : -1); };
  const Wide miss = differences([](int) { return Wide{1}; })[3] / differences(sign)[3];
  const auto d = differences([&](int i) { return 1 - sign(i) * miss; });
  const Wide s = points[0] * points[0];
  const Wide t = points[1] * points[1];
  return {d[0] - d[1] * s + d[2] * s * t, d[1] - d[2] * (s + t), d[2]};
}

// Remez exchange: the two inner points move to the extrema, until they stay.
Quintic closest_to_one(Wide lower, Wide upper) {
  std::array points{lower, (3 * lower + upper) / 4, (lower + 3 * upper) / 4, upper};
  for (int round = 0; round < 20; ++round) {
    const auto [a, b, c] = levelled_at(points);
    const Wide root = std::sqrt(9 * b * b - 20 * a * c);
    const Wide first = std::sqrt((-3 * b - root) / (10 * c));
    const Wide second = std::sqrt((-3 * b + root) / (10 * c));
    if (!(lower < first && first < second && second < upper)) break;  // the miss is below rounding
    points = {lower, first, second, upper};
  }
  return levelled_at(points);
}

}  // namespace

Schedule Schedule::generate(int steps, double lower) {
  detail::require(steps >= 1 && steps <= max_steps, "steps is ", steps, "; expected 1 to ",
                  max_steps);
  detail::require(lower >= 1e-15 && lower < 1, "the lower bound is ", lower,
                  "; expected a number in [1e-15, 1)");
  std::vector<Coefficients> entries;
  for (Wide low = lower, high = 1; std::ssize(entries) < steps;) {
    if (high - low < 2 * converged) {
      entries.push_back(detail::quintic_step);
      continue;
    }
    const Quintic p = closest_to_one(std::max(low, cushion * high), high);
    const Wide scale = 2 / (p(low) + p(high));
    entries.push_back({double(scale * p.a), double(scale * p.b), double(scale * p.c)});
    low = scale * p(low);
    high = 2 - low;
  }
  return {std::move(entries), steps};
}

}  // namespace kmuon
