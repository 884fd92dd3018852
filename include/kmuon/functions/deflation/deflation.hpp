// Deflation: the same function of X in fewer steps. A few large singular values hold most of a
// momentum's norm. With those treated exactly, the others are so small that the first steps merge.
//
// The engine works on a batch, and leaves notes on each matrix. The host reads those, and picks
// each matrix's way by that matrix's values alone. A way is a bound β and an ending. A CPU's batch
// is one matrix. For a GPU, each reading is a wait: in fp16 there are two for a batch.
//
//     sweep            the leading pairs of R                    leading_pairs.hpp
//     choose_ways      how many pairs count, β, and the ending   ritz_values.hpp
//     begin_short_run  takes the pairs out                       projection.hpp, shrinking.hpp
//     proven_way       nothing above β is left                   eigenvalue_bound.hpp
//     end_short_run    the steps that are left, and the result   short_schedule.hpp
//     finish           all steps, for the matrices that could not be deflated
#pragma once

#include <vector>

#include <kmuon/functions/deflation/eigenvalue_bound.hpp>
#include <kmuon/functions/deflation/projection.hpp>
#include <kmuon/functions/deflation/shrinking.hpp>

namespace kmuon::detail::deflation {

template <AnyEngine Engine>
class Deflater {
 public:
  /// With `ranks`, the batch is one matrix. The planner sees to that, in distributed/costs.cpp.
  Deflater(const Engine& engine, const PolarPlan& plan, const PolarMatrices<Engine>& m,
           Collectives* ranks)
      : plan_(plan),
        count_(m.x.batch()),
        block_(block_for(m.x.rows(), is_narrow)),
        all_{m,
             engine,
             ranks,
             engine.in_full_precision().scratch(block_, m.x.rows()),
             engine.in_full_precision().scratch(block_, m.x.rows()),
             reinterpret_cast<Note*>(engine.arena->take(count_ * Index{sizeof(Note)}))},
        notes_(count_),
        ways_(count_),
        pairs_(count_, block_) {}

  /// normalize(first, count) writes those X again. Returns whether the results are in X, or in Y.
  bool run(FunctionRef<Index, Index> normalize, Report report) {
    const Phase phase("kmuon::deflation");
    form_gram(all_.engine, all_.gram.r, all_.x, all_.ranks);
    start_sweeps(all_);
    sweep(all_, first_sweeps(all_.engine.gemm.precision));
    if constexpr (!is_narrow) survey(all_);
    if (all_.engine.rehearses()) return rehearse();
    choose_ways();
    if (std::ranges::any_of(ways_, &Way::deflates)) take_short_runs();
    return finish(normalize, report);
  }

 private:
  using Range = Matrices<Engine>;
  using Note = typename Range::Note;
  using T = typename Engine::value_type;
  static constexpr bool is_narrow = Range::is_narrow, is_fp16 = std::is_same_v<T, Float16>;

  void choose_ways() {
    fetch_notes();
    for (int round = 0; round < later_sweeps(is_narrow); ++round) {
      if (!sweep_where([&](Index i) { return ritz(i).gains_from_a_sweep(); }, 1, Sweep::on_r))
        break;
    }
    for (Index i = 0; i < count_; ++i) choose_way(i, ending_for(i));
    const auto shrinks = [&](Index i) { return ways_[i].ending == Ending::shrinking; };
    if (!sweep_where(shrinks, sweeps_on_x(is_fp16), Sweep::on_x)) return;
    for (Index i = 0; i < count_; ++i) choose_way(i, ways_[i].ending);
  }

  [[nodiscard]] Ending ending_for(Index i) const {
    if constexpr (!is_narrow) {
      if (may_project(all_.range(i, 1, 0), notes_[i], ritz(i).useful())) return Ending::projection;
    }
    return Ending::shrinking;
  }

