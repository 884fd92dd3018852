// Muon: the momentum is orthogonalized by Newton–Schulz, and subtracted from the weights.
// K. Jordan et al., "Muon: An optimizer for hidden layers in neural networks" (2024).
#pragma once

#include <kmuon/optim/adjust_lr.hpp>
#include <kmuon/optim/rules/hyperball.hpp>
#include <kmuon/optim/rules/normuon.hpp>

namespace kmuon {
namespace detail {

struct MuonUpdate {
  double momentum;
  double look_ahead;  // the momentum's share of NS's input; the rest is the gradient's
  double decay;
  double opposed_decay;  // where the update and the weight do not have the same sign
  double rate;
  StateRange range;

  template <class Real>
  KOKKOS_FUNCTION Real prologue(Real g, Real& m) const {
    // A weighted mean, and not m + (1 − μ)(g − m), whose difference can overflow.
    const Real mean = Real(momentum) * m + Real(1 - momentum) * g;
    m = range.capped(mean);
    return Real(look_ahead) * mean + Real(1 - look_ahead) * g;
  }

  template <class Real>
  KOKKOS_FUNCTION void epilogue(Real x, Real& weight) const {
    const auto alike = Real(decay), opposed = Real(opposed_decay);
    weight = (x * weight > 0 ? alike : opposed) * weight - Real(rate) * x;
  }
};

/// The settings from which a kernel makes each step's update. There is no padding to differ.
struct MuonNumbers {
  double lr;
  double weight_decay;
  double opposed_weight_decay;
  double momentum;
  double look_ahead;
  Index adjust_lr;

  [[nodiscard]] KOKKOS_FUNCTION MuonUpdate update(const RuleStep& step) const {
    const double rate = rounded_up_to_zero(lr);
    return {momentum,
            look_ahead,
            1 - rate * weight_decay,
            1 - rate * opposed_weight_decay,
            rate * lr_ratio(static_cast<AdjustLr>(adjust_lr), step.outputs, step.inputs),
            StateRange::of(step.state_type)};
  }
};

}  // namespace detail

/// The defaults are PyTorch's. In each built-in rule, `lr` and `weight_decay` are at least 0. Down
/// to −1e-12 they count as 0, since a schedule may round to that.
struct Muon {
  static constexpr const char* name = "muon";

  double lr = 1e-3;
  double weight_decay = 0.1;
  double momentum = 0.95;  ///< in [0, 1]
  bool nesterov = true;
  AdjustLr adjust_lr = AdjustLr::original;
  NewtonSchulz ns{};
  bool master_weights = true;   ///< 16-bit weights get an fp32 master, and fp32 state
  bool cautious_decay = false;  ///< decay only where the update and the weight have the same sign
  /// With v ← β₂v + (1 − β₂)·(the mean of O² along each output), the update is O/(√v + 1e-8),
  /// rescaled to ‖O‖. Every rank keeps all of v.
  bool normuon = false;
  double normuon_beta2 = 0.95;  ///< in [0, 1)
  /// With N(X) = X/‖X‖ and the norm ρ of a matrix at its first step, W ← ρ·N(W − lr·ρ·N(O)). There
  /// is no weight decay and no `adjust_lr` then. That first step refuses a matrix of zeros.
  bool hyperball = false;

  // The rest is for kmuon itself.

  bool operator==(const Muon&) const = default;

  static void fields(auto& self, const auto& visit) {
    visit("lr", self.lr);
    visit("weight_decay", self.weight_decay);
    visit("momentum", self.momentum);
    visit("nesterov", self.nesterov);
    visit("adjust_lr", self.adjust_lr);
    visit("ns", self.ns);
    visit("master_weights", self.master_weights);
    visit("cautious_decay", self.cautious_decay);
    visit("normuon", self.normuon);
    visit("normuon_beta2", self.normuon_beta2);
    visit("hyperball", self.hyperball);
  }

  void validate() const {
    using namespace detail;
    require_non_negative("Muon's lr", rounded_up_to_zero(lr));
    require_non_negative("Muon's weight decay", rounded_up_to_zero(weight_decay));
    require(momentum >= 0 && momentum <= 1, "momentum is ", momentum,
            "; expected a number in [0, 1]");
    require_beta("NorMuon's beta2", normuon_beta2);
  }

  [[nodiscard]] static std::vector<std::string> state() { return {"momentum"}; }
  [[nodiscard]] MatrixWork work(Index outputs, Index /*inputs*/) const {
    MatrixWork work{.polar = ns, .function = false};
    if (normuon) work = detail::normuon_work(ns, outputs);
    if (hyperball) detail::add_hyperball(work);
    return work;
  }

  [[nodiscard]] auto function(const auto& engine, const auto& m) const {
    if (normuon) detail::even_out_outputs(engine, m, normuon_beta2);
    if (hyperball) detail::step_on_sphere(engine, m, detail::rounded_up_to_zero(lr));
    return m.x;
  }

  [[nodiscard]] detail::MuonNumbers numbers() const {
    const double decay = detail::rounded_up_to_zero(weight_decay), ahead = nesterov ? momentum : 1;
    if (hyperball) return {1, 0, 0, momentum, ahead, static_cast<Index>(AdjustLr::none)};
    return {lr, decay, cautious_decay ? 0 : decay, momentum, ahead, static_cast<Index>(adjust_lr)};
  }
  [[nodiscard]] detail::MuonUpdate update(const RuleStep& step) const {
    return numbers().update(step);
  }
};

}  // namespace kmuon
