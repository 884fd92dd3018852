// The runs of the Gram iteration, one after another, for a thread or for many ranks.
#pragma once

#include <bit>

#include <kmuon/core/function_ref.hpp>
#include <kmuon/core/phase.hpp>
#include <kmuon/functions/polar/polar_plan.hpp>
#include <kmuon/kernels/portable/normalize.hpp>

namespace kmuon::detail {

/// Gets what the iteration came to on each matrix whose steps depend on its values.
using Report = FunctionRef<Index, Taken>;

template <AnyEngine Engine>
struct PolarMatrices {
  MatrixFor<Engine> x, y;  // with the short side as their rows
  GramMatrices<Engine> gram;
  MatrixFor<Engine, Structure::general, Real<typename Engine::value_type>> column;  // for row norms

  [[nodiscard]] PolarMatrices range(Index first, Index count) const {
    return {x.batch_range(first, count), y.batch_range(first, count), gram.range(first, count),
            column.batch_range(first, count)};
  }
};

/// R = Σ XᵢXᵢᵀ over the ranks. Returns how many of the batch's R this rank is to iterate on.
template <AnyEngine Engine, AnyMatrix R, AnyMatrix X>
Index form_gram(const Engine& engine, const R& r, const X& x, Collectives* ranks) {
  const Phase phase("kmuon::gram");
  if (ranks == nullptr) {
    engine.assign(r, gram(x));
    return r.batch();
  }
  // A slice's Gram matrix is about 1/W of the whole's, which would underflow in fp16.
  const double scale = std::bit_floor(static_cast<unsigned>(lesser(ranks->size(), 1 << 14)));
  engine.assign(r, scale * gram(x));
  return ranks->sum_and_deal(operand_in(r).tensor(), 1 / scale);
}

/// By rows, which all threads can share.
template <AnyEngine Engine, AnyMatrix Column, class A>
double shared_norm(const Engine& engine, const Column& column, const A& a) {
  engine.assign(column, row_norms(a));
  return engine.in_full_precision().value(frobenius_norm(column));
}

/// Whether ‖R − I‖ / √s is below the tolerance. A NaN goes on, and so spreads through its matrix.
template <AnyEngine Engine>
bool has_converged(const Engine& engine, const PolarMatrices<Engine>& m, double tolerance) {
  const Phase phase("kmuon::convergence");
  return shared_norm(engine, m.column, m.gram.r - identity()) < tolerance * std::sqrt(m.x.rows());
}

/// Ends a first run in fp16, where Y has what rounding X has lost. That matters only along X's weak
/// directions, which later steps lift most. There Q is the run's slope at 0, so the product's β·C
/// can add the loss back.
template <AnyEngine Engine>
void end_run_with_lost(const Engine& engine, const GramMatrices<Engine>& g, MatrixFor<Engine>& x,
                       MatrixFor<Engine>& y, std::span<const Step> run) {
  double slope = 1;
  for (const Step& step : run) slope *= step.coefficients.a;
  if (g.shift != 0) engine.assign(g.q, g.shift * identity() + g.q);
  engine.assign(y, slope * unit_of_lost * y + g.q * x);
  swap_values(x, y);
}

/// From the first R, of which this rank has `own` matrices. X gets the result.
template <AnyEngine Engine>
Taken take_runs(const Engine& engine, const PolarPlan& plan, PolarMatrices<Engine>& m, Index own,
                bool has_lost, Collectives* ranks) {
  // The ranks that share a larger batch deal its matrices out, and so split no product.
  const Engine short_side = engine.among(m.x.batch() == 1 ? ranks : nullptr);
  Taken taken;
  while (plan.tolerance == 0 || !has_converged(engine, m, plan.tolerance)) {
    GramMatrices<Engine> g = m.gram.first(own);
    const Step* const first = &plan.steps[taken.steps];
    const Step* const end =
        in_phase("kmuon::polynomial", [&] { return take_run(short_side, g, first); });
    g = g.first(m.x.batch());
    if (ranks != nullptr) ranks->all_gather(operand_in(g.q).tensor());
    in_phase("kmuon::last_product", [&] {
      std::exchange(has_lost, false) ? end_run_with_lost(engine, g, m.x, m.y, {first, end})
                                     : end_run(engine, g, m.x, m.y);
    });
    taken = {static_cast<int>(end - plan.steps.data()), taken.runs + 1};
    if (taken.steps == std::ssize(plan.steps)) break;
    own = form_gram(engine, m.gram.r, m.x, ranks);
  }
  return taken;
}

}  // namespace kmuon::detail
