// What a plan comes to, for any world, without running it.
#pragma once

#include <kmuon/distributed/plan.hpp>

namespace kmuon::detail {

struct Forecast {
  Index collectives = 1;      // in one step, with its preflight and those of rank 0's subsets
  Index exchanges = 0;        // batches of sends and receives
  Index shard_bytes = 0;      // sent to workers and back, by all ranks together
  Index gram_bytes = 0;       // the triangles that rank 0 gives to be summed
  Index buffer_bytes = 0;     // the stage and the wires of the busiest rank
  Index workspace_bytes = 0;  // its largest matrix or batch, on one thread
  double seconds = 0;
  double one_rank_seconds = 0;
  double balance = 1;  // the ranks' mean time over the longest
};

Forecast forecast(std::span<const ShardedProblem> problems, const DistributedPlan& plan,
                  const PlanSettings& settings);

struct Sent {
  Index messages = 0;
  Index bytes = 0;

  bool operator==(const Sent&) const = default;
};

/// In a step in which every matrix has a gradient, beside the preflight. It is exact, unless ranks
/// share a matrix that has a variant or a rule's function, or whose values decide on its steps.
Sent sent_by(int rank, std::span<const ShardedProblem> problems, const DistributedPlan& plan,
             const PlanSettings& settings);

}  // namespace kmuon::detail
