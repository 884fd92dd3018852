// Deflation on a GPU, where a batch must share its launches, and so its coefficients.
//
// All matrices have one bound, and one short schedule. In each, every singular value above the
// bound gives way to one below it that has the same image. A matrix with too many of those takes
// the plain steps, and so does one that fails a check. The host waits twice, and the GPU has other
// work both times.
#pragma once

#include <vector>

#include <kmuon/functions/deflation/batch_pairs.hpp>
#include <kmuon/functions/deflation/eigenvalue_bound.hpp>
#include <kmuon/functions/deflation/ritz_values.hpp>

namespace kmuon::detail {

template <AnyEngine Engine>
class BatchDeflater {
 public:
  /// With `ranks`, the batch is one matrix.
  BatchDeflater(const Engine& engine, const PolarPlan& plan, const PolarMatrices<Engine>& all,
                Collectives* ranks)
      : engine_(engine),
        plan_(plan),
        all_(all),
        steps_(plan.steps),
        ranks_(ranks),
        pairs_(engine, all.x.rows(), all.x.cols()),
        count_(all.x.batch()),
        block_(pairs_.block),
        bound_(plan.batch_bound / room),
        schedule_(steps_, (bound_ + plan.batch_bound) / 2, bound_),
        notes_(reinterpret_cast<Real*>(engine.take_notes(count_ * notes_each))) {}

  /// normalize(first, count) writes those X again. Returns whether the results are in X, or in Y.
  template <class Normalizing, class Reporting>
  bool run(const Normalizing& normalize, const Reporting& report) const {
    form_gram(engine_, all_.gram.r, all_.x, ranks_);
    pairs_.find(all_.gram.r, numbers(0, block_), numbers(block_, block_), ranks_);
    if (engine_.rehearses()) return rehearse();
    fetch_notes([&] { pairs_.project(all_.x); });

    std::vector<Taken> taken(count_);
    for (Index i = 0; i < count_; ++i) taken[i] = choose_shares(on_host(i));
    const auto take_plain_steps = [&](Index first, Index count) {
      PolarMatrices<Engine> m = all_.range(first, count);
      const Taken plain = take_runs(engine_, plan_, m, count, plan_.has_lost, ranks_);
      for (Index i = first; i < first + count; ++i) report(i, plain);
      return plain.runs % 2 == 0;  // X and Y trade places in each run
    };
    if (std::ranges::none_of(taken, &Taken::runs)) return take_plain_steps(0, count_);
    engine_.notes->upload(*engine_.executor.exec);
    pairs_.weigh(numbers(0, block_));

    const auto deflates = [&](Index i) { return taken[i].runs > 0; };
    for_ranges(deflates, [&](Index first, Index count) { begin_run(first, count); });
    measure_pairs();
    fetch_notes(
        [&] { for_ranges(deflates, [&](Index first, Index count) { end_run(first, count); }); });

    const auto take_plain_steps_to_y = [&](Index first, Index count) {
      const PolarMatrices<Engine> m = all_.range(first, count);
      if (take_plain_steps(first, count)) engine_.assign(m.y, m.x);
    };
    const auto has_failed = [&](Index i) { return deflates(i) && !passes(on_host(i), taken[i]); };
    for (Index i = 0; i < count_; ++i) {
      if (deflates(i) && !has_failed(i)) report(i, taken[i]);
    }
    for_ranges(has_failed, [&](Index first, Index count) {
      const PolarMatrices<Engine> m = all_.range(first, count);
      normalize(first, count);
      form_gram(engine_, m.gram.r, m.x, ranks_);
      take_plain_steps_to_y(first, count);
    });
    for_ranges([&](Index i) { return !deflates(i); }, take_plain_steps_to_y);
    return false;
  }

 private:
  using Real = typename BatchPairs<Engine>::Real;
  using Full = typename BatchPairs<Engine>::Full;

  template <class T>
  static constexpr bool stores = std::is_same_v<typename Engine::value_type, T>;

  // The proven bound is up to 1.25 times the true one, if thousands of singular values lie near it.
  // In fp16 a smaller bound also leaves less of R's rounding, which `fast` needs on short sides.
  // The schedule is fitted to half of the room: it serves the rest, and has half of the error.
  static constexpr double room = stores<Float16> ? 1.4 : 1.25;

  // Numbers that go between the host and the GPU, for each matrix.
  static constexpr Index notes_each = Index{4} * largest_small_side;

  /// Every way that a matrix can take.
  [[nodiscard]] bool rehearse() const {
    pairs_.project(all_.x);
    begin_run(0, count_);
    measure_pairs();
    end_run(0, count_);
    PolarMatrices<Engine> m = all_;
    return take_runs(engine_, plan_, m, count_, plan_.has_lost, ranks_).runs % 2 == 0;
  }

  void measure_pairs() const {
    pairs_.measure(all_.gram.r, numbers(block_, block_), numbers(2 * block_, block_),
                   numbers(3 * block_, block_));
  }

