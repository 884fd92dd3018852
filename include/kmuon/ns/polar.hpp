// The polar factor by Newton–Schulz: the one outer loop, for a team, a thread, or many ranks.
#pragma once

#include <kmuon/kernels/backends.hpp>
#include <kmuon/ns/aol.hpp>
#include <kmuon/ns/deflation.hpp>
#include <kmuon/ns/truncated_polar.hpp>

namespace kmuon::detail {

struct PolarOptions {
  const Step* steps = nullptr;
  int step_count = 0;
  double eps = 0;
  double tolerance = 0;  // 0 for none
  bool aol = false;
  bool may_deflate = false;
  double least_entry = 0;  // of a product, in its precision
  bool has_gram = false;   // R is X·Xᵀ already
  double rcond = 0;        // 0 for none
  bool has_lost = false;   // Y has what rounding X to fp16 has lost
};

template <AnyEngine Engine>
struct PolarMatrices {
  MatrixFor<Engine> x, y;
  GramMatrices<Engine> gram;
  MatrixFor<Engine, Structure::general, Real<typename Engine::value_type>>
      column;       // for norms of rows
  void* deflation;  // its memory
};

/// Whether ‖R − I‖ / √s is below the tolerance. A NaN goes on, and so spreads through its matrix.
template <AnyEngine Engine>
bool has_converged(const Engine& engine, const PolarMatrices<Engine>& m, double tolerance) {
  return shared_norm(engine, m.column, m.gram.r - identity()) < tolerance * std::sqrt(m.x.rows());
}

template <class Engine>
concept DeflatesOneByOne =
    RunsBlocks<decltype(Engine::executor)> && !Complex<typename Engine::value_type>;

/// Nothing if deflation would save no step, and R and Y are as before. No steps if a check fails.
template <AnyEngine Engine>
std::optional<Taken> deflate(const Engine& engine, PolarMatrices<Engine>& m,
                             const PolarOptions& options, Collectives* ranks) {
  using T = typename Engine::value_type;
  const auto exact = in_full_precision(engine);
  const DeflationMemory memory(static_cast<Real<T>*>(m.deflation), m.x.rows(), m.x.cols(),
                               sizeof(T) == 2);
  Deflater deflater(engine, exact, memory, std::span(options.steps, options.step_count), ranks);
  if (!deflater.find_pairs(m.x, m.gram.r)) return std::nullopt;
  return deflater.run(m.x, m.y, m.gram);
}

/// X has singular values of at most 1, and gets the result. AOL, a tolerance and deflation need
/// every rank to see every R, and so a batch of one where there are several ranks.
KMUON_ANY_EXECUTOR_TEMPLATE(AnyEngine Engine)
Taken polar(const Engine& engine, PolarMatrices<Engine>& m, const PolarOptions& options,
            Collectives* ranks) {
  if constexpr (HostEngine<Engine> && sizeof(typename Engine::value_type) >= 4) {
    if (options.rcond > 0)
      return truncated_polar(engine, m.x, m.y, m.gram, m.column, options.rcond, options.tolerance,
                             options.step_count, ranks);
  }
  const GramPlacement<HostEngine<Engine>> placement{ranks};
  const auto& short_side = short_side_engine(engine, ranks, m.x.batch());
  [[maybe_unused]] bool may_deflate = options.may_deflate;
  [[maybe_unused]] bool has_lost = options.has_lost;
  Taken taken;
  while (taken.steps < options.step_count) {
    const bool has_gram = options.has_gram && taken.steps == 0;
    GramMatrices<Engine> g =
        has_gram ? m.gram : m.gram.first(placement.form_gram(engine, m.gram.r, m.x));
    if constexpr (HostEngine<Engine>) {
      if (options.aol && taken.steps == 0)
        scale_by_aol(engine, m.x, g.r, m.column, options.least_entry, options.eps);
      if (options.tolerance > 0 && has_converged(engine, m, options.tolerance)) break;
    }
    if constexpr (DeflatesOneByOne<Engine>) {
      if (std::exchange(may_deflate, false)) {
        const std::optional<Taken> deflated = deflate(engine, m, options, ranks);
        if (deflated && deflated->steps > 0) return *deflated;
        if (deflated) {
          has_lost = false;
          continue;
        }
      }
    }
    [[maybe_unused]] double slope = 1;
    for (bool is_first = true, is_last = false; !is_last; is_first = false) {
      const Step& step = options.steps[taken.steps++];
      is_last = step.ends_run;
      slope *= step.coefficients.a;
      begin_step(short_side, g, step, is_last);
      finish_step(short_side, g, step, is_first, is_last);
    }
    g = g.first(m.x.batch());
    placement.all_gather(g.q);
    ++taken.runs;
    if constexpr (std::is_same_v<typename Engine::value_type, Float16>) {
      if (std::exchange(has_lost, false)) {
        end_run_with_lost(engine, g, m.x, m.y, slope);
        continue;
      }
    }
    end_run(engine, g, m.x, m.y);
  }
  return taken;
}

}  // namespace kmuon::detail
