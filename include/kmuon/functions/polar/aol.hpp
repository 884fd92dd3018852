// AOL scaling: with dᵢ = (Σⱼ|Rᵢⱼ|)^−½, the singular values of diag(d)·X are at most 1.
#pragma once

#include <kmuon/algebra/engine_concept.hpp>

namespace kmuon::detail {

struct AolFactor {
  double lost;  // the most that a row's sum can have lost to underflow
  double eps;

  KOKKOS_FUNCTION double operator()(double sum) const {
    return 1 / greater(std::sqrt(sum + lost), eps);
  }
};

/// The factors are multiplied first, so that a symmetric matrix stays so to the bit.
struct ScaleBothSides {
  template <class Real, class Value>
  KOKKOS_FUNCTION Value operator()(Real row, Real column, const Value& entry) const {
    return row * column * entry;
  }
};

/// Scales X, and R with it, which saves forming R again. `d` is a column to work in. A product's
/// entries below `least` may have become 0.
template <AnyEngine Engine, AnyMatrix Column>
void scale_by_aol(const Engine& engine, const MatrixFor<Engine>& x,
                  const MatrixFor<Engine, Structure::symmetric>& r, const Column& d, double least,
                  double eps) {
  engine.assign(d, row_abs_sums(r));
  engine.assign(d, axes::map(AolFactor{static_cast<double>(r.rows()) * least, eps}, d));
  engine.assign(x, diagonal(d) * x);
  engine.assign(general(r), axes::map(ScaleBothSides{}, d, transposed(d), r));
}

}  // namespace kmuon::detail
