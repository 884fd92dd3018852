// Deflation: the same function of X in fewer steps. A few large singular values hold most of a
// momentum's norm. With those treated exactly, the others are so small that the first steps merge.
// The limits here are measured on momenta from training; run `./dev search` after a change.
#pragma once

#include <kmuon/functions/deflation/eigenvalue_bound.hpp>
#include <kmuon/functions/deflation/probe.hpp>
#include <kmuon/functions/deflation/ritz_values.hpp>
#include <kmuon/functions/polar/options.hpp>

namespace kmuon::detail {

struct AddLost {
  KOKKOS_FUNCTION float operator()(float rounded, float lost) const {
    return rounded + float{unit_of_lost} * lost;
  }
};

/// For one matrix on a CPU. `Exact` multiplies in fp32 or fp64.
template <AnyEngine Engine, AnyEngine Exact>
class Deflater {
 public:
  using Real = typename Exact::value_type;

  static constexpr bool is_narrow = sizeof(typename Engine::value_type) == 2;

  Deflater(const Engine& engine, const Exact& exact, const DeflationMemory<Exact>& memory,
           std::span<const Step> steps, Collectives* ranks)
      : engine_(engine),
        short_side_(engine.among(ranks)),
        exact_(exact),
        steps_(steps),
        ranks_(ranks),
        memory_(memory),
        pairs_(exact, memory, ranks),
        ritz_(steps) {}

  /// Whether R has pairs that save a step. It changes nothing of the caller's.
  bool find_pairs(const MatrixFor<Engine>& x, const MatrixFor<Engine, Structure::symmetric>& r) {
    constexpr int first_sweeps = 3, later_rounds = 3;
    constexpr double least_rest = 1e-3;
    const auto wide = widened(r);
    pairs_.start(wide);
    sweep(wide, first_sweeps);
    // A sweep costs far less than a step, so go on while the next few pairs would save one.
    for (int round = 0; round < later_rounds; ++round) {
      if (steps_for(ritz_.bound_after(ritz_.settled())) <=
          steps_for(RitzValues::margin * pairs_.sigma(pairs_.size() * 3 / 4)))
        break;
      sweep(wide, 1);
    }
    Index k = ritz_.settled();
    const int steps = steps_for(ritz_.bound_after(k));
    // A residual goes into the result, so a pair that has much of one must earn its place.
    while (k > 0 && !ritz_.is_within(small_residual, k - 1) &&
           steps_for(ritz_.bound_after(k - 1)) == steps)
      --k;
    bound_ = ritz_.bound_after(k);
    double rest = engine_.value(trace(r));
    for (Index i = 0; i < k; ++i) rest -= pairs_.value(i);
    // Otherwise one run amplifies the rounding of X 485 times, which a small result cannot bear.
    shrinks_x_ = is_narrow || rest < least_rest;
    if constexpr (std::is_same_v<typename Engine::value_type, float>) {
      shrinks_x_ = shrinks_x_ || (engine_.gemm.precision == Precision::int16 && !has_few_ties(r)) ||
                   !has_enough_columns(x, Placement(ranks_));
    }
    pairs_.keep(k);
    return steps <= most_steps();
  }

  /// Takes all steps, or none if a check fails. X is then as before, but R and Y are not.
  Taken run(MatrixFor<Engine>& x, MatrixFor<Engine>& y, GramMatrices<Engine> g) {
    if (shrinks_x_) {
      if (!shrink_pairs(x, y)) return {};
      form_gram(engine_, g.r, y, ranks_);
    } else if constexpr (!is_narrow) {
      pairs_.replace_in(g.r, true, 1 / (bound_ * bound_), [](Index) { return 0; });
    }
    const ShortSchedule schedule = begin_run(g);
    const std::span steps = schedule.steps();
    if (steps.empty()) return {};
    take_run(short_side_, g, steps.data(), true);
    if (shrinks_x_) {
      engine_.assign(x, g.q * y);
    } else if constexpr (!is_narrow) {
      // Along the pairs Q's rounding would meet X's largest values, so it is projected out first.
      const auto result = [&](Index i) { return image(steps_, pairs_.sigma(i)); };
      pairs_.replace_in(g.q, false, 1 / bound_,
                        [&](Index i) { return result(i) / pairs_.sigma(i); });
      const Probe<Exact> probe(exact_, memory_);
      // By strips, which the probe reads while they are in a CPU's cache.
      const Index strip = 8 * x.rows() * engine_.executor.workers();
      for (Index first = 0; first < x.cols(); first += strip) {
        const Index count = lesser(strip, x.cols() - first);
        engine_.assign(y.col_range(first, count), g.q * x.col_range(first, count));
        probe.read(y, first, count);
      }
      // Real momenta stay below these. Four steps mean a flat spectrum, on which PyTorch has
      // little error, and `fast` may have only a fifth of that.
      const double largest_defect = schedule.size() < 4 ? 0.12 : 0.055;
      if (!(probe.defect(g, steps.back(), pairs_, result, Placement(ranks_)) <= largest_defect))
        return {};
      swap_values(x, y);
    }
    return {schedule.size(), 1, static_cast<int>(pairs_.size())};
  }

