// Runs a local plan on an execution space, in a workspace that it is lent.
#pragma once

#include <algorithm>
#include <exception>
#include <set>
#include <vector>

#include <kmuon/batch/local_plan.hpp>
#include <kmuon/batch/run_batch.hpp>
#include <kmuon/exec/table.hpp>

namespace kmuon::detail {

/// One slot for each problem. The caller fills them in, and uploads them.
template <class Executor>
struct Slots {
  Slots(Index count, std::vector<RuleKernels<Executor>> rules)
      : table("kmuon::ns::slots", count), kernels(std::move(rules)), outcomes(count) {}

  Table<Slot, Executor> table;
  std::vector<RuleKernels<Executor>> kernels;  // by rule
  std::vector<Outcome> outcomes;               // of the matrices that are computed here
};

/// The memory of one rank's schedulers, which take turns.
struct Workspace {
  std::byte* data = nullptr;
  std::vector<Arena> arenas{};  // for all threads together, and then for each
};

template <class Executor>
class Scheduler {
 public:
  using ExecSpace = typename Executor::execution_space;

  Scheduler(const ExecSpace& exec, LocalPlan plan, std::span<const RuleKernels<Executor>> kernels);

  [[nodiscard]] Index workspace_bytes() const { return workspace_bytes_; }
  /// Takes batches that need at most `room`, or else the smallest. Returns what they need.
  Index fit(std::span<const RuleKernels<Executor>> kernels, Index room);
  /// It passes over slots that are not active. With `ranks`, it is collective.
  void run(Slots<Executor>& slots, Workspace& workspace, std::byte* stage = nullptr,
           Collectives* ranks = nullptr);

 private:
  static constexpr bool on_cpu = Executor::processor == Processor::cpu;

  struct Call {
    Slots<Executor>& slots;
    Workspace& workspace;
    std::byte* stage;
    Collectives* ranks;
  };

  /// As few batches of each function as fit, and those of like size.
  void size_batches(std::span<const RuleKernels<Executor>> kernels, Index room);
  void run_entries(const Call& call, const Executor& executor, std::span<const Entry> entries,
                   const Entry* on_device, Arena& arena) const;
  /// How many of the first entries can be one batch.
  [[nodiscard]] Index batch_size(const Call& call, std::span<const Entry> entries) const;
  void run_shared(const Call& call);
  void run_thread_batch(const Call& call, const Executor& executor, Index number, int worker) const;
  void run_per_thread(const Call& call);

