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

/// The clock would not do, since the momentum may be older than the radius.
struct UnlessSet {
  template <class Real>
  KOKKOS_FUNCTION Real operator()(Real radius, Real norm) const {
    return radius == 0 ? norm : radius;
  }
};

// It leaves what the weight is to lose, which a narrow wire rounds less than the weight itself.
void step_on_sphere(const auto& engine, const auto& m, double lr) {
  using namespace axes;
  const auto norm = engine.scratch(1, 1);
  const auto radius = tensor<"b">(m.state.back());
  const auto W = tensor<"bij">(m.weight), X = tensor<"bij">(m.x);
  engine.assign(norm, frobenius_norm(m.weight));
  engine.assign(radius, map(UnlessSet{}, radius, tensor<"b">(norm)));
  for (const double length : {lr, 1.0}) {
    engine.assign(norm, frobenius_norm(m.x));
    engine.assign(X, W - length * radius * map(Divide{}, X, tensor<"b">(norm)));
  }
}

}  // namespace kmuon::detail
