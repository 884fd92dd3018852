// Keeps a running mean L of G·Gᵀ, and steps along L·G / ‖L‖ with momentum. It is a first step
// toward shampoo.hpp, and not a good optimizer.
//
// L has a shape of its own, so it lives on the rank that computes the matrix's function. kmuon
// moves it when that rank changes. The momentum is shaped and sharded like the weight.
#pragma once

#include <kmuon/optim/rule.hpp>

struct GramMean {
  static constexpr const char* name = "gram-mean";

  double lr = 0.1;
  double beta = 0.9;
  double momentum = 0.5;

  static void fields(auto& self, const auto& visit) {
    visit("lr", self.lr);
    visit("beta", self.beta);
    visit("momentum", self.momentum);
  }

  static std::vector<std::string> state() { return {"momentum"}; }

  // What the function needs for one matrix.
  static kmuon::MatrixWork work(kmuon::Index outputs, kmuon::Index /*inputs*/) {
    return {.state = {{"left", {outputs, outputs}}}};
  }

  // On each shard. Its results make up the function's x.
  template <class Real>
  KOKKOS_FUNCTION Real prologue(Real gradient, Real& /*velocity*/) const {
    return gradient;
  }

  // On whole matrices, in the algebra. It returns x or y, whichever has the result.
  auto function(const auto& engine, const auto& m) const {
    const auto left = symmetric(m.state[0]);
    const auto norm = engine.scratch(1, 1);
    engine.assign(left, beta * left + (1 - beta) * gram(m.x));
    engine.assign(norm, frobenius_norm(left));
    engine.assign(m.y, left * m.x);
    engine.assign(m.y, kmuon::axes::map(kmuon::axes::Divide{}, m.y, norm));
    return m.y;
  }

  // On each shard again.
  template <class Real>
  KOKKOS_FUNCTION void epilogue(Real result, Real& weight, Real& velocity) const {
    velocity = Real(momentum) * velocity + result;
    weight -= Real(lr) * velocity;
  }
};
