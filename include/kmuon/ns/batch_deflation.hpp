// Deflation on a GPU, where a batch must share its launches, and so its coefficients.
//
// All matrices have one bound, and one short schedule. In each, every singular value above the
// bound gives way to one below it that has the same image. A matrix with too many of those takes
// the plain steps, and so does one that fails a check. The host waits twice, and the GPU has other
// work both times.
#pragma once

#include <vector>

#include <kmuon/ns/batch_pairs.hpp>
#include <kmuon/ns/normalize.hpp>

namespace kmuon::detail {

/// What goes between the host and the GPU, for each matrix of a batch.
template <class Executor>
struct DeflationNotes {
  static constexpr Index each = 4 * largest_small_side;

  DeflationNotes() = default;
  explicit DeflationNotes(Index count)
      : numbers("kmuon::ns::deflation_notes", count * each), taken(count) {}

  TableFor<double, Executor> numbers;  // or floats, with the same count for each matrix
  std::vector<Taken> taken;
};

template <AnyEngine Engine>
class BatchDeflater {
 public:
  using Notes = DeflationNotes<decltype(Engine::executor)>;

  /// `widest` is the largest bound that has a short schedule. With `ranks`, the batch is one
  /// matrix.
  BatchDeflater(const Engine& engine, const Workspace& w, const ThinWorkspace& thin, Notes& notes,
                const PolarOptions& options, double widest, Collectives* ranks)
      : engine_(engine),
        w_(w),
        notes_(notes),
        options_(options),
        steps_(options.steps, options.step_count),
        ranks_(ranks),
        block_(thin.v.rows),
        bound_(widest / room),
        schedule_(steps_, (bound_ + widest) / 2, bound_),
        pairs_(engine, thin, w.count) {}

  /// Returns where the results are, and leaves what each matrix took in the notes.
  Slab run() {
    const PolarMatrices<Engine> all = matrices(0, w_.count);
    GramPlacement<true>{ranks_}.form_gram(engine_, all.gram.r, all.x);
    pairs_.find(all.gram.r, numbers(0, block_), numbers(block_, block_), ranks_);
    fetch_notes([&] { pairs_.project(all.x); });

    const std::span taken = std::span(notes_.taken).first(w_.count);
    for (Index i = 0; i < w_.count; ++i) taken[i] = choose_shares(on_host(i));
    if (std::ranges::none_of(taken, &Taken::runs)) return take_plain_steps(0, w_.count, true);
    notes_.numbers.upload(*engine_.executor.exec);
    pairs_.weigh(numbers(0, block_));

    const auto deflates = [&](Index i) { return taken[i].runs > 0; };
    for_ranges(deflates, [&](Index first, Index count) { begin_run(first, count); });
    pairs_.measure(all.gram.r, numbers(block_, block_), numbers(2 * block_, block_),
                   numbers(3 * block_, block_));
    fetch_notes(
        [&] { for_ranges(deflates, [&](Index first, Index count) { end_run(first, count); }); });

    const auto has_failed = [&](Index i) { return deflates(i) && !passes(on_host(i), taken[i]); };
    for_ranges(has_failed, [&](Index first, Index count) {
      normalize(engine_.executor, w_, options_, first, count);
      take_plain_steps_to_y(first, count, false);
    });
    for_ranges([&](Index i) { return !deflates(i); },
               [&](Index first, Index count) { take_plain_steps_to_y(first, count, true); });
    return w_.y;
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

  [[nodiscard]] PolarMatrices<Engine> matrices(Index first, Index count) const {
    return w_.matrices<Engine>(first, count);
  }

  /// A column of the notes' numbers.
  [[nodiscard]] Full numbers(Index offset, Index size) const {
    return numbers(offset, size, 0, w_.count);
  }
  [[nodiscard]] Full numbers(Index offset, Index size, Index first, Index count) const {
    Real* const data = reinterpret_cast<Real*>(notes_.numbers.on_device());
    return Full({data + first * Notes::each + offset, count, size, 1, Notes::each, 1, 1});
  }
  [[nodiscard]] Real* on_host(Index matrix) const {
    return reinterpret_cast<Real*>(&notes_.numbers[0]) + matrix * Notes::each;
  }
  /// Every rank must take the same way, though a vendor's products may round differently on each.
  void fetch_notes(FunctionRef<> queue_more) const {
    if (ranks_ != nullptr) ranks_->broadcast(operand_in(numbers(0, 4 * block_)).tensor());
    const auto& exec = *engine_.executor.exec;
    notes_.numbers.download(exec, [&] { blas::wait_behind(exec, queue_more); });
  }

  /// Calls body(first, count) for each longest range of chosen matrices.
  template <class IsChosen, class Body>
  void for_ranges(const IsChosen& is_chosen, const Body& body) const {
    for (Index first = 0, end = 0; first < w_.count; first = ++end) {
      while (end < w_.count && is_chosen(end)) ++end;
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
    const PolarMatrices<Engine> m = matrices(first, count);
    pairs_.shrink(m.x, first, 1 / bound_);
    if (options_.has_lost) engine_.assign(m.x, m.x + unit_of_lost / bound_ * m.y);
    GramPlacement<true>{ranks_}.form_gram(engine_, m.gram.r, m.x);
    begin_step(short_side_engine(engine_, ranks_), m.gram, schedule_.steps().front(), false);
    form_chebyshev(engine_, m.gram, schedule_.steps().front());
    engine_.assign(m.column, row_norms(m.gram.q));
    in_full_precision(engine_).assign(numbers(0, 1, first, count), frobenius_norm(m.column));
  }

  void end_run(Index first, Index count) const {
    PolarMatrices<Engine> m = matrices(first, count);
    finish_run(short_side_engine(engine_, ranks_), m.gram, schedule_.steps());
    engine_.assign(m.y, m.gram.q * m.x);
  }

  /// Returns the slab that has the results.
  Slab take_plain_steps(Index first, Index count, bool has_gram) const {
    PolarOptions options = options_;
    options.has_gram = has_gram;
    PolarMatrices<Engine> m = matrices(first, count);
    const Taken taken = polar(engine_, m, options, ranks_);
    std::fill_n(notes_.taken.begin() + first, count, taken);
    return taken.runs % 2 == 0 ? w_.x : w_.y;  // they trade places in each run
  }

  void take_plain_steps_to_y(Index first, Index count, bool has_gram) const {
    if (take_plain_steps(first, count, has_gram).data == w_.y.data) return;
    const PolarMatrices<Engine> m = matrices(first, count);
    engine_.assign(m.y, m.x);
  }

  const Engine& engine_;
  const Workspace& w_;
  Notes& notes_;
  const PolarOptions& options_;
  std::span<const Step> steps_;
  Collectives* ranks_;
  Index block_;
  double bound_;  // on the singular values that are left, and the unit of a shrunken X
  ShortSchedule schedule_;
  BatchPairs<Engine> pairs_;
};

}  // namespace kmuon::detail
