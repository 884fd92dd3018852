// Inverse roots by the coupled Newton–Schulz iteration. From X = I and M = A/‖A‖, a step is
//
//     T = aI − bM,   X ← X·T,   M ← Tᵖ·M
//
// which keeps M = Xᵖ·A/‖A‖, and takes M to I. N. J. Higham, "Functions of Matrices" (2008), ch. 7.
#pragma once

#include <cmath>
#include <limits>
#include <optional>
#include <vector>

#include <kmuon/functions/function.hpp>

namespace kmuon {

/// The options of inverse_root.
struct InverseRoot {
  double tolerance = 1e-6;  ///< positive; on the residual ‖Xᵖ·A − I‖ / √n
  double ridge = 0;         ///< the root is that of A + ridge·I
  /// These two count where no engine is given. `fast` is fp64 for doubles, and for a tolerance
  /// below 1e-5. Otherwise it is fp32, and then fp64 for the whole stack if a matrix fails.
  Precision precision = Precision::fast;
  EngineKind engine = EngineKind::automatic;

  static void fields(auto& self, const auto& visit) {
    visit("tolerance", self.tolerance);
    visit("ridge", self.ridge);
    visit("precision", self.precision);
    visit("engine", self.engine);
  }

  /// For each matrix, if you pass the scratch yourself.
  static Extents scratch(Index side) { return {3 * side + 2, side}; }
};

/// How the iteration ended on one matrix.
enum class RootStatus : std::uint8_t {
  converged,      ///< as measured against A itself, before X is rounded to the output's type
  not_finite,     ///< the matrix, or its root in the output's type
  not_symmetric,  ///< by over 1e-4 of its norm; less is dropped
  not_positive_definite,  ///< or as good as singular in this precision; a ridge may help
  not_converged,          ///< rounding leaves about ε times the condition number
};

constexpr detail::Spellings<5> spellings(RootStatus) {
  return {"status",
          {"converged", "not finite", "not symmetric", "not positive definite", "not converged"}};
}

/// One for each matrix.
struct RootReport {
  RootStatus status = RootStatus::converged;
  int steps = 0;
  double residual = 0;  ///< NaN if the iteration did not end
  Precision precision = Precision::fp64;

  [[nodiscard]] bool converged() const { return status == RootStatus::converged; }
};

namespace detail {

void validate(const InverseRoot& options, int p);

/// The coefficients of each step. The first ones lift eigenvalues from 1e-4 on as fast as can be.
/// The others are Newton's own.
class RootSchedule {
 public:
  /// An eigenvalue of M below `least` may as well be 0.
  RootSchedule(int p, double least) : p_(p), least_(least) {}

  [[nodiscard]] bool is_newton() const { return lower_ > 0.9; }
  /// How far from 1 the steps so far may have left an eigenvalue that counts.
  [[nodiscard]] double defect() const { return 1 - least_; }
  /// a and b
  std::pair<double, double> next();

 private:
  double p_, least_, lower_ = 1e-4;
};

/// X times the inverse root of a number.
struct TimesInverseRoot {
  int p;

  template <class Real>
  KOKKOS_FUNCTION Real operator()(Real x, Real number) const {
    const Real root = std::sqrt(number);
    return x / (p == 1 ? number : p == 2 ? root : std::sqrt(root));
  }
};

template <class Engine>
class RootIteration {
 public:
  using T = typename Engine::value_type;
  using General = MatrixFor<Engine>;
  using Symmetric = MatrixFor<Engine, Structure::symmetric>;
  using Input = MatrixFor<Engine, Structure::general, const T>;

  RootIteration(Engine& engine, const Input& a, const General& result, int p,
                const InverseRoot& options, const General& scratch)
      : engine_(engine),
        a_(a),
        result_(result),
        p_(p),
        options_(options),
        side_(a.rows()),
        x_(symmetric(result)),
        m_(symmetric(scratch.row_range(0, side_))),
        t_(symmetric(scratch.row_range(side_, side_))),
        u_(symmetric(scratch.row_range(2 * side_, side_))),
        column_(transposed(scratch.row_range(3 * side_, 1))),
        norm_(scratch.row_range(3 * side_ + 1, 1).col_range(0, 1)),
        outcomes_(a.batch()) {}

  /// No entry of a root may be larger than `largest`.
  std::vector<RootReport> run(double largest = std::numeric_limits<T>::max()) {
    start();
    const int steps = iterate();
    const std::vector<double> residuals = true_residuals();
    engine_.assign(result_, axes::map(TimesInverseRoot{p_}, general(x_), norm_));
    engine_.assign(column_, row_norms(result_));
    const std::vector<double> bounds = engine_.values(infinity_norm(column_));
    std::vector<RootReport> reports;
    for (Index i = 0; i < a_.batch(); ++i) {
      if (!outcomes_[i] && !(bounds[i] <= largest)) outcomes_[i] = RootStatus::not_finite;
      const double residual = outcomes_[i] ? NAN : residuals[i] / std::sqrt(side_);
      const RootStatus status =
          residual <= options_.tolerance ? RootStatus::converged : RootStatus::not_converged;
      reports.push_back({outcomes_[i].value_or(status), steps, residual,
                         std::is_same_v<T, float> ? Precision::fp32 : Precision::fp64});
      if (!reports.back().converged()) engine_.assign(result_[i], NAN * result_[i]);
    }
    return reports;
  }

 private:
  static constexpr double rounding = std::numeric_limits<T>::epsilon();

  /// By rows, which all threads can share.
  std::vector<double> norms_of(const auto& matrices) {
    engine_.assign(column_, row_norms(matrices));
    return engine_.values(frobenius_norm(column_));
  }

