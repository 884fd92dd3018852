#include "climb.hpp"

#include <algorithm>
#include <cmath>
#include <ostream>

namespace kmuon::test {
namespace {

double worst_row(const Dense& input, const Dense& result, const Dense& exact,
                 const Promise& promise) {
  double gain = 1 / norm(input), worst = 0;
  for (const auto& step : promise.steps) gain *= step[0];
  for (Index i = 0; i < input.rows; ++i) {
    const double most = gain * norm(rows_of(input, i, 1));
    const Dense row = rows_of(result, i, 1);
    if (most == 0 && norm(row) > 0) return INFINITY;
    // The exact answer has rounding of its own.
    if (most > 1e-9 && !promise.is_fp16)
      worst = std::max(worst, norm(row - rows_of(exact, i, 1)) / most);
  }
  return worst;
}

// Step by step. The eigenvectors of ExactNs mix all rows, which shows in one that is 1e-14 of the
// rest.
Dense by_plain_steps(const Dense& input, const Polynomials& steps) {
  Dense x = (1 / std::max(norm(input), 1e-7)) * input;
  for (const auto& [a, b, c] : steps) {
    const Dense r = blas_product(x, transpose(x));
    x = a * x + blas_product(b * r + c * blas_product(r, r), x);
  }
  return x;
}

}  // namespace

double Score::share() const {
  if (!std::isfinite(error)) return INFINITY;
  return std::max({error / allowed_error, overshoot / 0.05, row_error / 0.05});
}

Score score(const Dense& input, const Dense& result, const Promise& promise, double to_beat) {
  const ExactNs exact(input, promise.steps);
  const double distance = norm(result - exact.result);
  Score found{distance == 0 ? 0 : distance / norm(exact.result)};
  if (!std::isfinite(found.error) || distance == 0) return found;
  const auto worst_beside = [&](const Dense& wanted) {
    return std::max(worst_row(input, result, wanted, promise),
                    worst_row(transpose(input), transpose(result), transpose(wanted), promise));
  };
  found.row_error = worst_beside(exact.result);
  if (found.row_error > 1e-3) found.row_error = worst_beside(by_plain_steps(input, promise.steps));
  if (distance / 0.05 > to_beat) found.overshoot = spectral_norm(result) - exact.largest;
  if (found.error / 0.05 >= to_beat && found.error > found.overshoot)
    found.allowed_error = std::max(0.05, error(pytorch_ns(input, promise.steps), exact.result));
  return found;
}

std::ostream& operator<<(std::ostream& out, const Finding& finding) {
  const Score& found = finding.score;
  return out << found.share() << " of the promise (error " << found.error << " of "
             << found.allowed_error << ", overshoot " << found.overshoot << ", of a row "
             << found.row_error << ") on " << finding.input;
}

Finding climb(const Orthogonalizer& orthogonalizer, Sides sides, unsigned seed, int trials,
              const Promise& promise) {
  Random random(seed);
  Finding worst{};
  for (int trial = 0; trial < trials; ++trial) {
    const Structured input =
        4 * trial < trials ? random_input(random, sides) : neighbour(worst.input, random, sides);
    const Dense matrix = input.matrix();
    const Score found = score(matrix, orthogonalizer(matrix), promise, worst.score.share());
    if (found.share() >= worst.score.share()) worst = {input, found};
  }
  return worst;
}

}  // namespace kmuon::test
