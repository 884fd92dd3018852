// A variant that keeps state. With the left singular vectors of X as the rows of B, the polar
// factor is Bᵀ times B·X with its rows scaled to a norm of 1. A momentum changes slowly, so each
// call starts from the last one's B, and improves it by some sweeps of subspace iteration.
#pragma once

#include <kmuon/ns/variant.hpp>

struct WarmStart {
  static constexpr const char* name = "warm-start";

  int sweeps = 1;

  static void fields(auto& self, const auto& visit) { visit("sweeps", self.sweeps); }

  [[nodiscard]] kmuon::MatrixWork work(kmuon::Index outputs, kmuon::Index inputs) const {
    const kmuon::Index side = std::min(outputs, inputs);
    return {.state = {{"basis", {side, side}}},
            .flops = 1.0 * side * (5 * outputs * inputs + 5 * sweeps * side * side)};
  }

  auto function(const auto& engine, const auto& m) const {
    const bool tall = m.outputs > m.inputs;
    const auto x = tall ? transposed(m.x) : m.x, y = tall ? transposed(m.y) : m.y;
    const auto basis = m.state[0], images = engine.scratch(x.rows(), x.rows());
    const auto r = symmetric(engine.scratch(x.rows(), x.rows()));
    const auto norms = engine.scratch(x.rows(), 1);

    if (m.clock == 1) engine.assign(basis, kmuon::identity());
    engine.assign(r, gram(x));
    for (int i = 0; i < sweeps; ++i) {
      engine.assign(images, basis * r);
      engine.assign(basis, orthonormal_rows(images));
    }
    engine.assign(y, basis * x);
    engine.assign(norms, row_norms(y));
    engine.assign(y, kmuon::axes::map(kmuon::axes::Divide{}, y, norms));
    engine.assign(x, transposed(basis) * y);
    return m.x;
  }
};
