// Runs a local plan on an execution space, in a workspace that it is lent.
#pragma once

#include <algorithm>
#include <exception>
#include <vector>

#include <kmuon/ns/run_batch.hpp>

namespace kmuon::detail {

/// One slot for each problem. The caller fills them in, and uploads them.
template <class Executor>
struct Slots {
  Slots(Index count, std::vector<RuleKernels<Executor>> rules)
      : table("kmuon::ns::slots", count), kernels(std::move(rules)), outcomes(count) {}

  TableFor<Slot, Executor> table;
  std::vector<RuleKernels<Executor>> kernels;  // by rule
  std::vector<Outcome> outcomes;               // of the matrices that are computed here
};

template <class Executor>
class Scheduler {
 public:
  using ExecSpace = typename Executor::execution_space;

  Scheduler(const ExecSpace& exec, LocalPlan plan);

  [[nodiscard]] Index workspace_bytes() const { return workspace_bytes_; }
  /// The caller has waited for the execution space since the last `run`.
  void note_wait() { entries_.note_wait(); }
  /// It passes over slots that are not active. With `ranks`, it is collective.
  void run(Slots<Executor>& slots, std::byte* workspace, std::byte* stage = nullptr,
           Collectives* ranks = nullptr);

 private:
  static constexpr bool on_cpu = Executor::processor == Processor::cpu;

  struct Call {
    Slots<Executor>& slots;
    std::byte* workspace;
    std::byte* stage;
    Collectives* ranks;
    Lookahead* ahead = nullptr;
    DeflationNotes<Executor>* notes = nullptr;
  };

  /// As few batches of each kind as fit, and those of like size.
  void size_batches();
  void run_batch(const Call& call, const Executor& executor, std::span<const Entry> entries,
                 const Entry* on_device, std::span<std::byte> memory) const;
  /// How many of the first entries can be one batch.
  [[nodiscard]] Index batch_size(const Call& call, std::span<const Entry> entries) const;
  void run_shared(const Call& call);
  /// The draw's weights, and the gradients and state of the one that this thread is likely to get
  /// next.
  void look_ahead(const Call& call, Index draw, Lookahead& ahead) const;
  void run_draw(Call call, const Executor& executor, Index draw, int worker) const;
  void run_solo(const Call& call);