  /// A column of the notes' numbers.
  [[nodiscard]] Full numbers(Index offset, Index size) const {
    return numbers(offset, size, 0, count_);
  }
  [[nodiscard]] Full numbers(Index offset, Index size, Index first, Index count) const {
    return Full({notes_ + first * notes_each + offset, count, size, 1, notes_each, 1, 1});
  }
  [[nodiscard]] Real* on_host(Index matrix) const {
    return reinterpret_cast<Real*>(&(*engine_.notes)[0]) + matrix * notes_each;
  }
  /// Every rank must take the same way, though a vendor's products may round differently on each.
  void fetch_notes(FunctionRef<> queue_more) const {
    if (ranks_ != nullptr) ranks_->broadcast(operand_in(numbers(0, 4 * block_)).tensor());
    const auto& exec = *engine_.executor.exec;
    engine_.notes->download(exec, [&] { blas::wait_behind(exec, queue_more); });
  }

  /// Calls body(first, count) for each longest range of chosen matrices.
  template <class IsChosen, class Body>
  void for_ranges(const IsChosen& is_chosen, const Body& body) const {
    for (Index first = 0, end = 0; first < count_; first = ++end) {
      while (end < count_ && is_chosen(end)) ++end;
      if (end > first) body(first, end - first);
    }
  }

  /// Replaces a matrix's Ritz values by what X / bound is to lose of each pair, and their residuals
  /// by the eigenvalues that this is to leave. Returns no runs if the matrix cannot be deflated.
  [[nodiscard]] Taken choose_shares(Real* notes) const {
    RitzValues ritz(steps_);
    ritz.set(block_, notes, notes + block_);
    const bool has_nan = std::isnan(notes[0]);
    std::fill_n(notes, 2 * block_, Real{0});
    const Index settled = ritz.settled();
    if (has_nan || !(ritz.bound_after(settled) <= bound_)) return {};
    std::array<double, largest_small_side> small{};
    int k = 0;
    for (; k < settled && ritz.sigma(k) > bound_; ++k) small.at(k) = ritz.sigma(k);
    if (!replace_by_preimages(steps_, bound_, small)) return {};
    for (int i = 0; i < k; ++i) {
      notes[i] = static_cast<Real>((1 - small.at(i) / ritz.sigma(i)) / bound_);
      notes[block_ + i] = static_cast<Real>(std::pow(small.at(i) / bound_, 2));
    }
    return {schedule_.size(), 1, k};
  }

  /// Whether the bound is proven, and each pair has come out as planned. One may not have, where
  /// the rounding errors of R or of the shrinking line up.
  [[nodiscard]] bool passes(const Real* notes, Taken taken) const {
    // Over its eigenvalue, a pair's residual turns its image. The error of the eigenvalue itself
    // moves that image about twice as far. bf16 rounds eight times as much as fp16.
    constexpr double rounding = stores<BFloat16> ? 8 : 1;
    constexpr double largest_turn = 0.028 * rounding, largest_move = 0.012 * rounding;
    double turns = 0;  // in the 4-norm, where one bad pair stands out from the noise in all others
    for (Index i = 0; i < taken.pairs; ++i) {
      const double planned = notes[block_ + i];
      if (!(std::abs(notes[2 * block_ + i]) <= largest_move * planned)) return false;
      turns += std::pow(notes[3 * block_ + i] / planned, 4);
    }
    return std::pow(turns, 0.25) <= largest_turn && schedule_.serves(bound_ * proven_bound(*notes));
  }

  /// Shrinks X, and leaves in the notes the norm that proves the bound.
  void begin_run(Index first, Index count) const {
    const PolarMatrices<Engine> m = all_.range(first, count);
    pairs_.shrink(m.x, first, 1 / bound_);
    if (plan_.has_lost) engine_.assign(m.x, m.x + unit_of_lost / bound_ * m.y);
    form_gram(engine_, m.gram.r, m.x, ranks_);
    begin_step(engine_.among(ranks_), m.gram, schedule_.steps().front(), false);
    form_chebyshev(engine_, m.gram, schedule_.steps().front());
    engine_.assign(m.column, row_norms(m.gram.q));
    engine_.in_full_precision().assign(numbers(0, 1, first, count), frobenius_norm(m.column));
  }

  void end_run(Index first, Index count) const {
    PolarMatrices<Engine> m = all_.range(first, count);
    take_run(engine_.among(ranks_), m.gram, schedule_.steps().data(), true);
    engine_.assign(m.y, m.gram.q * m.x);
  }

  const Engine& engine_;
  const PolarPlan& plan_;
  PolarMatrices<Engine> all_;
  std::span<const Step> steps_;
  Collectives* ranks_;
  BatchPairs<Engine> pairs_;
  Index count_, block_;
  double bound_;  // on the singular values that are left, and the unit of a shrunken X
  ShortSchedule schedule_;
  Real* notes_;  // on the device
};

}  // namespace kmuon::detail
