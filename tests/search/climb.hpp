// A search for the input on which Newton–Schulz comes closest to breaking the accuracy promise.
#pragma once

#include "structured.hpp"
#include "support/reference.hpp"

namespace kmuon::test {

/// What a result is held to.
struct Promise {
  Polynomials steps = jordan();
  bool is_fp16 = false;  ///< in which a weak row may underflow
};

/// One result, beside what the promise allows.
struct Score {
  double error = 0;
  double allowed_error = 0.05;  // or PyTorch's, where that is more and the error is near it
  double overshoot = 0;         // of the largest singular value; 0.05 is allowed
  /// The worst error of a row or a column, over the most that the steps can make of it. 0.05 is
  /// allowed, and so a row of zeros must stay one.
  double row_error = 0;

  /// Above 1, the promise is broken.
  [[nodiscard]] double share() const;
};

/// It saves its costlier measurements for a result whose share may be above `to_beat`.
Score score(const Dense& input, const Dense& result, const Promise& promise = {},
            double to_beat = 0);

using Orthogonalizer = std::function<Dense(const Dense&)>;

struct Finding {
  Structured input;
  Score score;
};

std::ostream& operator<<(std::ostream& out, const Finding& finding);

/// Tries `trials` inputs: a quarter of them at random, and then neighbours of the worst so far.
Finding climb(const Orthogonalizer& orthogonalizer, Sides sides, unsigned seed, int trials,
              const Promise& promise = {});

}  // namespace kmuon::test
