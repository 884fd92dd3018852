#include <kmuon/functions/polar/truncated_polar.hpp>

namespace kmuon::detail {

Lift::Lift(double rcond) : start(std::sqrt(2.0 / 3)) {
  const auto [a, b, c] = quintic_step;
  do {
    // The step is concave, so Newton's method rises steadily from 0 to the preimage.
    double x = 0;
    for (int i = 0; i < 8; ++i) {
      const double r = x * x;
      x += (start - x * (a + r * (b + r * c))) / (a + r * (3 * b + r * 5 * c));
    }
    start = x;
    ++steps;
  } while (start > rcond);
}

}  // namespace kmuon::detail
