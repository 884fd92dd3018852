// SOAP: Adam in the eigenbases of the running means of G·Gᵀ and Gᵀ·G.
// N. Vyas et al., "SOAP: Improving and Stabilizing Shampoo using Adam" (2024).
#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>

#include <kmuon/optim/rules/adamw.hpp>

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

/// The sides of a batch's matrices that are rotated. A basis has an eigenvector in each row.
template <class Engine, class General>
class Eigenbases {
 public:
  /// Each side has two states, after Adam's two.
  Eigenbases(const Engine& engine, const RuleMatrices<General>& m, bool left, bool right)
      : engine_(engine) {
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
    one.engine_ = engine_.for_batch(1);
    return one;
  }

  /// After the first gradient. That takes the short side's eigenvectors to the long side's, whose
  /// other eigenvalues are 0. Above a short side of 96, a GPU takes two launches for each row.
  void start(const General& g) const {
    if (sides_.empty()) return;
    const Side &first = sides_.front(), &last = sides_.back();
    if (first.of(g).cols() == 1)
      return engine_.assign(first.basis, orthonormal_rows(transposed(first.of(g))));
    const Arena::Scope scope(*engine_.arena);
    engine_.assign(Eigenpairs(engine_.scratch(first.basis.rows(), 1), first.basis),
                   eigenpairs(symmetric(first.gram)));
    if (sides_.size() == 1) return;
    const General images = last.basis.row_range(0, first.basis.rows());
    engine_.assign(images, first.basis * first.of(g));
    engine_.assign(last.basis, orthonormal_rows(images));
  }

  /// One sweep of subspace iteration. It needs the vectors in the order of their eigenvalues, or
  /// one with little weight would take the place of another. Their second moments go with them.
  void refresh(const General& second_moment, const General& spare) const {
    using axes::sum, axes::tensor;
    for (const Side& side : sides_) {
      const Arena::Scope scope(*engine_.arena);
      const Index n = side.basis.rows();
      const General images = engine_.scratch(n, n), eigenvalues = engine_.scratch(n, 1);
      engine_.assign(images, side.basis * symmetric(side.gram));
      engine_.assign(tensor<"bi">(eigenvalues),
                     sum<"j">(tensor<"bij">(side.basis) * tensor<"bij">(images)));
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

  void apply(General& a, General& spare, bool back) const {
    for (const Side& side : sides_) {
      engine_.assign(side.of(spare), (back ? transposed(side.basis) : side.basis) * side.of(a));
      std::swap(a, spare);
    }
  }

  Engine engine_;
  std::vector<Side> sides_;  // the short one first
};

}  // namespace detail

/// The names and the defaults are those of the authors' code. Each beta is in [0, 1).
struct Soap {
  static constexpr const char* name = "soap";

  double lr = 3e-3;
  double weight_decay = 0.01;
  double beta1 = 0.95;
  double beta2 = 0.95;
  double eps = 1e-8;
  std::optional<double> shampoo_beta{};  ///< of the Gram matrices' means; by default beta2
  int precondition_frequency = 10;       ///< steps between two refreshes of the bases
  Index max_precond_dim = 10000;         ///< a longer side is not rotated, and has no basis

  // The rest is for kmuon itself.

  static constexpr bool waits_for_gradient = true;  // the first step would be wasted on zeros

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
    for (const bool left : {true, false}) {
      const Index side = left ? outputs : inputs;
      if (!rotates(side)) continue;
      work.state.push_back({left ? "left_gram" : "right_gram", {side, side}});
      work.state.push_back({left ? "left_basis" : "right_basis", {side, side}});
      const auto n = static_cast<double>(side);
      flops += 5 * n * elements + (4 * n * elements + 5 * n * n * n) / precondition_frequency;
    }
    work.rehearse_at = {1, 1 + precondition_frequency};  // the start, and a refresh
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
    take_adam_step(engine, m, x);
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

  /// Adam on the rotated gradient, which its direction replaces.
  void take_adam_step(const auto& engine, const auto& m, const auto& x) const {
    using namespace axes;
    const auto row_sums = engine.scratch(m.outputs, 1);
    const auto G = tensor<"bij">(x), M = tensor<"bij">(m.state[0]), V = tensor<"bij">(m.state[1]);
    const auto rows = tensor<"bi">(row_sums);
    const auto columns = tensor<"bj">(engine.scratch(m.inputs, 1));
    const double left = rotates(m.outputs), right = rotates(m.inputs);
    const detail::DirectionAboveRounding direction{
        {beta2, eps, m.clock - 1}, right, left, left * right / (m.outputs * m.inputs)};

    engine.assign(M, beta1 * M + (1 - beta1) * G);
    engine.assign(V, beta2 * V + (1 - beta2) * G * G);
    engine.assign(rows, sum<"j">(V));
    engine.assign(columns, sum<"i">(V));
    engine.assign(G, map(direction, M, V, rows, columns, tensor<"b">(row_sums.row_range(0, 1))));
  }

  [[nodiscard]] bool rotates(Index side) const { return side > 1 && side <= max_precond_dim; }
};

}  // namespace kmuon
