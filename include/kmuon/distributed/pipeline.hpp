// Runs one rank's share of a distributed plan, round by round:
//
//     while (pipeline.gather()) { pipeline.compute(); pipeline.scatter(); }
//
// While it computes a round, the next round's shards are on their way here, and the last round's
// results on their way back.
#pragma once

#include <algorithm>
#include <vector>

#include <kmuon/distributed/moves.hpp>
#include <kmuon/distributed/sharing.hpp>

namespace kmuon::detail {

template <class Executor>
class Pipeline {
 public:
  using ExecSpace = typename Executor::execution_space;

  /// It does not communicate.
  Pipeline(const ExecSpace& exec, const Communicator& comm,
           std::span<const ShardedProblem> problems, const Distribution& distribution,
           std::vector<RuleKernels<Executor>> kernels);

  /// Before the first round. It is the last to allocate, as it can make do with less.
  void take_workspace(std::optional<Index> cap = {});

  /// Collective. Takes the next round's elements through the prologue, and to the ranks that
  /// compute on them. After the last round it waits for all results, and returns false.
  bool gather();
  void compute();
  /// Starts the results on their way to the shards, where they take the epilogue.
  void scatter();

  [[nodiscard]] Index workspace_bytes() const {
    return std::ssize(workspace_.bytes) + std::ssize(stage_.bytes) + std::ssize(wire_there_.bytes) +
           std::ssize(wire_back_.bytes);
  }

  Slots<Executor> slots;  // the same ones must be active on all ranks
  DistributedPlan plan;

 private:
  struct Exchange {
    Moves<Executor> before;
    std::vector<Message> sends;
    std::vector<Message> receives;
    Moves<Executor> after;
  };
  struct LocalRound {
    Scheduler<Executor> scheduler;
    std::optional<Subset> sharers;
    Index sums_bytes;  // the same on all of those, as their messages depend on it
    Exchange there;
    std::vector<Exchange> back{};
  };
  struct Underway {
    const Exchange* exchange = nullptr;
    Request request{};
  };

  [[nodiscard]] Index next_active_round() const;
  [[nodiscard]] Underway start(const Exchange& exchange, const Region& wire) const;
  void finish(Underway& underway, const Region& wire) const;

