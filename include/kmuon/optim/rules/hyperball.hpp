// Hyperball keeps each matrix on the sphere on which it started. K. Wen et al., "Fantastic
// Pretraining Optimizers and Where to Find Them II: Hyperball Optimization" (2026).
#pragma once

#include <kmuon/optim/rule.hpp>

namespace kmuon::detail {

inline void add_hyperball(MatrixWork& work) {
  work.function = work.reads_weight = true;
  work.state.push_back({"radius", {1, 1}, /*replicated=*/true});
  work.flops = 0;
  work.slices = false;
  work.rehearse_at = {1};
}

/// Rounding to 16 bits moves a norm by under 1%. More than that is the caller's write, or the
/// start.
struct RadiusFor {
  template <class Real>
  KOKKOS_FUNCTION Real operator()(Real radius, Real norm) const {
    return norm == 0 || std::abs(norm - radius) < Real(0.01) * norm ? radius : norm;
  }
};

// It leaves what the weight is to lose, which a narrow wire rounds less than the weight itself.
void step_on_sphere(const auto& engine, const auto& m, double lr) {
  using namespace axes;
  const auto norm = engine.scratch(1, 1);
  const auto radius = tensor<"b">(m.state.back());
  const auto W = tensor<"bij">(m.weight), X = tensor<"bij">(m.x);
  engine.assign(norm, frobenius_norm(m.weight));
  engine.assign(radius, map(RadiusFor{}, radius, tensor<"b">(norm)));
  for (const double length : {lr, 1.0}) {
    engine.assign(norm, frobenius_norm(m.x));
    engine.assign(X, W - length * radius * map(Divide{}, X, tensor<"b">(norm)));
  }
  if (lr != 0) return;
  // PyTorch takes such a step only to make the state, and may then load other weights.
  engine.assign(X, 0);
  engine.assign(radius, 0);
}

}  // namespace kmuon::detail