  void load() {
    engine_.assign(m_, symmetric(a_ / 2 + transposed(a_) / 2) + options_.ridge * identity());
  }
  void normalize() {
    engine_.assign(general(m_), axes::map(TimesInverseRoot{1}, general(m_), norm_));
  }

  void start() {
    constexpr double largest_asymmetry = 1e-4;  // which no rounding explains
    engine_.assign(general(u_), a_ / 2 - transposed(a_) / 2);
    const std::vector<double> asymmetries = norms_of(u_);
    load();
    const std::vector<double> norms = norms_of(m_);
    engine_.assign(norm_, frobenius_norm(column_));
    normalize();
    for (Index i = 0; i < a_.batch(); ++i) {
      if (!std::isfinite(norms[i] + asymmetries[i])) {
        outcomes_[i] = RootStatus::not_finite;
      } else if (asymmetries[i] > largest_asymmetry * norms[i]) {
        outcomes_[i] = RootStatus::not_symmetric;
      }
    }
  }

  /// Returns the number of steps.
  int iterate() {
    RootSchedule schedule(p_, 4 * rounding);
    for (int steps = 1;; ++steps) {
      const bool is_last = schedule.is_newton() && is_decided(schedule);
      const auto [a, b] = schedule.next();
      engine_.assign(t_, a * identity() - b * m_);
      if (steps == 1) {
        engine_.assign(x_, t_);
      } else {
        replace(x_, commuting(x_, t_));
      }
      if (is_last) return steps;
      for (int power = 1; power < p_; power *= 2) replace(t_, square(t_));
      replace(m_, commuting(t_, m_));
    }
  }

  void replace(Symmetric& matrix, const auto& product) {
    engine_.assign(u_, product);
    std::swap(matrix, u_);
  }

  /// Whether one more step is all that any matrix needs. Such a step squares ‖M − I‖.
  bool is_decided(const RootSchedule& schedule) {
    const double near = std::sqrt(std::clamp(options_.tolerance, rounding, 0.01) / 2);
    const double widest = std::sqrt(side_);  // for eigenvalues between 0 and 1
    const bool is_overdue = schedule.defect() * widest < near;
    engine_.assign(u_, m_ - identity());
    const std::vector<double> distances = norms_of(u_);
    bool decided = true;
    for (Index i = 0; i < a_.batch(); ++i) {
      if (outcomes_[i] || distances[i] <= near) continue;
      if (distances[i] < 2 * widest && !is_overdue) {
        decided = false;
      } else {
        outcomes_[i] = RootStatus::not_positive_definite;
      }
    }
    return decided;
  }

  /// Rounding lets M drift away from Xᵖ·A, so the result is held against A itself.
  std::vector<double> true_residuals() {
    load();
    normalize();
    if (p_ == 1) {
      engine_.assign(general(u_), x_ * m_ - identity());
      return norms_of(general(u_));
    }
    if (p_ == 4) engine_.assign(t_, square(x_));
    const Symmetric& root = p_ == 4 ? t_ : x_;
    engine_.assign(general(u_), root * m_);
    engine_.assign(m_, symmetric(general(u_) * root) - identity());
    return norms_of(m_);
  }

  Engine& engine_;
  Input a_;
  General result_;
  int p_;
  InverseRoot options_;
  Index side_;
  Symmetric x_, m_, t_, u_;
  General column_, norm_;
  std::vector<std::optional<RootStatus>> outcomes_;  // of the matrices that have failed
};

}  // namespace detail

/// The same on matrices of the algebra, in the engine's precision, which is fp32 or fp64.
template <AnyEngine Engine, AnyMatrix A, AnyMatrix Result, AnyMatrix Scratch>
[[nodiscard]] std::vector<RootReport> inverse_root(Engine& engine, const A& a, const Result& result,
                                                   int p, const InverseRoot& options,
                                                   const Scratch& scratch) {
  using detail::operand_in;
  static_assert(std::is_floating_point_v<typename Engine::value_type>,
                "kmuon: an inverse root takes floats or doubles.");
  detail::validate(options, p);
  const Index side = a.rows(), batch = a.batch();
  const auto [rows, cols] = InverseRoot::scratch(side);
  detail::require_extents("the matrix", operand_in(a), batch, side, side);
  detail::require_extents("the result", operand_in(result), batch, side, side);
  detail::require_extents("the scratch", operand_in(scratch), batch, rows, cols);
  detail::require(result.batch() == batch && scratch.batch() == batch,
                  "the result and the scratch must be batches of ", batch, ", as the matrix is");
  const std::array all{operand_in(a).tensor(), operand_in(result).tensor(),
                       operand_in(scratch).tensor()};
  detail::require(
      !overlaps(all[0], all[1]) && !overlaps(all[0], all[2]) && !overlaps(all[1], all[2]),
      "the matrix, the result and the scratch must not overlap");
  if (side * batch == 0) return std::vector<RootReport>(batch);
  return detail::RootIteration<Engine>(engine, general(a), general(result), p, options,
                                       general(scratch))
      .run();
}

/// The same, with scratch from the engine's.
template <AnyEngine Engine, AnyMatrix A, AnyMatrix Result>
[[nodiscard]] std::vector<RootReport> inverse_root(const Engine& engine, const A& a,
                                                   const Result& result, int p,
                                                   const InverseRoot& options = {}) {
  const detail::Arena::Scope scope(*engine.arena);
  const auto [rows, cols] = InverseRoot::scratch(a.rows());
  return inverse_root(engine, a, result, p, options,
                      engine.for_batch(a.batch()).scratch(rows, cols));
}

}  // namespace kmuon