  /// The matrix takes the plain steps if that ending would save none.
  void choose_way(Index i, Ending ending) {
    const RitzValues values = ritz(i);
    Note& notes = notes_[i];
    Index& k = pairs_[i] = is_narrow ? values.settled() : values.useful();
    Way way{ending, values.bound_after(k)};
    ways_[i] = {};
    notes.weights = notes.gains = notes.images = {};
    if constexpr (is_narrow) {
      const double rung = plan_.widest_bound / room_for_proof(is_fp16);
      if (!(way.bound <= rung)) return;
      // Fitted to a third of the room, the schedule serves the rest, with a quarter of the error.
      way = {ending, rung, (2 * rung + plan_.widest_bound) / 3};
    }
    if (!way.deflates() || way.schedule(plan_.steps).size() == 0) return;
    if (ending == Ending::projection) {
      plan_projection(plan_.steps, values, k, notes);
    } else {
      while (k > 0 && values.sigma(k - 1) <= way.bound) --k;
      if (!plan_shrinking(plan_.steps, values, k, way.bound, notes)) return;
    }
    ways_[i] = way;
  }

  void take_short_runs() {
    all_.engine.executor.send(std::span<const Note>(notes_), all_.notes);
    for_deflated([&](const Range& m, const Way& way) { begin_short_run(m, way); });
    fetch_notes();
    for (Index i = 0; i < count_; ++i) {
      if (ways_[i].deflates()) ways_[i] = proven_way(i);
    }
    for_deflated([&](const Range& m, const Way& way) { end_short_run(m, way); });
    if (std::ranges::count(ways_, Ending::projection, &Way::ending) == 0) return;
    fetch_notes();
    for (Index i = 0; i < count_; ++i) {
      if (ways_[i].ending == Ending::projection && !passes_probe(notes_[i], steps_of(i)))
        ways_[i] = {Ending::restart};
    }
  }

  /// Takes the pairs out, and begins the first step, whose products prove a bound on what is left.
  void begin_short_run(const Range& m, const Way& way) const {
    if (way.ending == Ending::shrinking) {
      shrink(m, way.bound, plan_.has_lost);
    } else if constexpr (!is_narrow) {
      project(m, way.bound);
    }
    const Step first = way.schedule(plan_.steps).steps().front();
    in_phase("kmuon::polynomial",
             [&] { begin_step(m.engine.among(m.ranks), m.gram, first, false); });
    form_chebyshev(m.engine, m.gram, first);
    m.note_norm(m.gram.q);
  }

  /// One whose schedule is right for every singular value that is left in R.
  [[nodiscard]] Way proven_way(Index i) const {
    const Way& way = ways_[i];
    const double rounding = is_fp16 ? 1 : bf16_over_fp16;
    if (is_narrow && !came_out_as_planned(notes_[i], pairs_[i], rounding)) return {Ending::restart};
    const double proven = way.bound * proven_bound(notes_[i].norm);
    if (way.schedule(plan_.steps).error(proven) <= largest_proven_error) return way;
    const Way wider{way.ending, way.bound, rung_above(proven), true};
    return wider.schedule(plan_.steps).size() > 0 ? wider : Way{Ending::restart};
  }

  void end_short_run(Range m, const Way& way) const {
    const ShortSchedule schedule = way.schedule(plan_.steps);
    in_phase("kmuon::polynomial", [&] {
      take_run(m.engine.among(m.ranks), m.gram, schedule.steps().data(), !way.is_refitted);
    });
    const Phase phase("kmuon::last_product");
    if (way.ending == Ending::shrinking) {
      m.engine.assign(is_narrow ? m.y : m.x, m.gram.q * shrunken(m));
    } else if constexpr (!is_narrow) {
      end_projection(m, way.bound, schedule.steps().back());
    }
  }