  ExecSpace exec_;
  Communicator comm_;
  CostModel model_{};
  std::vector<LocalRound> rounds_;
  Workspace arenas_;
  Region workspace_, stage_, wire_there_, wire_back_;
  Index round_ = -1;  // between steps
  Underway coming_, going_;
};

template <class Executor>
Pipeline<Executor>::Pipeline(const ExecSpace& exec, const Communicator& comm,
                             std::span<const ShardedProblem> problems,
                             const Distribution& distribution,
                             std::vector<RuleKernels<Executor>> kernels)
    : slots(std::ssize(problems), std::move(kernels)), exec_(exec), comm_(comm) {
  const PlanSettings settings{comm.size(), Executor::processor, distribution};
  model_ = settings.costs();
  const auto kernel_of = [&](const Move& move) {
    return slots.kernels[problems[move.slot].rule].carry;
  };
  const auto exchange_of = [&](const Transfer& transfer) {
    return Exchange{{exec, transfer.before, kernel_of},
                    transfer.sends,
                    transfer.receives,
                    {exec, transfer.after, kernel_of}};
  };
  plan = make_distributed_plan(problems, settings);
  Index stage = 0, there = 0, back = 0;
  for (const Round& round : plan.rounds) {
    const Route route = make_route(problems, round, settings, comm.rank());
    LocalPlan local = make_local_plan(problems, round, route.entries, settings, comm.rank());
    std::optional<Subset> sharers;
    if (const MatrixPlacement* const shared = round.shared_by(comm.rank())) sharers = shared->ranks;
    const Index sums =
        sharers ? Sharing<Executor>::bytes_for(local.functions[0], std::ssize(route.entries)) : 0;
    rounds_.push_back(
        {{exec, std::move(local), slots.kernels}, sharers, sums, exchange_of(route.there)});
    for (const Transfer& exchange : route.back) {
      rounds_.back().back.push_back(exchange_of(exchange));
      back = greater(back, exchange.wire_bytes);
    }
    stage = greater(stage, route.stage_bytes);
    there = greater(there, route.there.wire_bytes);
  }
  const auto allocated = [&](const char* label, Index bytes) {
    return bytes == 0 ? Region{} : region_of<Executor>(exec, Buffer<ExecSpace>(label, bytes));
  };
  stage_ = allocated("kmuon::distributed::stage", stage);
  wire_there_ = allocated("kmuon::distributed::wire", there);
  wire_back_ = allocated("kmuon::distributed::wire", back);
}

template <class Executor>
void Pipeline<Executor>::take_workspace(std::optional<Index> cap) {
  const auto fit = [this](Index room) {
    Index most = 0;
    for (auto& [scheduler, sharers, sums, there, back] : rounds_) {
      if (scheduler.workspace_bytes() + sums > room) scheduler.fit(slots.kernels, room - sums);
      most = greater(most, scheduler.workspace_bytes() + sums);
    }
    return most;
  };
  workspace_ = region_of<Executor>(
      exec_, allocate_workspace<ExecSpace>(fit(INT64_MAX), workspace_bytes(), cap, fit));
  arenas_.data = workspace_.bytes.data();
}

template <class Executor>
bool Pipeline<Executor>::gather() {
  std::optional<OuterPhase> phase;
  if (comm_.size() > 1) phase.emplace("kmuon::transfer::gather");
  const auto start_next = [this] {
    const Index next = next_active_round();
    if (next >= 0) coming_ = start(rounds_[next].there, wire_there_);
  };
  if (round_ < 0) {
    slots.table.upload(exec_);
    start_next();
  }
  round_ = next_active_round();
  if (round_ < 0) {
    if (phase) phase.emplace("kmuon::transfer::scatter");
    finish(going_, wire_back_);
    return false;
  }
  finish(coming_, wire_there_);
  start_next();
  return true;
}

template <class Executor>
void Pipeline<Executor>::compute() {
  Scheduler<Executor>& scheduler = rounds_[round_].scheduler;
  std::optional<Sharing<Executor>> sharing;
  if (const std::optional<Subset>& sharers = rounds_[round_].sharers) {
    sharing.emplace(exec_, comm_, *sharers, model_,
                    workspace_.part(scheduler.workspace_bytes(), rounds_[round_].sums_bytes));
  }
  scheduler.run(slots, arenas_, stage_.bytes.data(), sharing ? &*sharing : nullptr);
}

template <class Executor>
void Pipeline<Executor>::scatter() {
  std::optional<OuterPhase> phase;
  if (comm_.size() > 1) phase.emplace("kmuon::transfer::scatter");
  for (const Exchange& exchange : rounds_[round_].back) {
    finish(going_, wire_back_);
    going_ = start(exchange, wire_back_);
  }
}

template <class Executor>
Index Pipeline<Executor>::next_active_round() const {
  const auto is_active = [this](const MatrixPlacement& matrix) {
    return slots.table[matrix.problem].active;
  };
  for (Index round = round_ + 1; round < std::ssize(rounds_); ++round) {
    if (std::ranges::any_of(plan.rounds[round].matrices, is_active)) return round;
  }
  return -1;
}

template <class Executor>
auto Pipeline<Executor>::start(const Exchange& exchange, const Region& wire) const -> Underway {
  exchange.before.make(exec_, slots.table.on_device(), wire.bytes.data(), stage_.bytes.data());
  if (exchange.sends.empty() && exchange.receives.empty()) return {&exchange};
  channel_of(comm_).follow(exec_);
  return {&exchange, channel_of(comm_).exchange(wire, exchange.sends, wire, exchange.receives)};
}

template <class Executor>
void Pipeline<Executor>::finish(Underway& underway, const Region& wire) const {
  if (underway.exchange == nullptr) return;
  underway.request.wait();
  std::exchange(underway.exchange, nullptr)
      ->after.make(exec_, slots.table.on_device(), wire.bytes.data(), stage_.bytes.data());
}

#define KMUON_PIPELINE(Space, prefix) prefix template class Pipeline<ExecutorFor<Space>>;
KMUON_FOR_DEFAULT_SPACES(KMUON_PIPELINE, extern)

}  // namespace kmuon::detail
