// What subspace iteration has found out about the singular values of one matrix.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include <kmuon/functions/deflation/deflation_memory.hpp>
#include <kmuon/functions/deflation/short_schedule.hpp>

namespace kmuon::detail {

class RitzValues {
 public:
  static constexpr double margin = 1.05;  // by which one may fall short

  explicit RitzValues(std::span<const Step> steps)
      : least_bound_(lesser(2e-9 / image(steps, 1e-9), 1.0)) {}

  /// The eigenvalues of R, the largest first, and the norms of their residuals.
  template <class T>
  void set(Index size, const T* values, const T* residuals) {
    size_ = size;
    std::copy_n(values, size, values_.begin());
    std::copy_n(residuals, size, residuals_.begin());
  }

  [[nodiscard]] double sigma(Index i) const { return std::sqrt(greater(values_.at(i), 0.0)); }
  /// Twice the singular value that the steps' slope at 0 would bring to 1.
  [[nodiscard]] double least_bound() const { return least_bound_; }
  /// Whether a pair matters, and its residual is below that share of its eigenvalue.
  [[nodiscard]] bool is_within(double share, Index i) const {
    return sigma(i) > least_bound_ / 2 && residuals_.at(i) < share * values_.at(i);
  }
  /// How many leading pairs are good enough to be treated apart.
  [[nodiscard]] Index settled() const {
    constexpr double largest_residual = 0.02;
    Index k = 0;
    while (k + 1 < size_ && is_within(largest_residual, k)) ++k;
    return k;
  }
  /// An estimate of the largest singular value beside the first k.
  [[nodiscard]] double bound_after(Index k) const {
    return greater(margin * std::sqrt(std::abs(values_.at(k) + residuals_.at(k))), least_bound_);
  }

 private:
  double least_bound_;
  Index size_ = 0;
  std::array<double, largest_block> values_{}, residuals_{};
};

}  // namespace kmuon::detail