  /// Either ending, with as many pairs as there can be.
  void rehearse(const MatrixFor<Engine>& x, const MatrixFor<Engine>& y,
                const GramMatrices<Engine>& g) {
    sweep(widened(g.r), 1);
    shrink_pairs(x, y);
    if constexpr (!is_narrow) pairs_.replace_in(g.q, false, 1, [](Index) { return 0; });
    const Probe<Exact> probe(exact_, memory_);
    form_gram(engine_, g.r, y, ranks_);
    begin_step(short_side_, g, steps_.front(), false);
    engine_.assign(y, g.q * x);
  }

 private:
  static constexpr double small_residual = 0.003;  // over the eigenvalue

  void sweep(const MatrixFor<Exact, Structure::symmetric>& r, int times) {
    const Column<Real> residuals = pairs_.sweep(r, times);
    ritz_.set(pairs_.size(), pairs_.values().at, residuals.at);
  }

  [[nodiscard]] int steps_for(double bound) const {
    bound = greater(bound, ritz_.least_bound());
    const int steps = ShortSchedule(steps_, bound, bound).size();
    return steps == 0 ? max_steps : steps;
  }

  /// No probe follows a run on a shrunken X, so it is no longer than a plain one.
  [[nodiscard]] int most_steps() const { return shrinks_x_ ? 3 : ShortSchedule::most_steps; }

  /// The matrix itself, or a copy of a 16-bit one.
  template <AnyMatrix A>
  [[nodiscard]] auto widened(const A& a) const {
    if constexpr (is_narrow) {
      const auto copy = memory_.wide.col_range(0, a.cols());
      exact_.assign(copy, axes::map(Unchanged{}, a));
      return MatrixFor<Exact, A::structure>(operand_in(copy));
    } else {
      return a;
    }
  }

  /// Y is X / bound, but each pair's singular value is a small one with the same image.
  bool shrink_pairs(const MatrixFor<Engine>& x, const MatrixFor<Engine>& y) {
    const MatrixFor<Exact> wide = widened(x);
    if constexpr (std::is_same_v<typename Engine::value_type, Float16>)
      exact_.assign(wide, axes::map(AddLost{}, wide, y));
    const auto top = memory_.top.row_range(0, pairs_.size());
    pairs_.refine(wide, top);
    std::array<double, largest_block> small{};
    for (Index i = 0; i < pairs_.size(); ++i) small.at(i) = pairs_.sigma(i);
    if (!engine_.rehearses() && !replace_by_preimages(steps_, bound_, small)) return false;
    const auto removed = [&](Index i) {
      return pairs_.sigma(i) > bound_ ? 1 - small.at(i) / pairs_.sigma(i) : 0;
    };
    exact_.assign(top, pairs_.vectors() * wide);
    exact_.assign(pairs_.spare(), pairs_.diagonal_of(removed) * pairs_.vectors());
    const auto shrunken = (wide - transposed(pairs_.spare()) * top) / bound_;
    if constexpr (is_narrow) {
      exact_.assign(wide, shrunken);
      exact_.assign(y, axes::map(Unchanged{}, wide));
    } else {
      exact_.assign(y, shrunken);
    }
    return true;
  }

  /// Begins the first step of a schedule that is right for every singular value left in R, if there
  /// is one. The bound is only an estimate, until that step's products prove another.
  [[nodiscard]] ShortSchedule begin_run(const GramMatrices<Engine>& g) const {
    const ShortSchedule likely(steps_, bound_, bound_);
    begin_step(short_side_, g, likely.steps().front(), false);
    form_chebyshev(engine_, g, likely.steps().front());
    const double proven = bound_ * proven_bound(pairs_.agreed_norm(engine_, g.q));
    if (likely.serves(proven)) return likely;
    const ShortSchedule safe(steps_, proven, bound_, most_steps());
    if (safe.size() > 0) begin_step(short_side_, g, safe.steps().front(), false);
    return safe;
  }

  const Engine& engine_;
  Engine short_side_;
  const Exact& exact_;
  std::span<const Step> steps_;
  Collectives* ranks_;
  const DeflationMemory<Exact>& memory_;
  LeadingPairs<Exact> pairs_;
  RitzValues ritz_;
  double bound_ = 1;  // on the singular values beside the pairs
  bool shrinks_x_ = false;
};

/// Nothing if deflation would save no step, and R and Y are as before. No steps if a check fails.
template <AnyEngine Engine>
std::optional<Taken> deflate(const Engine& engine, const PolarPlan& plan, PolarMatrices<Engine>& m,
                             Collectives* ranks) {
  const Arena::Scope scope(*engine.arena);
  const auto exact = engine.in_full_precision();
  const DeflationMemory memory(exact, m.x.rows(), m.x.cols(),
                               sizeof(typename Engine::value_type) == 2);
  Deflater deflater(engine, exact, memory, std::span<const Step>(plan.steps), ranks);
  if (engine.rehearses()) {
    deflater.rehearse(m.x, m.y, m.gram);
    return std::nullopt;
  }
  if (!deflater.find_pairs(m.x, m.gram.r)) return std::nullopt;
  return deflater.run(m.x, m.y, m.gram);
}

}  // namespace kmuon::detail
