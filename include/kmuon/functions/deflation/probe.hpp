// What guards a deflated run on X as it is: two tests before it, on a CPU, and a probe after it.
//
// A run never looks at X, and only predicts the Gram matrix of its result: H·R·H, with the last
// step's H and R, and the pairs' own part. Rounding errors that line up show as a defect D, which
// is X·Xᵀ less that prediction. For k rows of random signs P, ‖P·D·Pᵀ‖ / k estimates ‖D‖, at the
// price of one thin product with X.
#pragma once

#include <array>

#include <kmuon/functions/deflation/leading_pairs.hpp>

namespace kmuon::detail {

inline constexpr Index sampled_rows = 16;

/// Entries of R that are equal, to a fraction of int16's unit, round alike. Their errors add up to
/// more than one run can bear, and at times to less than the probe can tell from noise.
template <AnyMatrix R>
bool has_few_ties(const R& r) {
  constexpr double steps_per_norm = 8 * 46000, most_tied_pairs = 0.01;
  const auto side = static_cast<double>(r.rows());
  for (Index sample = 0; sample < sampled_rows; ++sample) {
    const Index i = sample * (r.rows() / sampled_rows);
    double squares = 0, ties = 0;
    for (Index j = 0; j < r.cols(); ++j) squares += j == i ? 0 : double{r(i, j)} * r(i, j);
    if (!(squares > 0 && std::isfinite(squares))) continue;
    const double scale = steps_per_norm / std::sqrt(squares);
    std::array<std::uint32_t, 2048> seen{};
    for (Index j = 0; j < r.cols(); ++j) {
      const auto step = j == i ? 0 : static_cast<std::size_t>(std::abs(r(i, j)) * scale);
      if (step != 0) ties += seen[step % seen.size()]++;
    }
    if (2 * ties > most_tied_pairs * side * side) return false;
  }
  return true;
}

/// Where a few columns hold most of X, PyTorch loses little, and one run on a short side could have
/// over a fifth of its error.
template <AnyMatrix X>
bool has_enough_columns(const X& x, const Placement& placement) {
  constexpr Index side_for_any_columns = 768;
  constexpr double least_columns = 20;
  if (x.rows() >= side_for_any_columns) return true;
  const Index stride = x.rows() / sampled_rows;
  double total = 0, squares = 0;
  for (Index j = 0; j < x.cols(); ++j) {
    float weight = 0;
    for (Index i = 0; i < sampled_rows; ++i) weight += x(i * stride, j) * x(i * stride, j);
    total += weight;
    squares += weight * weight;
  }
  std::array sums{static_cast<float>(total), static_cast<float>(squares)};
  placement.sum(X({sums.data(), 1, 1, 2, 0, 2, 1}));
  return sums.front() * sums.front() / sums.back() >= least_columns;
}

template <AnyEngine Engine>
class Probe {
 public:
  using General = MatrixFor<Engine>;

  Probe(const Engine& engine, const DeflationMemory<Engine>& m)
      : engine_(engine),
        square_(symmetric(engine.scratch(probe_rows, probe_rows))),
        defect_(engine.scratch(probe_rows, probe_rows)),
        p_(engine.scratch(probe_rows, m.v.cols())),
        ph_(engine.scratch(probe_rows, m.v.cols())),
        phr_(engine.scratch(probe_rows, m.v.cols())),
        px_(m.top.row_range(0, probe_rows)) {
    fill(engine_, p_, RandomSign{1U << 31});
  }

  /// Takes in some columns of the result.
  void read(const General& x, Index first, Index count) const {
    engine_.assign(px_.col_range(first, count), p_ * x.col_range(first, count));
  }

  /// Once it has read all. `image(i)` is the result's singular value along a pair.
  template <class Image>
  [[nodiscard]] double defect(const GramMatrices<Engine>& g, const Step& last,
                              const LeadingPairs<Engine>& pairs, const Image& image,
                              const Placement& placement) const {
    engine_.assign(square_, gram(px_));
    placement.sum(square_);

    engine_.assign(ph_, last.coefficients.a * p_ + p_ * g.z);
    engine_.assign(phr_, ph_ * g.r);
    engine_.assign(defect_, square_ - phr_ * transposed(ph_));
    const General along = ph_.col_range(0, pairs.size());
    engine_.assign(pairs.spare(), pairs.diagonal_of(image) * pairs.vectors());
    engine_.assign(along, p_ * transposed(pairs.spare()));
    engine_.assign(defect_, defect_ - gram(along));

    // The Schatten 4-norm, in which one bad direction stands out from the noise in all others.
    engine_.assign(square_, gram(defect_));
    return std::sqrt(pairs.agreed_norm(engine_, square_)) / probe_rows;
  }

 private:
  const Engine& engine_;
  MatrixFor<Engine, Structure::symmetric> square_;
  General defect_, p_, ph_, phr_, px_;
};

}  // namespace kmuon::detail