  ExecSpace exec_;
  int threads_;
  LocalPlan plan_;
  Table<Entry, Executor> entries_;        // the shared ones that are active
  std::vector<Index> batch_sizes_;        // by function
  std::vector<WorkSharingGroup> groups_;  // by thread
  Index thread_bytes_ = 0;
  Index workspace_bytes_ = 0;
};

template <class Executor>
Scheduler<Executor>::Scheduler(const ExecSpace& exec, LocalPlan plan,
                               std::span<const RuleKernels<Executor>> kernels)
    : exec_(exec), threads_(Executor(exec).workers()), plan_(std::move(plan)), groups_(threads_) {
  plan_.divide_among(threads_);
  blas::start_library(exec);
  std::pair<int, Index> last;
  for (Index i = 0; i < plan_.thread_batches(); ++i) {
    const auto own =
        std::pair(plan_.thread_batch(i)[0].function, std::ssize(plan_.thread_batch(i)));
    if (std::exchange(last, own) == own) continue;
    const MatrixFunction& function = plan_.functions[own.first];
    for (const Index count : {Index{1}, own.second}) {  // others may have no gradient
      const Rehearsal alone =
          rehearse_batch(Executor(exec_, 1), function, kernels[function.problem.rule], count);
      thread_bytes_ = std::max(thread_bytes_, alone.bytes);
    }
  }
  fit(kernels, INT64_MAX);
}

template <class Executor>
Index Scheduler<Executor>::fit(std::span<const RuleKernels<Executor>> kernels, Index room) {
  workspace_bytes_ = std::min<Index>(threads_, plan_.thread_batches()) * thread_bytes_;
  if (workspace_bytes_ > room) {
    plan_.share_all();
    workspace_bytes_ = 0;
  }
  if (entries_.size() < std::ssize(plan_.shared)) {
    entries_ = {"kmuon::ns::entries", std::ssize(plan_.shared)};
    std::ranges::copy(plan_.shared, entries_.on_host());
    entries_.upload(exec_);
  }
  size_batches(kernels, room);
  return workspace_bytes_;
}

template <class Executor>
void Scheduler<Executor>::size_batches(std::span<const RuleKernels<Executor>> kernels, Index room) {
  const Executor executor(exec_, threads_);
  const Index enough = lesser(room, executor.batch_bytes());
  batch_sizes_.assign(plan_.functions.size(), 0);
  for (const Entry& entry : plan_.shared) ++batch_sizes_[entry.function];
  for (std::size_t i = 0; i < plan_.functions.size(); ++i) {
    const MatrixFunction& function = plan_.functions[i];
    const auto rehearse = [&](Index size) {
      return rehearse_batch(executor, function, kernels[function.problem.rule], size);
    };
    const Index count = batch_sizes_[i];
    if (count == 0) continue;
    const bool goes_singly =
        function.is_alone || (function.lanes > 1 && rehearse(function.lanes).bytes > room);
    Index most = plan_.is_sliced() ? count : 1;
    for (Index too_many = goes_singly ? 0 : count + 1; most + 1 < too_many;) {
      const Index middle = (most + too_many) / 2;
      (rehearse(middle).bytes <= enough ? most : too_many) = middle;
    }
    const Index size = batch_sizes_[i] = ceil_div(count, ceil_div(count, most));
    // Some may have no gradient, and an interleaved batch may take more than a larger one.
    for (const Index active : std::set{Index{1}, std::min(function.lanes, size), size})
      workspace_bytes_ = std::max(workspace_bytes_, rehearse(active).bytes);
  }
}

template <class Executor>
void Scheduler<Executor>::run(Slots<Executor>& slots, Workspace& workspace, std::byte* stage,
                              Collectives* ranks) {
  std::vector<Arena>& arenas = workspace.arenas;
  if (arenas.empty()) arenas.push_back(Arena::in<ExecSpace>());
  arenas.resize(std::max<std::size_t>(arenas.size(), 1 + threads_));
  arenas[0].lend(std::span(workspace.data, workspace_bytes_));
  const Call call{slots, workspace, stage, ranks};
  const OuterPhase phase("kmuon::matrices");
  run_shared(call);
  run_per_thread(call);
}

template <class Executor>
void Scheduler<Executor>::run_entries(const Call& call, const Executor& executor,
                                      std::span<const Entry> entries, const Entry* on_device,
                                      Arena& arena) const {
  const MatrixFunction& function = plan_.functions[entries[0].function];
  Slots<Executor>& slots = call.slots;
  run_batch(make_engine<float>(executor, EngineKind::portable, Precision::fp32, arena), function,
            slots.kernels[function.problem.rule],
            {std::ssize(entries),
             {slots.table.on_device(), on_device, call.stage},
             entries,
             &slots.table[entries[0].slot],
             slots.outcomes,
             call.ranks});
  arena.join_blocks();
}

template <class Executor>
Index Scheduler<Executor>::batch_size(const Call& call, std::span<const Entry> entries) const {
  const auto clock = [&](const Entry& entry) { return call.slots.table[entry.slot].clock; };
  const bool sees_clock = plan_.functions[entries[0].function].problem.has_function();
  const auto fits = [&](const Entry& entry) {
    return entry.function == entries[0].function &&
           (!sees_clock || clock(entry) == clock(entries[0]));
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
    size = batch_size(call,
                      std::span(leader, std::min(count - first, batch_sizes_[leader->function])));
    run_entries(call, Executor(exec_, threads_), std::span(leader, size),
                entries_.on_device() + first, call.workspace.arenas[0]);
  }
}

template <class Executor>
void Scheduler<Executor>::run_thread_batch(const Call& call, const Executor& executor, Index number,
                                           int worker) const {
  Arena& arena = call.workspace.arenas[1 + worker];
  arena.lend(std::span(call.workspace.data + worker * thread_bytes_, thread_bytes_));
  std::array<Entry, most_lanes> active;
  const auto is_active = [&](const Entry& entry) { return call.slots.table[entry.slot].active; };
  std::span<const Entry> rest(
      active.begin(),
      std::ranges::copy_if(plan_.thread_batch(number), active.begin(), is_active).out);
  for (Index size = 0; !rest.empty(); rest = rest.subspan(size)) {
    size = batch_size(call, rest);
    run_entries(call, executor, rest.first(size), rest.data(), arena);
  }
}

template <class Executor>
void Scheduler<Executor>::run_per_thread([[maybe_unused]] const Call& call) {
  if constexpr (on_cpu) {
    const Index count = plan_.thread_batches();
    const auto flops_of = [this](const Entry& entry) {
      return plan_.functions[entry.function].flops;
    };
    const Index helpers =
        count > 0 && gains_from_help(flops_of(plan_.per_thread[0])) ? threads_ - 1 : 0;
    std::atomic<Index> begun = 0;
    std::atomic_flag has_failed;
    std::exception_ptr failure;  // of a rule's function, which must not leave its thread
    for (WorkSharingGroup& group : groups_) group.clear();
    const auto take = [&](int worker, Index i) {
      if (i >= count) {
        while (i == worker && begun < count) std::this_thread::yield();
        return WorkSharingGroup::help(groups_);
      }
      const Entry& entry = plan_.thread_batch(i).front();
      // The scratch of several matrices has no room for helpers.
      const bool takes_help =
          helpers > 0 && plan_.thread_batch(i).size() == 1 && gains_from_help(flops_of(entry));
      WorkSharingGroup* const group = takes_help ? &groups_[worker] : nullptr;
      if (group != nullptr) group->open(flops_of(entry));
      if (helpers > 0 && i == worker) ++begun;
      try {
        run_thread_batch(call, Executor(group), i, worker);
      } catch (...) {
        if (!has_failed.test_and_set()) failure = std::current_exception();
      }
      if (group != nullptr) group->close();
    };
    Executor(exec_, threads_).deal("kmuon::ns::matrix_per_thread", count + helpers, take);
    if (failure) std::rethrow_exception(failure);
  }
}

/// A workspace of `bytes` or fewer, which with `others` stay within the cap. fit(room) makes the
/// batches smaller, and returns what they then need.
template <class ExecSpace, class Fit>
Buffer<ExecSpace> allocate_workspace(Index bytes, Index others, std::optional<Index> cap,
                                     const Fit& fit) {
  if (cap && bytes + others > *cap) {
    bytes = fit(greater<Index>(*cap, others) - others);
    require(bytes + others <= *cap, "the workspace's cap is ", *cap,
            " bytes; these matrices need at least ", bytes + others);
  }
  for (;;) {
    try {
      return {"kmuon::ns::workspace", bytes};
    } catch (const OutOfMemory&) {
      const Index fewer = fit(bytes / 2);
      if (fewer >= std::exchange(bytes, fewer)) throw;
    }
  }
}

#define KMUON_SCHEDULER(Space, prefix) prefix template class Scheduler<ExecutorFor<Space>>;
KMUON_FOR_DEFAULT_SPACES(KMUON_SCHEDULER, extern)

}  // namespace kmuon::detail
