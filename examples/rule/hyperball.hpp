// Hyperball keeps each matrix on a sphere. With N(X) = X / ‖X‖, Muon's update O, and the norm ρ
// that the matrix had at its first step, it is W ← ρ·N(W − lr·ρ·N(O)).
#pragma once

#include "momentum.hpp"

struct Hyperball {
  static constexpr const char* name = "hyperball";

  double lr = 0.02;
  double momentum = 0.95;
  kmuon::NewtonSchulz ns{};

  static void fields(auto& self, const auto& visit) {
    visit("lr", self.lr);
    visit("momentum", self.momentum);
    visit("ns", self.ns);
  }

  static std::vector<std::string> state() { return {"momentum"}; }

  [[nodiscard]] MomentumUpdate update(const kmuon::RuleStep&) const { return {momentum, 1}; }

  [[nodiscard]] kmuon::MatrixWork work(kmuon::Index /*outputs*/, kmuon::Index /*inputs*/) const {
    return {.polar = ns, .state = {{"radius", {1, 1}}}, .reads_weight = true};
  }

  // It returns what the weight is to lose, which a narrow wire rounds less than the weight itself.
  auto function(const auto& engine, const auto& m) const {
    using namespace kmuon::axes;
    const auto radius = m.state[0], norm = engine.scratch(1, 1);
    const auto W = tensor<"bij">(m.weight), X = tensor<"bij">(m.x);
    const auto on_sphere = tensor<"b">(radius) * map(Divide{}, X, tensor<"b">(norm));
    if (m.clock == 1) engine.assign(radius, frobenius_norm(m.weight));
    engine.assign(norm, frobenius_norm(m.x));
    engine.assign(X, W - lr * on_sphere);
    engine.assign(norm, frobenius_norm(m.x));
    engine.assign(X, W - on_sphere);
    return m.x;
  }
};