  /// The other matrices take the plain steps, and all results come to lie in one buffer.
  bool finish(FunctionRef<Index, Index> normalize, Report report) const {
    std::vector<bool> is_in_x(count_);
    for_ranges(
        [&](Index i) { return ways_[i].ending; },
        [&](Index first, Index count) {
          const Ending ending = ways_[first].ending;
          Range m = all_.range(first, count, 0);
          if (ending == Ending::restart) {
            if (is_narrow) normalize(first, count);
            form_gram(m.engine, m.gram.r, m.x, m.ranks);
          }
          const bool is_plain = !ways_[first].deflates();
          const Taken plain =
              is_plain ? take_runs(m.engine, plan_, m, count, plan_.has_lost, m.ranks) : Taken{};
          for (Index i = first; i < first + count; ++i) {
            report(i, is_plain ? plain : Taken{steps_of(i), 1, static_cast<int>(pairs_[i])});
            // X and Y trade places in each plain run.
            is_in_x[i] = is_plain ? plain.runs % 2 == 0 : ending == Ending::shrinking && !is_narrow;
          }
        });
    if (std::ranges::count(is_in_x, false) == 0) return true;
    for_ranges([&](Index i) -> bool { return is_in_x[i]; },
               [&](Index first, Index count) {
                 const Range m = all_.range(first, count, 0);
                 if (is_in_x[first]) m.engine.assign(m.y, m.x);
               });
    return false;
  }

  /// Every way that a matrix can take, with all pairs. Only their scratch counts.
  [[nodiscard]] bool rehearse() const {
    if (sweeps_on_x(is_fp16) > 0) sweep(all_, 1, Sweep::on_x);
    const Way any{Ending::projection, 1e-9};
    if (any.schedule(plan_.steps).size() > 0) {
      for (const Way& way : {any, Way{Ending::shrinking, any.bound}}) {
        begin_short_run(all_, way);
        end_short_run(all_, way);
      }
    }
    PolarMatrices<Engine> m = all_;
    return take_runs(all_.engine, plan_, m, count_, plan_.has_lost, all_.ranks).runs % 2 == 0;
  }

  /// Returns whether any matrix was chosen.
  template <class IsChosen>
  bool sweep_where(const IsChosen& is_chosen, int times, Sweep on) {
    std::vector<bool> chosen(count_);
    for (Index i = 0; i < count_; ++i) chosen[i] = is_chosen(i);
    if (times == 0 || std::ranges::count(chosen, true) == 0) return false;
    for_ranges([&](Index i) -> bool { return chosen[i]; },
               [&](Index first, Index count) {
                 if (chosen[first]) sweep(all_.range(first, count, block_), times, on);
               });
    fetch_notes();
    return true;
  }

  /// Calls body(matrices, way) for each longest range that is deflated in one way.
  template <class Body>
  void for_deflated(const Body& body) const {
    for_ranges([&](Index i) { return ways_[i]; },
               [&](Index first, Index count) {
                 const Index pairs = std::ranges::max(std::span(pairs_).subspan(first, count));
                 // 16-bit products are quickest on multiples of 8.
                 if (ways_[first].deflates())
                   body(all_.range(first, count, is_narrow ? round_up(pairs, 8) : pairs),
                        ways_[first]);
               });
  }

  /// Calls body(first, count) for each longest range of matrices with one key.
  template <class Key, class Body>
  void for_ranges(const Key& key, const Body& body) const {
    for (Index first = 0, end = 1; first < count_; first = end++) {
      while (end < count_ && key(end) == key(first)) ++end;
      body(first, end - first);
    }
  }

  void fetch_notes() {
    constexpr Index size = sizeof(Note) / sizeof(Real<T>);
    all_.agree(
        typename Range::Full({reinterpret_cast<Real<T>*>(all_.notes), 1, 1, size, 0, size, 1}));
    all_.engine.executor.fetch(all_.notes, std::span(notes_));
  }
  [[nodiscard]] RitzValues<Real<T>> ritz(Index i) const { return {plan_.steps, notes_[i], block_}; }
  [[nodiscard]] int steps_of(Index i) const { return ways_[i].schedule(plan_.steps).size(); }

  const PolarPlan& plan_;
  Index count_, block_;
  Range all_;
  std::vector<Note> notes_;  // the host's copy
  std::vector<Way> ways_;
  std::vector<Index> pairs_;  // that are treated apart
};

}  // namespace kmuon::detail::deflation
