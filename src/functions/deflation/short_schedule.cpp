#include <kmuon/functions/deflation/short_schedule.hpp>

#include <algorithm>
#include <cmath>
#include <numbers>

#include <kmuon/functions/deflation/constants.hpp>

namespace kmuon::detail::deflation {
namespace {

constexpr int fit_points = 48;

// Chebyshev's points in (0, 1].
double fit_point(int i) {
  static const auto points = [] {
    std::array<double, fit_points> all{};
    for (int j = 0; j < fit_points; ++j)
      all.at(j) = std::cos(std::numbers::pi / 2 * j / fit_points);
    return all;
  }();
  return points.at(i);
}

// By least squares in σ / bound. An error counts by how much the later steps stretch it.
Coefficients fit(std::span<const Step> merged, std::span<const Step> later, double bound) {
  constexpr double nudge = 1e-6, least_stretch = 1;
  double equations[3][4] = {};
  for (int i = 0; i < fit_points; ++i) {
    const double x = fit_point(i), y = image(merged, bound * x);
    const double stretch = std::abs(image(later, y + nudge) - image(later, y)) / nudge;
    const double weight = (stretch + least_stretch) * (stretch + least_stretch);
    const double row[] = {x, x * x * x, x * x * x * x * x, y};
    for (int r = 0; r < 3; ++r) {
      for (int c = 0; c < 4; ++c) equations[r][c] += weight * row[r] * row[c];
    }
  }
  for (int pivot = 0; pivot < 3; ++pivot) {
    for (int r = 0; r < 3; ++r) {
      const double share = r == pivot ? 0 : equations[r][pivot] / equations[pivot][pivot];
      for (int c = 0; c < 4; ++c) equations[r][c] -= share * equations[pivot][c];
    }
  }
  const auto unknown = [&](int i) { return equations[i][3] / equations[i][i]; };
  return {unknown(0), unknown(1), unknown(2)};
}

}  // namespace

double image(std::span<const Step> steps, double sigma) {
  for (const Step& step : steps) {
    const auto [a, b, c] = step.coefficients;
    sigma *= a + sigma * sigma * (b + sigma * sigma * c);
  }
  return sigma;
}

ShortSchedule::ShortSchedule(std::span<const Step> whole, double bound, double unit, int most)
    : whole_(whole), unit_(unit) {
  // A single step would leave nothing to check the bound with.
  for (size_ = 2; size_ <= most && size_ < std::ssize(whole); ++size_) {
    const std::span later = whole.last(size_ - 1);
    const auto [a, b, c] = fit(whole.first(whole.size() - later.size()), later, bound);
    const double x = unit / bound;
    steps_[0].coefficients = {a * x, b * x * x * x, c * x * x * x * x * x};
    std::ranges::copy(later, steps_.begin() + 1);
    for (int i = 0; i < size_; ++i) steps_.at(i).ends_run = i + 1 == size_;
    if (error(bound) <= largest_fit_error) return;
  }
  size_ = 0;
}

double ShortSchedule::error(double bound) const {
  double largest = 0;
  for (int i = 0; i < fit_points; ++i) {
    const double sigma = bound * fit_point(i);
    const double moved = std::abs(image(steps(), sigma / unit_) - image(whole_, sigma));
    largest = std::isnan(moved) ? INFINITY : std::max(largest, moved);
  }
  return largest;
}

double ShortSchedule::widest_bound(std::span<const Step> whole, int most) {
  double fits = 0, fails = 1;
  for (int i = 0; i < 14; ++i) {
    const double bound = (fits + fails) / 2;
    (ShortSchedule(whole, bound, bound, most).size() > 0 ? fits : fails) = bound;
  }
  return fits;
}

bool replace_by_preimages(std::span<const Step> steps, double bound, std::span<double> sigmas) {
  constexpr int intervals = 1024;
  std::array<double, intervals + 1> images{};
  for (int i = 0; i <= intervals; ++i) images.at(i) = image(steps, bound * i / intervals);
  const auto [least, most] = std::ranges::minmax(images);
  for (double& sigma : sigmas) {
    if (sigma <= bound) continue;
    const double exact = image(steps, sigma), wanted = std::clamp(exact, least, most);
    if (!(std::abs(wanted - exact) <= largest_fit_error && least < most)) return false;
    // The last crossing is the least steep. One at a turning point may lie between two images.
    const auto miss = [&](int i) { return images.at(i) - wanted; };
    int i = intervals;
    while (i > 1 && miss(i) * miss(i - 1) >= 0 && std::abs(miss(i)) > 1e-4) --i;
    const bool crosses = miss(i) * miss(i - 1) < 0;
    sigma = bound * (i - (crosses ? miss(i) / (miss(i) - miss(i - 1)) : 0)) / intervals;
  }
  return true;
}

}  // namespace kmuon::detail::deflation
