// The leading eigenpairs of a batch of Gram matrices, by a fixed number of sweeps that never ask
// the host. Products with R and X are in those matrices' type, and all others in fp32 or fp64.
#pragma once

#include <kmuon/functions/deflation/leading_pairs.hpp>
#include <kmuon/kernels/portable/small_factorizations.hpp>

namespace kmuon::detail {

template <AnyEngine Engine>
class BatchPairs {
 public:
  using Exact = decltype(std::declval<Engine>().in_full_precision());
  using Real = typename Exact::value_type;
  using Full = MatrixFor<Exact>;
  using Narrow = MatrixFor<Engine>;

  /// For matrices of s × l.
  BatchPairs(const Engine& engine, Index s, Index l)
      : block(lesser(s / 8 * 8, Index{largest_small_side})),
        engine_(engine),
        exact_(engine.in_full_precision()),
        v_(exact_.scratch(block, s)),
        w_(exact_.scratch(block, s)),
        spare_(exact_.scratch(block, s)),
        square_(exact_.scratch(block, block)),
        combination_(exact_.scratch(block, block)),
        narrow_v_(narrow_like(v_)),
        narrow_w_(narrow_like(w_)),
        top_(engine.scratch(block, l)) {}

  Index block;  // so many vectors iterate

  /// `values` and `residuals` are columns. All ranks get the first one's vectors.
  void find(const MatrixFor<Engine, Structure::symmetric>& r, const Full& values,
            const Full& residuals, Collectives* ranks) const {
    constexpr int sweeps = 4;
    constexpr double lift = 1024;  // keeps V·R above fp16's subnormal numbers
    const auto multiply = [&](double factor, const MatrixFor<Engine>& rows) {
      engine_.assign(narrow_w_, factor * rows * r);
      convert(narrow_w_, w_);
    };

    fill(engine_, narrow_v_[0], RandomSign{0});
    multiply(lift / std::sqrt(r.rows()), narrow_v_[0]);
    for (int i = 0; i < sweeps; ++i) {
      // A shift above fp32's rounding keeps every row. But it leaves weak rows leaning on strong
      // ones, which would tilt the Ritz vectors. So a last pass has none, and drops such rows.
      constexpr float shift = 3e-5F, least_kept = 0.01F;
      orthonormalize(i + 1 < sweeps ? v_ : spare_, w_, shift, shift / 4);
      if (i + 1 == sweeps) orthonormalize(v_, spare_, 0, least_kept);
      convert(v_, narrow_v_);
      multiply(lift, narrow_v_);
    }

    // In the lower triangle, each entry has the rounding of the smaller of its two rows of W.
    exact_.assign(square_, w_ * transposed(v_) / lift);
    engine_.for_each(v_.batch(), Jacobi<Real>{operand_in(square_).as_const(),
                                              operand_in(combination_), operand_in(values)});
    exact_.assign(spare_, combination_ * w_ / lift);
    exact_.assign(w_, combination_ * v_);  // from here on, W holds the Ritz vectors
    exact_.assign(residuals, row_norms(spare_ - diagonal(values) * w_));
    if (ranks != nullptr) ranks->broadcast(operand_in(w_).tensor());
  }

  /// Forms V·X, which `shrink` needs.
  void project(const MatrixFor<Engine>& x) const {
    convert(w_, narrow_w_);
    engine_.assign(top_, narrow_w_ * x);
  }

  /// Forms diag(shares)·V, which `shrink` needs.
  void weigh(const Full& shares) const {
    exact_.assign(v_, diagonal(shares) * w_);
    convert(v_, narrow_v_);
  }

  /// X ← scale·X − Vᵀ·diag(shares)·V·X, for the batch's matrices from `first` on.
  void shrink(const MatrixFor<Engine>& x, Index first, double scale) const {
    engine_.assign(x, scale * x - transposed(narrow_v_.batch_range(first, x.batch())) *
                                      top_.batch_range(first, x.batch()));
  }

  /// Once all have shrunk: how far the pairs' eigenvalues in the new R are from the planned
  /// ones, and the norms of their residuals.
  void measure(const MatrixFor<Engine, Structure::symmetric>& r, const Full& planned,
               const Full& misses, const Full& residuals) const {
    engine_.assign(narrow_v_, narrow_w_ * r);
    convert(narrow_v_, v_);
    exact_.assign(misses, row_norms(v_));
    exact_.assign(misses, misses - planned);
    exact_.assign(residuals, row_norms(v_ - diagonal(planned) * w_));
  }

 private:
  void orthonormalize(const Full& to, const Full& from, float shift, float least_pivot) const {
    const Full gram = square_, triangle = combination_;
    exact_.assign(gram, from * transposed(from));
    engine_.for_each(v_.batch(), InvertCholesky<Real>{operand_in(gram).as_const(),
                                                      operand_in(triangle), shift, least_pivot});
    exact_.assign(to, triangle * from);
  }

  /// In the type of X, which may be that matrix itself.
  [[nodiscard]] Narrow narrow_like(const Full& full) const {
    if constexpr (std::is_same_v<Narrow, Full>) {
      return full;
    } else {
      return engine_.scratch(full.rows(), full.cols());
    }
  }
  template <AnyMatrix From, AnyMatrix To>
  void convert(const From& from, const To& to) const {
    if constexpr (!std::is_same_v<From, To>) exact_.assign(to, axes::map(Unchanged{}, from));
  }

  const Engine& engine_;
  Exact exact_;
  Full v_, w_, spare_, square_, combination_;
  Narrow narrow_v_, narrow_w_, top_;
};

}  // namespace kmuon::detail