  ExecSpace exec_;
  int threads_;
  LocalPlan plan_;
  TableFor<Entry, Executor> entries_;  // the shared ones that are active
  TableFor<Step, Executor> steps_;
  DeflationNotes<Executor> notes_;
  std::vector<Index> batch_sizes_;        // by kind
  std::vector<WorkSharingGroup> groups_;  // by thread
  bool looks_ahead_ = false;
  Index solo_bytes_ = 0;
  Index workspace_bytes_ = 0;
};

template <class Executor>
Scheduler<Executor>::Scheduler(const ExecSpace& exec, LocalPlan plan)
    : exec_(exec),
      threads_(Executor(exec).workers()),
      plan_(std::move(plan)),
      batch_sizes_(plan_.kinds.size()),
      groups_(threads_) {
  plan_.divide_among(threads_);
  entries_ = {"kmuon::ns::entries", std::ssize(plan_.shared)};
  steps_ = {"kmuon::ns::steps", std::ssize(plan_.steps)};
  for (Index i = 0; i < std::ssize(plan_.steps); ++i) steps_[i] = plan_.steps[i];
  steps_.upload(exec_);
  size_batches();
  // Measured. While a cache holds all weights, gradients and state, prefetching only costs.
  constexpr Index most_cached_elements = Index{2} << 20;
  Index elements = 0;
  for (const Entry& entry : plan_.solo)
    elements += plan_.kinds[entry.kind].slice.rows * plan_.kinds[entry.kind].slice.columns;
  looks_ahead_ = elements > most_cached_elements;
  std::pair<int, Index> last;
  for (Index i = 0; i < plan_.draws(); ++i) {
    const auto own = std::pair(plan_.draw(i)[0].kind, std::ssize(plan_.draw(i)));
    if (std::exchange(last, own) == own) continue;
    for (const Index count : {Index{1}, own.second})  // others may have no gradient
      solo_bytes_ = std::max(solo_bytes_, bytes_for<Executor>(plan_.kinds[own.first], count, 1));
  }
  workspace_bytes_ =
      std::max(workspace_bytes_, std::min<Index>(threads_, plan_.draws()) * solo_bytes_);
}

template <class Executor>
void Scheduler<Executor>::size_batches() {
  const Index room = Executor(exec_).batch_bytes();
  Index most_deflated = 0;
  for (const Entry& entry : plan_.shared) ++batch_sizes_[entry.kind];
  for (std::size_t i = 0; i < plan_.kinds.size(); ++i) {
    const BatchPlan& kind = plan_.kinds[i];
    const auto bytes = [&](Index size) { return bytes_for<Executor>(kind, size, threads_); };
    const Index count = batch_sizes_[i];
    if (count == 0) continue;
    Index most = plan_.is_sliced() ? count : 1;
    while (most < count && !kind.is_alone && bytes(most + 1) <= room) ++most;
    batch_sizes_[i] = ceil_div(count, ceil_div(count, most));
    for (Index size = 1; size <= batch_sizes_[i]; ++size)  // an interleaved one may take the most
      workspace_bytes_ = std::max(workspace_bytes_, bytes(size));
    if (kind.batch_bound > 0) most_deflated = std::max(most_deflated, batch_sizes_[i]);
  }
  if (most_deflated > 0) notes_ = DeflationNotes<Executor>(most_deflated);
}

template <class Executor>
void Scheduler<Executor>::run(Slots<Executor>& slots, std::byte* workspace, std::byte* stage,
                              Collectives* ranks) {
  run_shared({slots, workspace, stage, ranks, nullptr, &notes_});
  run_solo({slots, workspace, stage, ranks});
}

template <class Executor>
void Scheduler<Executor>::run_batch(const Call& call, const Executor& executor,
                                    std::span<const Entry> entries, const Entry* on_device,
                                    std::span<std::byte> memory) const {
  const BatchPlan& kind = plan_.kinds[entries[0].kind];
  const BatchRun<Executor> batch{executor,
                                 kind,
                                 call.slots.kernels[kind.problem.rule],
                                 kind.in_teams ? steps_.on_device() : plan_.steps.data(),
                                 {call.slots.table.on_device(), on_device, call.stage},
                                 call.slots.table[entries[0].slot].clock,
                                 call.ranks,
                                 call.ahead,
                                 call.notes,
                                 entries.data()};
  const Taken of_all = batch.run(std::ssize(entries), memory);
  if (kind.options.tolerance == 0 && !kind.choice.may_deflate) return;
  for (const Entry& entry : entries) {
    const Taken taken = kind.batch_bound > 0 ? call.notes->taken[&entry - entries.data()] : of_all;
    Outcome& outcome = call.slots.outcomes[entry.slot];
    Kokkos::atomic_fetch_max(&outcome.most.steps, taken.steps);
    Kokkos::atomic_fetch_max(&outcome.most.runs, taken.runs);
    Kokkos::atomic_fetch_max(&outcome.most.pairs, taken.pairs);
    if (!outcome.ranks.empty()) outcome.ranks[entry.corner.matrix] = taken.rank;
  }
}

template <class Executor>
Index Scheduler<Executor>::batch_size(const Call& call, std::span<const Entry> entries) const {
  const auto clock = [&](const Entry& entry) { return call.slots.table[entry.slot].clock; };
  const bool sees_clock = plan_.kinds[entries[0].kind].problem.work->function;
  const auto fits = [&](const Entry& entry) {
    return entry.kind == entries[0].kind && (!sees_clock || clock(entry) == clock(entries[0]));
  };
  return std::ranges::find_if_not(entries, fits) - entries.begin();
}

template <class Executor>
void Scheduler<Executor>::run_shared(const Call& call) {
  Index count = 0;
  for (const Entry& entry : plan_.shared) {
    if (call.slots.table[entry.slot].active) entries_[count++] = entry;
  }
  entries_.upload(exec_);
  for (Index first = 0, size = 0; first < count; first += size) {
    const Entry* const leader = &entries_[first];
    size = batch_size(call, std::span(leader, std::min(count - first, batch_sizes_[leader->kind])));
    run_batch(call, Executor(exec_, threads_), std::span(leader, size),
              entries_.on_device() + first, std::span(call.workspace, workspace_bytes_));
  }
}

template <class Executor>
void Scheduler<Executor>::look_ahead(const Call& call, Index draw, Lookahead& ahead) const {
  static_assert(most_lanes * (max_state + 2) <= Lookahead::capacity);
  ahead.count = 0;
  for (const Index i : {draw + threads_, draw}) {
    for (const Entry& entry : i < plan_.draws() ? plan_.draw(i) : std::span<const Entry>()) {
      const Slot& slot = call.slots.table[entry.slot];
      if (!slot.active || entry.is_staged || !slot.rows_adjoin(slot.block.columns)) continue;
      const Position at = slot.block.within_stack(entry.corner);
      const auto add = [&](Source all) {
        const Index bytes = slot.block.rows * slot.block.columns * size_of(all.type);
        if (all.stride == 1) ahead.spans[ahead.count++] = {all.data, all.data + bytes};
      };
      add((i == draw ? slot.weight : slot.gradient).read(at).from(0));
      for (int b = 0; i != draw && b < slot.state_count; ++b)
        add(slot.row_of(slot.buffers[b], at).to_read().from(0));
    }
  }
}

template <class Executor>
void Scheduler<Executor>::run_draw(Call call, const Executor& executor, Index draw,
                                   int worker) const {
  Lookahead ahead;
  if (looks_ahead_ && plan_.draw(draw).size() > 1) look_ahead(call, draw, *(call.ahead = &ahead));
  std::array<Entry, most_lanes> active;
  const auto is_active = [&](const Entry& entry) { return call.slots.table[entry.slot].active; };
  std::span<const Entry> rest(
      active.begin(), std::ranges::copy_if(plan_.draw(draw), active.begin(), is_active).out);
  for (Index size = 0; !rest.empty(); rest = rest.subspan(size)) {
    size = batch_size(call, rest);
    run_batch(call, executor, rest.first(size), rest.data(),
              std::span(call.workspace + worker * solo_bytes_, solo_bytes_));
  }
}

template <class Executor>
void Scheduler<Executor>::run_solo([[maybe_unused]] const Call& call) {
  if constexpr (on_cpu) {
    const Index count = plan_.draws();
    const auto flops_of = [this](const Entry& entry) { return plan_.kinds[entry.kind].flops; };
    const Index helpers = count > 0 && gains_from_help(flops_of(plan_.solo[0])) ? threads_ - 1 : 0;
    std::atomic<Index> begun = 0;
    std::atomic_flag has_failed;
    std::exception_ptr failure;  // of a rule's function, which must not leave its thread
    for (WorkSharingGroup& group : groups_) group.clear();
    const auto take = [&](int worker, Index i) {
      if (i >= count) {
        while (i == worker && begun < count) std::this_thread::yield();
        return WorkSharingGroup::help(groups_);
      }
      const Entry& entry = plan_.draw(i).front();
      // The scratch of several matrices has no room for helpers.
      const bool takes_help =
          helpers > 0 && plan_.draw(i).size() == 1 && gains_from_help(flops_of(entry));
      WorkSharingGroup* const group = takes_help ? &groups_[worker] : nullptr;
      if (group != nullptr) group->open(flops_of(entry));
      if (helpers > 0 && i == worker) ++begun;
      try {
        run_draw(call, Executor(group), i, worker);
      } catch (...) {
        if (!has_failed.test_and_set()) failure = std::current_exception();
      }
      if (group != nullptr) group->close();
    };
    Executor(exec_, threads_).deal("kmuon::ns::matrix_per_thread", count + helpers, take);
    if (failure) std::rethrow_exception(failure);
  }
}

#define KMUON_SCHEDULER(Space, prefix) prefix template class Scheduler<ExecutorFor<Space>>;
KMUON_FOR_DEFAULT_SPACES(KMUON_SCHEDULER, extern)

}  // namespace kmuon::detail
