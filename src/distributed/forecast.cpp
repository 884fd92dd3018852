#include <kmuon/distributed/forecast.hpp>

#include <algorithm>
#include <numeric>
#include <utility>

#include <kmuon/distributed/costs.hpp>
#include <kmuon/distributed/route.hpp>

namespace kmuon::detail {
namespace {

// The elements that already lie on the ranks that work on them.
Index elements_at_hand(const ShardedProblem& problem, const MatrixPlacement& matrix) {
  const ShardPlacement& sharding = problem.sharding;
  if (sharding.shards() == 1) return matrix.area.size();
  Index sum = 0;
  const auto [first, end] = problem.shards_of(matrix.area);
  for (int rank = matrix.ranks.first; rank < matrix.ranks.end(); ++rank) {
    const int shard = sharding.shard_of(rank);
    if (shard >= first && shard < end) sum += problem.held(matrix.part(rank), shard);
  }
  return sum;
}

bool lie_alike(std::span<const ShardedProblem> problems, const MatrixPlacement& a,
               const MatrixPlacement& b) {
  const auto key = [&](const MatrixPlacement& matrix) {
    const ShardedProblem& problem = problems[matrix.problem];
    return std::tie(problem.sharding, problem.shape, problem.folding, problem.block,
                    matrix.area.corner.matrix, matrix.ranks);
  };
  return key(a) == key(b);
}

void add_memory(Forecast& result, std::span<const ShardedProblem> problems,
                const DistributedPlan& plan, const PlanSettings& settings, int rank) {
  Index stage = 0, there = 0, back = 0;
  Index largest_batch = 0;
  for (const Round& round : plan.rounds) {
    // A batch's route has a patch for every rank, so only those that may set a record are made.
    if (round.matrices[0].ranks.size == settings.world && settings.world > 1) {
      const Index size = std::ssize(round.matrices) * round.matrices[0].area.size();
      if (std::exchange(largest_batch, std::max(largest_batch, size)) >= size) continue;
    }
    const Route route = make_route(problems, round, settings, rank);
    stage = std::max(stage, route.stage_bytes);
    there = std::max(there, route.there.wire_bytes);
    for (const Transfer& exchange : route.back) back = std::max(back, exchange.wire_bytes);
    const Index count = round.shared_by(rank) != nullptr ? std::ssize(route.entries) : 1;
    for (const MatrixFunction& function :
         make_local_plan(problems, round, route.entries, settings, rank).functions)
      result.workspace_bytes = std::max(result.workspace_bytes, function.matrix_bytes(count));
  }
  result.buffer_bytes = stage + there + back;
}

Index batch_size(const Round& round, const MatrixPlacement& shared) {
  return std::ranges::count(round.matrices, shared.ranks, &MatrixPlacement::ranks);
}

}  // namespace

Forecast forecast(std::span<const ShardedProblem> problems, const DistributedPlan& plan,
                  const PlanSettings& settings) {
  const Costs costs(problems, settings);
  const double rate = settings.costs().flops_per_second;
  Forecast result;
  const MatrixPlacement* last = nullptr;
  Index at_hand = 0;
  for (const Round& round : plan.rounds) {
    const Index bytes_before = result.shard_bytes;
    bool fetches = false;
    for (const MatrixPlacement& matrix : round.matrices) {
      const ShardedProblem& problem = problems[matrix.problem];
      if (last == nullptr || !lie_alike(problems, *last, matrix))
        at_hand = elements_at_hand(problem, matrix);
      last = &matrix;
      fetches = fetches || at_hand < matrix.area.size();
      const Index elements = matrix.area.size() * (1 + problem.sharding.replicas()) - 2 * at_hand;
      result.shard_bytes += elements * size_of(settings.wire_type(problem));
      if (problem.work->reads_weight)
        result.shard_bytes += (matrix.area.size() - at_hand) * size_of(problem.carried);
      result.one_rank_seconds += matrix.flops / rate;
    }
    if (result.shard_bytes > bytes_before)
      result.exchanges += round.exchanges_back + (fetches ? 1 : 0);
    const MatrixPlacement* const shared = round.shared_by(0);
    if (shared == nullptr) continue;
    const Index count = batch_size(round, *shared);
    for (const Collective& one : costs.collectives(*shared, count)) result.collectives += one.times;
    if (problems[shared->problem].work->function) result.collectives += 2;
    result.gram_bytes += count * costs.summed_bytes(*shared);
  }

  const auto has_replicated_state = [](const Problem& problem) {
    return std::ranges::any_of(problem.work->state, &MatrixState::replicated);
  };
  if (std::ranges::any_of(problems, has_replicated_state)) ++result.collectives;

  const std::vector<double>& loads = plan.owner_seconds;
  const auto busiest = std::ranges::max_element(loads);
  const double mean = std::reduce(loads.begin(), loads.end()) / settings.world;
  result.seconds = plan.shared_seconds + *busiest;
  if (result.seconds > 0)
    result.balance = (plan.shared_seconds - plan.idle_seconds + mean) / result.seconds;
  add_memory(result, problems, plan, settings, static_cast<int>(busiest - loads.begin()));
  return result;
}

Sent sent_by(int rank, std::span<const ShardedProblem> problems, const DistributedPlan& plan,
             const PlanSettings& settings) {
  const Costs costs(problems, settings);
  Sent sent;
  const auto add = [&](std::span<const Message> messages, Index times) {
    sent.messages += times * std::ssize(messages);
    for (const Message& message : messages) sent.bytes += times * message.count;
  };
  for (const Round& round : plan.rounds) {
    const Route route = make_route(problems, round, settings, rank);
    add(route.there.sends, 1);
    for (const Transfer& exchange : route.back) add(exchange.sends, 1);
    const MatrixPlacement* const shared = round.shared_by(rank);
    if (shared == nullptr) continue;
    for (const Collective& one : costs.collectives(*shared, batch_size(round, *shared))) {
      const auto hops_of = one.sums ? reduce_scatter_hops : all_gather_hops;
      for (const Hop& hop : hops_of(shared->ranks, rank, one.blocks)) add(hop.sends, one.times);
    }
  }
  return sent;
}

}  // namespace kmuon::detail
