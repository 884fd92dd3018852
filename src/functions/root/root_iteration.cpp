#include <kmuon/functions/root/root_iteration.hpp>

namespace kmuon::detail {

void validate(const InverseRoot& options, int p) {
  require(p == 1 || p == 2 || p == 4, "p is ", p, "; expected 1, 2 or 4");
  require(options.tolerance > 0 && std::isfinite(options.tolerance), "the tolerance is ",
          options.tolerance, "; expected a finite number above 0");
  require_non_negative("the ridge", options.ridge);
}

// A step maps an eigenvalue m to m·(a − bm)ᵖ. Its peak is to be 1, and the two ends of [lower, 1]
// are to get the same image. As lower tends to 1, that becomes Newton's step.
std::pair<double, double> RootSchedule::next() {
  constexpr double cushion = 0.02;  // or the largest eigenvalue would get lost in rounding
  const double end = greater(lower_, cushion), root = std::pow(end, 1 / p_);
  const double slope = is_newton() ? 1 / (p_ + 1) : (1 - root) / (1 - root * end);
  const double a = std::pow((p_ + 1) * slope, 1 / p_) * (p_ + 1) / p_;
  for (double* const m : {&lower_, &least_}) *m *= std::pow(a * (1 - slope * *m), p_);
  return {a, a * slope};
}

}  // namespace kmuon::detail
