// MuonEq scales each row of the momentum to a norm of 1, and then orthogonalizes it.
#pragma once

#include "momentum.hpp"

struct MuonEq {
  static constexpr const char* name = "muon-eq";

  double lr = 0.02;
  double momentum = 0.95;
  kmuon::NewtonSchulz ns{};

  static void fields(auto& self, const auto& visit) {
    visit("lr", self.lr);
    visit("momentum", self.momentum);
    visit("ns", self.ns);
  }

  static std::vector<std::string> state() { return {"momentum"}; }

  [[nodiscard]] MomentumUpdate update(const kmuon::RuleStep&) const { return {momentum, lr}; }

  // The planner shares out the matrices by their flops, so it needs a guess at those.
  static kmuon::MatrixWork work(kmuon::Index outputs, kmuon::Index inputs) {
    return {.flops = 8.0 * outputs * inputs * std::min(outputs, inputs)};
  }

  auto function(const auto& engine, const auto& m) const {
    using namespace kmuon::axes;
    const auto norms = engine.scratch(m.outputs, 1);
    engine.assign(norms, row_norms(m.x));
    engine.assign(m.x, map(Divide{}, m.x, norms));
    kmuon::polar(engine, m.x, ns);
    return m.x;
  }
};
