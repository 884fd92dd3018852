// The polar factor of a batch by Newton–Schulz, from its input to its result.
#pragma once

#include <kmuon/functions/buffers.hpp>
#include <kmuon/functions/deflation/deflation.hpp>
#include <kmuon/functions/polar/aol.hpp>
#include <kmuon/functions/polar/in_teams.hpp>
#include <kmuon/functions/polar/truncated_polar.hpp>

namespace kmuon::detail {

/// X has singular values of at most 1, and gets the result. AOL and a tolerance need every rank to
/// see every R, and so a batch of one where there are several ranks.
template <AnyEngine Engine>
Taken iterate(const Engine& engine, const PolarPlan& plan, PolarMatrices<Engine>& m,
              Collectives* ranks) {
  using T = typename Engine::value_type;
  if (plan.steps.empty()) return {};
  if constexpr (sizeof(T) >= 4) {
    if (plan.rcond > 0) return truncated_polar(engine, plan, m, ranks);
  }
  const Index own = form_gram(engine, m.gram.r, m.x, ranks);
  if (plan.aol) scale_by_aol(engine, m.x, m.gram.r, m.column, plan.least_entry, plan.eps);
  return take_runs(engine, plan, m, own, plan.has_lost, ranks);
}

/// Between two layouts, of which one is interleaved.
template <AnyEngine Engine>
void copy_batch(const Engine& engine, const MatrixFor<Engine>& to, const MatrixFor<Engine>& from) {
  if constexpr (std::floating_point<typename Engine::value_type>)
    engine.assign(axes::tensor<"bij">(to), axes::tensor<"bij">(from));
}

/// The engine is in the plan's precision. Returns whether the result is in the buffer X, or in Y.
template <class Executor, class T>
bool polar_in(const EngineOn<Executor, T>& engine, const PolarPlan& plan, const Buffers& b,
              Collectives* ranks, Report report) {
  using Engine = EngineOn<Executor, T>;
  using General = MatrixFor<Engine>;
  const auto wide = [&](const BatchBuffer& buffer) {
    const auto matrices = engine.template as_matrices<General>(buffer);
    return plan.tall ? transposed(matrices) : matrices;
  };
  const Index side = wide(b.x).rows();
  const auto square = [&](Index n) { return symmetric(engine.scratch(n, n)); };
  PolarMatrices<Engine> m{
      wide(b.x),
      wide(b.y),
      {square(side), square(side), square(plan.needs_t ? side : 0), square(plan.needs_t ? side : 0),
       square(plan.has_variant ? side : 0)},
      engine.column(plan.aol || plan.tolerance > 0 || plan.choice.may_deflate ? side : 0)};

  auto* const norms =
      reinterpret_cast<SquaresByUnit*>(engine.arena->take(b.count * Index{sizeof(SquaresByUnit)}));
  const AddSums add_sums{b.sums, b.chunks.count(), norms};
  const auto normalizing = [&](Index first) {
    return Normalize{b.chunks,        b.input.from(first),
                     b.x.from(first), norms + first,
                     plan.eps,        plan.has_lost ? b.y.from(first) : BatchBuffer{}};
  };
  const auto normalize = [&](Index first, Index count) {
    engine.for_each(count * b.chunks.count(), normalizing(first));
  };

  if constexpr (queues_work<Executor> && std::floating_point<T>) {
    if (plan.in_teams) {
      PolarInTeams<T, typename General::memory_space> task{add_sums, normalizing(0),   m.x, m.y,
                                                           m.gram,   plan.choice.steps};
      std::ranges::copy(plan.steps, task.steps);
      const Phase phase("kmuon::iteration_in_teams");
      engine.for_each(b.count, task);
      return plan.choice.runs.size() % 2 == 0;  // X and Y trade places in each run
    }
  }
  in_phase("kmuon::load", [&] {
    engine.for_each(b.count, add_sums);
    if (ranks != nullptr)
      ranks->sum({norms, ScalarType::fp64, {1, 1, 3 * b.count}, {0, 0, 1}}, false, 1);
    normalize(0, b.count);
  });
  if constexpr (!Complex<T>) {
    if (plan.choice.may_deflate)
      return deflation::Deflater(engine, plan, m, ranks).run(normalize, report);
  }

  const auto stacked = [&](const BatchBuffer& buffer) {
    return buffer.as<General>(b.layout.count);
  };
  if (b.layout.interleaves) {
    const Phase phase("kmuon::load");
    copy_batch(engine, engine.template as_matrices<General>(b.y), stacked(b.x));
    std::swap(m.x, m.y);
  }
  const Taken taken = iterate(engine, plan, m, ranks);
  if (plan.tolerance > 0) report(0, taken);  // the batch is one matrix
  const bool is_in_x = static_cast<void*>(operand_in(m.x).data) == b.x.data;
  if (!b.layout.interleaves) return is_in_x;
  const Phase phase("kmuon::store");
  copy_batch(engine, stacked(is_in_x ? b.y : b.x),
             engine.template as_matrices<General>(is_in_x ? b.x : b.y));
  return !is_in_x;
}

/// Returns the buffer that has the result.
template <class Executor>
BatchBuffer polar_of_batch(const EngineOn<Executor, float>& any, const PolarPlan& plan,
                           const Buffers& b, Collectives* ranks, Report report) {
  const Arena::Scope scope(*any.arena);
  return with_scalar(plan.stored, [&]<class T>(T) {
    auto engine = any.template in<T>(plan.choice.engine, plan.choice.precision).among(nullptr);
    engine.layout = b.layout;
    engine.checks = false;
    engine.keeps_panels = true;
    return polar_in(engine, plan, b, ranks, report) ? b.x : b.y;
  });
}

}  // namespace kmuon::detail
