// The planner: who computes which matrix, and when. Every rank computes the same plan,
// from shapes and the world's size alone.
#pragma once

#include <span>
#include <vector>

#include <kmuon/distributed/distribution.hpp>
#include <kmuon/distributed/problem.hpp>
#include <kmuon/distributed/subset.hpp>

namespace kmuon::detail {

/// One matrix, and the ranks that compute its function. If they are several, each takes a slice of
/// its long side. `owner` gives it one rank, and `gram` all.
struct MatrixPlacement {
  int problem;
  Area area;
  double flops;
  Subset ranks{};
  bool tall = false;  // whether slices are of rows
  int exchange = 0;   // results that go to many replicas return a few at a time

  [[nodiscard]] bool is_shared() const { return ranks.size > 1; }
  /// What one rank works on, which may be nothing.
  [[nodiscard]] Area part(int rank) const;
};

/// Work whose shards travel together. In it a rank owns some matrices, or else shares one batch of
/// matrices that are all alike.
struct Round {
  std::vector<MatrixPlacement> matrices;
  int exchanges_back = 1;

  /// The first of the rank's batch, or null.
  [[nodiscard]] const MatrixPlacement* shared_by(int rank) const;
};

struct DistributedPlan {
  std::vector<Round> rounds;
  std::vector<double> owner_seconds;  // by rank, in the rounds in which nothing is shared
  double shared_seconds = 0;          // the other rounds, which follow them
  double idle_seconds = 0;            // of the mean rank, in those
};

struct PlanSettings {
  int world;
  Processor processor;
  Distribution distribution;

  [[nodiscard]] Index bucket_bytes() const {
    const bool is_default = distribution.bucket_bytes == Distribution{}.bucket_bytes;
    return processor == Processor::gpu && is_default ? Index{512} << 20 : distribution.bucket_bytes;
  }
  [[nodiscard]] CostModel costs() const {
    return distribution.costs.value_or(typical_costs(processor));
  }
  [[nodiscard]] ScalarType wire_type(const ShardedProblem& problem) const {
    return distribution.bf16_wire && problem.carried == ScalarType::fp32 ? ScalarType::bf16
                                                                         : problem.carried;
  }
};

DistributedPlan make_distributed_plan(std::span<const ShardedProblem> problems,
                                      const PlanSettings& settings);

}  // namespace kmuon::detail
