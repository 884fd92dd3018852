// The Gram iteration. X is s × l with s ≤ l, and a step is X ← (aI + bR + cR²)·X with R = X·Xᵀ.
// A run of steps forms R once, multiplies the steps' polynomials into one s × s matrix Q, and
// touches X again only at its end. Runs of one step are the standard iteration. For complex
// numbers, read Xᴴ for Xᵀ, and Hermitian for symmetric.
#pragma once

#include <kmuon/exec/executor.hpp>
#include <kmuon/ns/schedule.hpp>
#include <kmuon/ns/variant.hpp>

namespace kmuon::detail {

/// An engine that the host calls, and not a GPU's team. Only it can call a variant, or decide by
/// a matrix's values.
template <class Engine>
concept HostEngine = DrivenByHost<decltype(Engine::executor)>;

struct Step {
  Coefficients coefficients;  // with a variant, zeros: its Z is the whole of the step
  bool ends_run;
  int number;
  const Variant* variant;
};

template <AnyMatrix Symmetric>
struct ShortSide {
  Symmetric r, z, t, q, u;  // only a variant has u
  double shift = 0;         // Q is shift·I + q, which saves a run's first step a pass over q

  [[nodiscard]] KOKKOS_FUNCTION ShortSide first(Index count) const {
    return {r.first(count), z.first(count), t.first(count), q.first(count), u.first(count), shift};
  }
};
template <AnyEngine Engine>
using GramMatrices = ShortSide<MatrixFor<Engine, Structure::symmetric>>;

/// Z = bR + cR², so that the step's polynomial is H = aI + Z.
KMUON_ANY_EXECUTOR_TEMPLATE(AnyEngine Engine)
void form_z(const Engine& engine, const GramMatrices<Engine>& g, const Step& step) {
  if constexpr (HostEngine<Engine> && !Complex<typename Engine::value_type>) {
    if (step.variant != nullptr)
      return parts_of(*step.variant).form_h(engine, variant_step(step.number, g.r, g.z, g.t, g.u));
  }
  engine.assign(g.z, step.coefficients.b * g.r + step.coefficients.c * square(g.r));
}

/// The first half of a step: Z, and T = R·H if another step follows.
KMUON_ANY_EXECUTOR_TEMPLATE(AnyEngine Engine)
void begin_step(const Engine& engine, const GramMatrices<Engine>& g, const Step& step,
                bool is_last) {
  form_z(engine, g, step);
  if (!is_last) engine.assign(g.t, step.coefficients.a * g.r + commuting(g.r, g.z));
}

/// The second half: R ← H·R·H and Q ← Q·H. The last step leaves its own R and Z in place.
KMUON_ANY_EXECUTOR_TEMPLATE(AnyEngine Engine)
void finish_step(const Engine& engine, GramMatrices<Engine>& g, const Step& step, bool is_first,
                 bool is_last) {
  auto& [r, z, t, q, u, shift] = g;
  const double a = step.coefficients.a;
  if (!is_last) engine.assign(r, a * t + commuting(z, t));
  if (!is_first) engine.assign(t, a * shift * identity() + a * q + shift * z + commuting(q, z));
  swap_values(q, is_first ? z : t);
  shift = is_first ? a : 0;
}

/// X ← Q·X, which leaves the former X in Y.
KMUON_ANY_EXECUTOR_TEMPLATE(AnyEngine Engine)
void end_run(const Engine& engine, const GramMatrices<Engine>& g, MatrixFor<Engine>& x,
             MatrixFor<Engine>& y) {
  engine.assign(y, g.shift * x + g.q * x);
  swap_values(x, y);
}

/// In fp16, Y starts with what rounding X has lost, in this unit.
inline constexpr double unit_of_lost = 0x1p-24;

/// The same for a first run in fp16. The loss matters only along X's weak directions, which later
/// steps lift most. There Q is the run's `slope` at 0, so the product's β·C can add the loss back.
template <AnyEngine Engine>
void end_run_with_lost(const Engine& engine, const GramMatrices<Engine>& g, MatrixFor<Engine>& x,
                       MatrixFor<Engine>& y, double slope) {
  if (g.shift != 0) engine.assign(g.q, g.shift * identity() + g.q);
  engine.assign(y, slope * unit_of_lost * y + g.q * x);
  swap_values(x, y);
}

}  // namespace kmuon::detail
