// SOAP: Adam in the eigenbases of the running means of G·Gᵀ and Gᵀ·G.
// N. Vyas et al., "SOAP: Improving and Stabilizing Shampoo using Adam" (2024).
#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>

#include <kmuon/optim/adamw.hpp>

namespace kmuon {
namespace detail {

struct SoapUpdate {
  double decay;
  double rate;

  /// Sums of the squares of larger gradients would overflow, and never recover.
  template <class Real>
  [[nodiscard]] KOKKOS_FUNCTION Real prologue(Real g) const {
    constexpr Real largest = sizeof(Real) == 4 ? 1e14 : 1e140;
    return greater(-largest, lesser(g, largest));
  }

  template <class Real>
  KOKKOS_FUNCTION void epilogue(Real x, Real& weight) const {
    weight = Real(decay) * weight - Real(rate) * x;
  }
};

struct MeanSquare {
  double beta;

  template <class Real>
  KOKKOS_FUNCTION Real operator()(Real mean, Real g) const {
    return Real(beta) * mean + Real(1 - beta) * g * g;
  }
};

/// New bases can turn momentum to where no gradient has been, and Adam would divide it by eps.
struct CoverMomentum {
  template <class Real>
  KOKKOS_FUNCTION Real operator()(Real second_moment, Real momentum) const {
    return greater(second_moment, Real(0.01) * momentum * momentum);
  }
};

/// Adam would lift the rounding of the rotations to a whole step, so it passes over an entry that
/// holds no more than that. A rotation's rounding grows with the norms along its own side, and that
/// of two rotations reaches every entry. The weights say which of those there are.
struct DirectionAboveRounding {
  AdamDirection direction;
  double of_row, of_column, of_top_row;

  /// The last three are sums of the second moment.
  template <class Real>
  KOKKOS_FUNCTION Real operator()(Real first, Real second, Real row, Real column,
                                  Real top_row) const {
    constexpr Real rounding = 32 * (sizeof(Real) == 4 ? FLT_EPSILON : DBL_EPSILON);
    const Real around = Real(of_row) * row + Real(of_column) * column + Real(of_top_row) * top_row;
    return direction(second < rounding * rounding * around ? 0 : first, second);
  }
};

struct One {
  template <class Real>
  KOKKOS_FUNCTION Real operator()(Real) const {
    return 1;
  }
};

/// The sides of a batch's matrices that are rotated. A basis has an eigenvector in each row.
template <class Engine, class General>
class Eigenbases {
 public:
  /// Each side has two states, after Adam's two.
  Eigenbases(const Engine& engine, const RuleMatrices<General>& m, bool left, bool right)
      : engine_(engine), scratch_(m.scratch[0]), vectors_(m.scratch[1]) {
    if (left) sides_.push_back({m.state[2], m.state[3], false});
    if (right) sides_.push_back({m.state[m.state.size() - 2], m.state.back(), true});
    if (left && right && m.outputs > m.inputs) std::swap(sides_[0], sides_[1]);
  }

  void accumulate(const General& g, double beta) const {
    for (const Side& side : sides_) {
      const auto mean = symmetric(side.gram);
      engine_.assign(mean, beta * mean + (1 - beta) * gram(side.of(g)));
    }
  }

  /// One for each matrix, which is 0 until it has had a gradient. This waits for a GPU.
  [[nodiscard]] std::vector<double> traces() const {
    if (sides_.empty()) return {};
    return engine_.values(trace(symmetric(sides_.front().gram)));
  }

  /// Those of one matrix of the batch.
  Eigenbases operator[](Index matrix) const {
    Eigenbases one = *this;
    for (Side& side : one.sides_) side = {side.gram[matrix], side.basis[matrix], side.is_right};
    one.scratch_ = scratch_[matrix];
    one.vectors_ = vectors_[matrix];
    return one;
  }

