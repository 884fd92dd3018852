// The leading eigenpairs of a batch of Gram matrices, by a fixed number of sweeps that never ask
// the host. Products with R and X are in those matrices' type, and all others in fp32 or fp64.
#pragma once

#include <kmuon/ns/small_factorizations.hpp>
#include <kmuon/ns/workspace.hpp>

namespace kmuon::detail {

template <AnyEngine Engine>
class BatchPairs {
 public:
  using Exact = decltype(in_full_precision(std::declval<Engine>()));
  using Real = typename Exact::value_type;
  using Full = MatrixFor<Exact>;

  BatchPairs(const Engine& engine, const ThinWorkspace& thin, Index count)
      : engine_(engine), exact_(in_full_precision(engine)), t_(thin), count_(count) {}

  /// `values` and `residuals` are columns. All ranks get the first one's vectors.
  void find(const MatrixFor<Engine, Structure::symmetric>& r, const Full& values,
            const Full& residuals, Collectives* ranks) const {
    constexpr int sweeps = 4;
    constexpr double lift = 1024;  // keeps V·R above fp16's subnormal numbers
    const auto multiply = [&](double factor, const MatrixFor<Engine>& rows) {
      engine_.assign(narrow(t_.narrow_w), factor * rows * r);
      convert(t_.narrow_w, t_.w);
    };
    const Full v = full(t_.v), w = full(t_.w), spare = full(t_.spare);
    const Full square = full(t_.square), combination = full(t_.combination);

    fill(engine_, narrow(t_.narrow_v)[0], RandomSign{0});
    multiply(lift / std::sqrt(r.rows()), narrow(t_.narrow_v)[0]);
    for (int i = 0; i < sweeps; ++i) {
      // A shift above fp32's rounding keeps every row. But it leaves weak rows leaning on strong
      // ones, which would tilt the Ritz vectors. So a last pass has none, and drops such rows.
      constexpr float shift = 3e-5F, least_kept = 0.01F;
      orthonormalize(i + 1 < sweeps ? v : spare, w, shift, shift / 4);
      if (i + 1 == sweeps) orthonormalize(v, spare, 0, least_kept);
      convert(t_.v, t_.narrow_v);
      multiply(lift, narrow(t_.narrow_v));
    }

    // In the lower triangle, each entry has the rounding of the smaller of its two rows of W.
    exact_.assign(square, w * transposed(v) / lift);
    engine_.executor.for_each(count_, Jacobi<Real>{operand_in(square).as_const(),
                                                   operand_in(combination), operand_in(values)});
    exact_.assign(spare, combination * w / lift);
    exact_.assign(w, combination * v);  // from here on, W holds the Ritz vectors
    exact_.assign(residuals, row_norms(spare - diagonal(values) * w));
    if (ranks != nullptr) ranks->broadcast(operand_in(w).tensor());
  }

  /// Forms V·X, which `shrink` needs.
  void project(const MatrixFor<Engine>& x) const {
    convert(t_.w, t_.narrow_w);
    engine_.assign(narrow(t_.top), narrow(t_.narrow_w) * x);
  }

  /// Forms diag(shares)·V, which `shrink` needs.
  void weigh(const Full& shares) const {
    exact_.assign(full(t_.v), diagonal(shares) * full(t_.w));
    convert(t_.v, t_.narrow_v);
  }

  /// X ← scale·X − Vᵀ·diag(shares)·V·X, for the batch's matrices from `first` on.
  void shrink(const MatrixFor<Engine>& x, Index first, double scale) const {
    using Narrow = MatrixFor<Engine>;
    engine_.assign(x, scale * x - transposed(t_.narrow_v.as<Narrow>(first, x.batch())) *
                                      t_.top.as<Narrow>(first, x.batch()));
  }

  /// Once all have shrunk: how far the pairs' eigenvalues in the new R are from the planned
  /// ones, and the norms of their residuals.
  void measure(const MatrixFor<Engine, Structure::symmetric>& r, const Full& planned,
               const Full& misses, const Full& residuals) const {
    engine_.assign(narrow(t_.narrow_v), narrow(t_.narrow_w) * r);
    convert(t_.narrow_v, t_.v);
    exact_.assign(misses, row_norms(full(t_.v)));
    exact_.assign(misses, misses - planned);
    exact_.assign(residuals, row_norms(full(t_.v) - diagonal(planned) * full(t_.w)));
  }

 private:
  void orthonormalize(const Full& to, const Full& from, float shift, float least_pivot) const {
    const Full gram = full(t_.square), triangle = full(t_.combination);
    exact_.assign(gram, from * transposed(from));
    engine_.executor.for_each(
        count_, InvertCholesky<Real>{operand_in(gram).as_const(), operand_in(triangle), shift,
                                     least_pivot});
    exact_.assign(to, triangle * from);
  }

  [[nodiscard]] Full full(const Slab& slab) const { return slab.as<Full>(0, count_); }
  [[nodiscard]] MatrixFor<Engine> narrow(const Slab& slab) const {
    return slab.as<MatrixFor<Engine>>(0, count_);
  }
  void convert(const Slab& from, const Slab& to) const {
    if (from.data != to.data)
      copy_matrices(engine_.executor, count_, {from.rows, from.columns}, from, to);
  }

  const Engine& engine_;
  Exact exact_;
  const ThinWorkspace& t_;
  Index count_;
};

}  // namespace kmuon::detail
