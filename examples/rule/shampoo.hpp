// Shampoo steps along L^(−1/4)·G·R^(−1/4), where L and R are running means of G·Gᵀ and Gᵀ·G.
// V. Gupta et al., "Shampoo: Preconditioned Stochastic Tensor Optimization" (2018).
//
// L and R have shapes of their own, so they live on the rank that computes the matrix's function.
// kmuon moves them when that rank changes. The momentum is shaped and sharded like the weight.
#pragma once

#include <kmuon/optim/rule.hpp>
#include <kmuon/orthogonalize.hpp>

struct Shampoo {
  static constexpr const char* name = "shampoo";

  double lr = 0.01;
  double beta = 0.9;
  double momentum = 0.5;
  double ridge = 1e-4;  // relative to the norm of L or R, which it keeps positive definite
  int root_every = 5;   // steps

  static void fields(auto& self, const auto& visit) {
    visit("lr", self.lr);
    visit("beta", self.beta);
    visit("momentum", self.momentum);
    visit("ridge", self.ridge);
    visit("root_every", self.root_every);
  }

  void validate() const {
    if (root_every < 1) throw kmuon::InvalidArgument("Shampoo's root_every is below 1");
  }

  static std::vector<std::string> state() { return {"momentum"}; }

  static kmuon::MatrixWork work(kmuon::Index outputs, kmuon::Index inputs) {
    const kmuon::Extents left{outputs, outputs}, right{inputs, inputs};
    return {.state = {{"left", left}, {"left_root", left}, {"right", right}, {"right_root", right}},
            .reads_values = true};
  }

  // On each shard. Its results make up the function's x.
  template <class Real>
  KOKKOS_FUNCTION Real prologue(Real gradient, Real& /*velocity*/) const {
    return gradient;
  }

  // On whole matrices. It returns x or y, whichever has the result.
  auto function(const auto& engine, const auto& m) const {
    update_side(engine, m, 0, m.x);
    update_side(engine, m, 2, transposed(m.x));
    engine.assign(m.y, m.state[1] * m.x);
    engine.assign(m.x, m.y * m.state[3]);
    return m.x;
  }

  // The side's state starts at `first`.
  void update_side(const auto& engine, const auto& m, int first, const auto& g) const {
    const auto mean = symmetric(m.state[first]);
    engine.assign(mean, beta * mean + (1 - beta) * gram(g));
    if ((m.clock - 1) % root_every != 0) return;

    const auto root = engine.scratch(mean.rows(), mean.rows());
    const kmuon::InverseRoot options{.tolerance = 1e-2,
                                     .ridge = ridge * engine.value(frobenius_norm(mean))};
    const auto reports = inverse_root(engine, mean, root, 4, options);
    if (reports[0].converged()) engine.assign(m.state[first + 1], root);  // else the last one stays
  }

  // On each shard again.
  template <class Real>
  KOKKOS_FUNCTION void epilogue(Real result, Real& weight, Real& velocity) const {
    velocity = Real(momentum) * velocity + result;
    weight -= Real(lr) * velocity;
  }
};
