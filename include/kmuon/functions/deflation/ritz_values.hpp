// What the host learns of one matrix's singular values, and the way that it picks for the matrix.
#pragma once

#include <array>
#include <cmath>

#include <kmuon/functions/deflation/constants.hpp>
#include <kmuon/functions/deflation/short_schedule.hpp>

namespace kmuon::detail::deflation {

/// One matrix's numbers, which go between the host and an engine's memory.
template <class Real>
struct Notes {
  using ByPair = std::array<Real, largest_block>;

  // R's eigenvalues, the largest first, and their residuals' norms. 16-bit shrinking measures both
  // again in its new R.
  ByPair values, residuals;
  ByPair weights;  // how much of a pair is taken out of R or X; 0 past the last that counts
  ByPair gains;    // what projection multiplies it by in the end
  ByPair images;   // its singular value after projection, or its eigenvalue once shrunken
  Real trace;      // of R
  Real columns, columns_squared;  // Σc and Σc², where c is a column's sum of squares
  Real norm;                      // that of the proof, and then that of the probe
};

enum class Ending : std::uint8_t {
  plain,       // all steps, from R as it is
  projection,  // the pairs are taken out of R, and X stays
  shrinking,   // they are made small in X, which costs a fifth more
  restart,     // all steps, after a check has failed
};

/// Neighbours in a batch that go the same way share their launches.
struct Way {
  Ending ending = Ending::plain;
  double bound = 0;          // β, which is the unit of what is left beside the pairs
  double fitted = bound;     // the short schedule is right up to here
  bool is_refitted = false;  // for a proven bound, after its first step had begun

  [[nodiscard]] bool deflates() const {
    return ending == Ending::projection || ending == Ending::shrinking;
  }
  /// It is empty if it would save no step.
  [[nodiscard]] ShortSchedule schedule(std::span<const Step> whole) const {
    return {whole, fitted, bound,
            ending == Ending::shrinking ? most_shrunken_steps : ShortSchedule::most_steps};
  }

  bool operator==(const Way&) const = default;
};

inline double rung_above(double bound) {
  return std::exp2(std::ceil(rungs_per_octave * std::log2(bound)) / rungs_per_octave);
}

template <class Real>
class RitzValues {
 public:
  RitzValues(std::span<const Step> steps, const Notes<Real>& notes, Index size)
      : steps_(steps),
        notes_(notes),
        size_(size),
        least_bound_(lesser(2e-9 / image(steps, 1e-9), 1.0)) {}

  [[nodiscard]] double sigma(Index i) const {
    return std::sqrt(greater<double>(notes_.values.at(i), 0));
  }
  /// How many leading pairs are good enough to be treated apart.
  [[nodiscard]] Index settled() const {
    Index k = 0;
    while (k + 1 < size_ && is_within(largest_residual, k)) ++k;
    return k;
  }
  /// The same, without the last ones that have much of a residual and save no step.
  [[nodiscard]] Index useful() const {
    Index k = settled();
    const int steps = steps_for(bound_after(k));
    while (k > 0 && !is_within(small_residual, k - 1) && steps_for(bound_after(k - 1)) == steps)
      --k;
    return k;
  }
  /// An estimate of the largest singular value beside the first k, on a rung. NaN stays NaN.
  [[nodiscard]] double bound_after(Index k) const {
    return rung_for(std::sqrt(std::abs(notes_.values.at(k) + notes_.residuals.at(k))));
  }
  /// Whether the next few pairs would save a step, once they had settled.
  [[nodiscard]] bool gains_from_a_sweep() const {
    return steps_for(bound_after(settled())) > steps_for(rung_for(sigma(size_ * 3 / 4)));
  }

 private:
  /// Whether a pair matters, and its residual is below that share of its eigenvalue.
  [[nodiscard]] bool is_within(double share, Index i) const {
    return sigma(i) > least_bound_ / 2 && notes_.residuals.at(i) < share * notes_.values.at(i);
  }
  [[nodiscard]] double rung_for(double sigma) const {
    return rung_above(greater(margin * sigma, least_bound_));
  }
  [[nodiscard]] int steps_for(double bound) const {
    const int steps = ShortSchedule(steps_, bound, bound).size();
    return steps == 0 ? max_steps : steps;
  }

  std::span<const Step> steps_;
  const Notes<Real>& notes_;
  Index size_;
  double least_bound_;  // twice the singular value that the steps' slope at 0 would bring to 1
};

}  // namespace kmuon::detail::deflation