  /// After the first gradient. That takes the short side's eigenvectors to the long side's, whose
  /// other eigenvalues are 0.
  void start(const General& g) const {
    if (sides_.empty()) return;
    const Side &first = sides_.front(), &last = sides_.back();
    if (first.of(g).cols() == 1)
      return engine_.assign(first.basis, orthonormal_rows(transposed(first.of(g))));
    engine_.assign(Eigenpairs(square_for(first).col_range(0, 1), first.basis),
                   eigenpairs(symmetric(first.gram)));
    if (sides_.size() == 1) return;
    const General images = last.basis.row_range(0, first.basis.rows());
    engine_.assign(images, first.basis * first.of(g));
    engine_.assign(last.basis, orthonormal_rows(images));
  }

  /// One sweep of subspace iteration. It needs the vectors in the order of their eigenvalues, or
  /// one with little weight would take the place of another. Their second moments go with them.
  void refresh(const General& second_moment, const General& spare) const {
    for (const Side& side : sides_) {
      const General images = square_for(side), rows = vectors_.col_range(0, side.basis.rows());
      const General ones = transposed(rows.row_range(0, 1));
      const General eigenvalues = transposed(rows.row_range(1, 1));
      engine_.assign(images, side.basis * symmetric(side.gram));
      engine_.assign(side.basis, axes::map(Times{}, side.basis, images));
      engine_.assign(ones, axes::map(One{}, images.col_range(0, 1)));
      engine_.assign(eigenvalues, side.basis * ones);
      engine_.assign(side.basis, sorted_rows(images, eigenvalues));
      engine_.assign(side.basis, orthonormal_rows(side.basis));
      engine_.assign(spare, second_moment);
      engine_.assign(side.of(second_moment), sorted_rows(side.of(spare), eigenvalues));
    }
  }

  // In both, the two handles trade places once for each side.
  void rotate(General& a, General& spare) const { apply(a, spare, false); }
  void rotate_back(General& a, General& spare) const { apply(a, spare, true); }

 private:
  struct Side {
    General gram, basis;
    bool is_right;

    /// With this side as its rows.
    [[nodiscard]] General of(const General& a) const { return is_right ? transposed(a) : a; }
  };

  [[nodiscard]] General square_for(const Side& side) const {
    return scratch_.row_range(0, side.basis.rows()).col_range(0, side.basis.rows());
  }

  void apply(General& a, General& spare, bool back) const {
    for (const Side& side : sides_) {
      engine_.assign(side.of(spare), (back ? transposed(side.basis) : side.basis) * side.of(a));
      std::swap(a, spare);
    }
  }

  const Engine& engine_;
  General scratch_, vectors_;
  std::vector<Side> sides_;  // the short one first
};

}  // namespace detail

/// The names and the defaults are those of the authors' code.
struct Soap {
  static constexpr const char* name = "soap";
  static constexpr bool waits_for_gradient = true;  ///< the first step would be wasted on zeros

  double lr = 3e-3;
  double weight_decay = 0.01;
  double beta1 = 0.95;
  double beta2 = 0.95;
  double eps = 1e-8;
  std::optional<double> shampoo_beta{};  ///< of the Gram matrices' means; by default beta2
  int precondition_frequency = 10;       ///< steps between two refreshes of the bases
  Index max_precond_dim = 10000;         ///< a longer side is not rotated

  bool operator==(const Soap&) const = default;

  static void fields(auto& self, const auto& visit) {
    visit("lr", self.lr);
    visit("weight_decay", self.weight_decay);
    visit("beta1", self.beta1);
    visit("beta2", self.beta2);
    visit("eps", self.eps);
    visit("shampoo_beta", self.shampoo_beta);
    visit("precondition_frequency", self.precondition_frequency);
    visit("max_precond_dim", self.max_precond_dim);
  }

  void validate() const {
    using namespace detail;
    require_non_negative("SOAP's lr", rounded_up_to_zero(lr));
    require_non_negative("SOAP's weight decay", rounded_up_to_zero(weight_decay));
    require_non_negative("SOAP's eps", eps);
    require_beta("SOAP's beta1", beta1);
    require_beta("SOAP's beta2", beta2);
    require_beta("shampoo_beta", shampoo_beta.value_or(0));
    require(precondition_frequency >= 1, "precondition_frequency is ", precondition_frequency,
            "; expected at least 1");
  }

  /// Both moments lie in the rotated space, and so with the whole matrix.
  [[nodiscard]] static std::vector<std::string> state() { return {}; }

