// The Gram iteration. X is s × l with s ≤ l, and a step is X ← (aI + bR + cR²)·X with R = X·Xᵀ.
// A run of steps forms R once, multiplies the steps' polynomials into one s × s matrix Q, and
// touches X again only at its end. Runs of one step are the standard iteration. For complex
// numbers, read Xᴴ for Xᵀ, and Hermitian for symmetric.
#pragma once

#include <kmuon/functions/polar/variant_code.hpp>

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

  [[nodiscard]] ShortSide first(Index count) const {
    return {r.first(count), z.first(count), t.first(count), q.first(count), u.first(count), shift};
  }
  [[nodiscard]] KOKKOS_FUNCTION ShortSide range(Index start, Index count) const {
    return {r.batch_range(start, count), z.batch_range(start, count), t.batch_range(start, count),
            q.batch_range(start, count), u.batch_range(start, count), shift};
  }
};
template <AnyEngine Engine>
using GramMatrices = ShortSide<MatrixFor<Engine, Structure::symmetric>>;

template <AnyEngine Engine>
void form_variant_h(const Engine& engine, const GramMatrices<Engine>& g, const Step& step) {
  if (g.r.batch() == 0) return;  // ranks deal a batch out, and this one has none of it
  const auto form_h = [&](const auto& code, const auto& own) {
    code.form_h(own, parts_of(*step.variant).capped(step.number), g.r, g.z, g.t, g.u);
  };
  concerning<Error>([&] { with_code(*step.variant, engine.for_batch(g.r.batch()), form_h); },
                    "the variant ", Quoted{step.variant->name()});
}

/// Z = bR + cR², so that the step's polynomial is H = aI + Z.
KMUON_ANY_EXECUTOR_TEMPLATE(AnyEngine Engine)
void form_z(const Engine& engine, const GramMatrices<Engine>& g, const Step& step) {
  if constexpr (HostEngine<Engine> && !Complex<typename Engine::value_type>) {
    if (step.variant != nullptr) return form_variant_h(engine, g, step);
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

/// From R to Q, by the steps up to the one that ends the run. Returns the step after that.
KMUON_ANY_EXECUTOR_TEMPLATE(AnyEngine Engine)
const Step* take_run(const Engine& engine, GramMatrices<Engine>& g, const Step* first,
                     bool has_begun = false) {
  for (const Step* step = first;; ++step) {
    if (step != first || !has_begun) begin_step(engine, g, *step, step->ends_run);
    finish_step(engine, g, *step, step == first, step->ends_run);
    if (step->ends_run) return step + 1;
  }
}

/// X ← Q·X, which leaves the former X in Y.
KMUON_ANY_EXECUTOR_TEMPLATE(AnyEngine Engine)
void end_run(const Engine& engine, const GramMatrices<Engine>& g, MatrixFor<Engine>& x,
             MatrixFor<Engine>& y) {
  engine.assign(y, g.shift * x + g.q * x);
  swap_values(x, y);
}

}  // namespace kmuon::detail
