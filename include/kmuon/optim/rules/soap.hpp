// SOAP: Adam in the eigenbases of the running means of G·Gᵀ and Gᵀ·G.
// N. Vyas et al., "SOAP: Improving and Stabilizing Shampoo using Adam" (2024).
#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>

#include <kmuon/optim/rules/adamw.hpp>
#include <kmuon/optim/rules/kl_soap.hpp>
#include <kmuon/optim/rules/soap_muon.hpp>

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
  bool kl = false;                       ///< KL-SOAP
  bool orthogonalize = false;            ///< SOAP-Muon
  NewtonSchulz ns{};                     ///< SOAP-Muon's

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
    visit("kl", self.kl);
    visit("orthogonalize", self.orthogonalize);
    visit("ns", self.ns);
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
    if (whitens(outputs, inputs)) {
      work.state.push_back({"left_eigenvalues", {outputs, 1}});
      work.state.push_back({"right_eigenvalues", {inputs, 1}});
      flops += 2 * static_cast<double>(std::min(outputs, inputs)) * elements;
    }
    work.rehearse_at = {1, 1 + precondition_frequency};  // the start, and a refresh
    work.flops = flops;
    if (orthogonalize) detail::add_soap_muon(work, ns, outputs, inputs);
    return work;
  }

  [[nodiscard]] auto function(const auto& engine, const auto& m) const {
    const detail::Eigenbases bases(engine, m, rotates(m.outputs), rotates(m.inputs));
    const Index step = m.clock - 1;
    auto x = m.x, spare = m.y, momentum = m.state[0];
    const auto second_moment = m.state[1];

    if (step == 0) {  // in its own bases a gradient is diagonal, which tells Adam little
      start(bases, x);
      return x;
    }
    start_late(bases, m);
    if (whitens(m.outputs, m.inputs)) {
      detail::whiten_and_rotate(bases, x, spare, gram_beta());
    } else {
      bases.accumulate(x, gram_beta());
      bases.rotate(x, spare);
    }
    take_adam_step(engine, m, x);
    bases.rotate_back(x, spare);
    if (orthogonalize) detail::orthogonalize_update(engine, x, ns);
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
            orthogonalize ? rate : rate / detail::adam_bias(beta1, step.clock - 1)};
  }

 private:
  void start(const auto& bases, const auto& g) const {
    bases.accumulate(g, gram_beta());
    bases.start(g);
    if (bases.sides[0].eigenvalues) detail::start_whitening(bases, g);
  }

  /// A parameter's matrices share its clock, and some may get their first gradient after others.
  void start_late(const auto& bases, const auto& m) const {
    const std::vector<double> traces = bases.traces();
    if (std::ranges::count(traces, 0) == 0) return;
    const std::vector<double> gradients = bases.engine.values(frobenius_norm(m.x));
    // The means also come to 0 after gradients of zero, if they decay at once.
    const std::vector<double> moments = bases.engine.values(frobenius_norm(m.state[1]));
    for (Index i = 0; i < m.x.batch(); ++i) {
      if (traces[i] != 0 || gradients[i] == 0 || moments[i] != 0) continue;
      const detail::Arena::Scope scope(*bases.engine.arena);
      start(bases[i], m.x[i]);
      bases.engine.assign(m.x[i], 0 * m.x[i]);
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
  [[nodiscard]] bool whitens(Index outputs, Index inputs) const {
    return kl && (rotates(outputs) || rotates(inputs));
  }
  [[nodiscard]] double gram_beta() const { return shampoo_beta.value_or(beta2); }
};

}  // namespace kmuon