  [[nodiscard]] MatrixWork work(Index outputs, Index inputs) const {
    MatrixWork work{
        .state = {{"momentum", {outputs, inputs}}, {"second_moment", {outputs, inputs}}}};
    const double elements = static_cast<double>(outputs) * static_cast<double>(inputs);
    double flops = 100 * elements;  // as long as the passes take
    Index longest = 0;
    for (const bool left : {true, false}) {
      const Index side = left ? outputs : inputs;
      if (!rotates(side)) continue;
      work.state.push_back({left ? "left_gram" : "right_gram", {side, side}});
      work.state.push_back({left ? "left_basis" : "right_basis", {side, side}});
      const auto n = static_cast<double>(side);
      flops += 5 * n * elements + (4 * n * elements + 5 * n * n * n) / precondition_frequency;
      longest = std::max(longest, side);
    }
    work.scratch = {{longest, longest}, {2, longest}, {outputs, 1}, {1, inputs}, {1, outputs}};
    work.flops = flops;
    return work;
  }

  [[nodiscard]] auto function(const auto& engine, const auto& m) const {
    const detail::Eigenbases bases(engine, m, rotates(m.outputs), rotates(m.inputs));
    const Index step = m.clock - 1;
    auto x = m.x, spare = m.y, momentum = m.state[0];
    const auto second_moment = m.state[1];

    const std::vector<double> traces = step == 0 ? std::vector<double>() : bases.traces();
    bases.accumulate(x, shampoo_beta.value_or(beta2));
    if (step == 0) {  // in its own bases a gradient is diagonal, which tells Adam little
      bases.start(x);
      return x;
    }
    if (std::ranges::count(traces, 0) > 0) start_late(engine, m, bases, traces);
    bases.rotate(x, spare);
    engine.assign(momentum, beta1 * momentum + (1 - beta1) * x);
    engine.assign(second_moment, axes::map(detail::MeanSquare{beta2}, second_moment, x));
    find_direction(engine, m, x);
    bases.rotate_back(x, spare);
    if (step % precondition_frequency == 0) {
      bases.rotate_back(momentum, spare);
      bases.refresh(second_moment, spare);
      bases.rotate(momentum, spare);
      engine.assign(second_moment, axes::map(detail::CoverMomentum{}, second_moment, momentum));
    }
    return x;
  }

  [[nodiscard]] detail::SoapUpdate update(const RuleStep& step) const {
    if (step.clock == 1) return {1, 0};
    const double rate = detail::rounded_up_to_zero(lr);
    return {1 - rate * detail::rounded_up_to_zero(weight_decay),
            rate / detail::adam_bias(beta1, step.clock - 1)};
  }

 private:
  /// A parameter's matrices share its clock, and some may get their first gradient after others.
  static void start_late(const auto& engine, const auto& m, const auto& bases,
                         const std::vector<double>& before) {
    const std::vector<double> after = bases.traces();
    // The means also come to 0 after gradients of zero, if they decay at once.
    const std::vector<double> moments = engine.values(frobenius_norm(m.state[1]));
    for (Index i = 0; i < m.x.batch(); ++i) {
      if (before[i] != 0 || after[i] == 0 || moments[i] != 0) continue;
      bases[i].start(m.x[i]);
      engine.assign(m.x[i], 0 * m.x[i]);
    }
  }

  void find_direction(const auto& engine, const auto& m, const auto& x) const {
    const auto momentum = m.state[0], second_moment = m.state[1];
    const auto rows = m.scratch[2], columns = m.scratch[3], ones = m.scratch[4];
    engine.assign(rows, row_abs_sums(second_moment));
    engine.assign(ones, axes::map(detail::One{}, transposed(rows)));
    engine.assign(columns, ones * second_moment);
    const double left = rotates(m.outputs), right = rotates(m.inputs);
    const detail::DirectionAboveRounding direction{
        {beta2, eps, m.clock - 1}, right, left, left * right / (m.outputs * m.inputs)};
    engine.assign(
        x, axes::map(direction, momentum, second_moment, rows, columns, rows.row_range(0, 1)));
  }

  [[nodiscard]] bool rotates(Index side) const { return side > 1 && side <= max_precond_dim; }
};

}  // namespace kmuon
