// On small singular values, a schedule's first steps are nearly linear, and one step can stand in
// for several.
#pragma once

#include <span>

#include <kmuon/functions/polar/gram_iteration.hpp>

namespace kmuon::detail::deflation {

/// What the steps make of a singular value.
double image(std::span<const Step> steps, double sigma);

/// Fewer steps, which make of σ / unit what the whole schedule makes of σ, from 0 to a bound.
class ShortSchedule {
 public:
  static constexpr int most_steps = 4;

  /// The shortest one with at most `most` steps. It is empty if there is none.
  ShortSchedule(std::span<const Step> whole, double bound, double unit, int most = most_steps);

  [[nodiscard]] std::span<const Step> steps() const { return std::span(steps_).first(size_); }
  [[nodiscard]] int size() const { return size_; }
  /// The most that it moves the image of a singular value up to `bound`.
  [[nodiscard]] double error(double bound) const;

  /// The largest bound that has a schedule of at most so many steps, or 0.
  static double widest_bound(std::span<const Step> whole, int most);

 private:
  std::span<const Step> whole_;
  double unit_;
  std::array<Step, most_steps> steps_{};
  int size_ = 0;
};

/// Replaces each singular value by one that is at most `bound`, and has the same image. Returns
/// false if one of them has none.
bool replace_by_preimages(std::span<const Step> steps, double bound, std::span<double> sigmas);

}  // namespace kmuon::detail::deflation
