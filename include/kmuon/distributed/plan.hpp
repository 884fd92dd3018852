// The planner: who computes which matrix, and when. Every rank computes the same plan,
// from shapes and the world's size alone.
#pragma once

#include <span>
#include <vector>

#include <kmuon/distributed/distribution.hpp>
#include <kmuon/distributed/problem.hpp>

namespace kmuon::detail {

/// One matrix, and the ranks that compute its function: an owner, or all of them.
struct MatrixPlacement {
  static constexpr int everyone = -1;

  int problem;
  Area area;
  double flops;
  int owner = everyone;
  bool tall = false;  // under `gram`: whether slices are of rows
  int leg = 0;        // results that go to many replicas return a few at a time

  /// What one rank works on, which may be nothing.
  [[nodiscard]] Area part(int rank, int world) const;
};

/// Work whose shards travel together. A `gram` round is one batch: its matrices are all alike.
struct Round {
  std::vector<MatrixPlacement> matrices;
  int legs = 1;

  [[nodiscard]] bool is_gram() const { return matrices.front().owner == MatrixPlacement::everyone; }
};

struct DistributedPlan {
  std::vector<Round> rounds;
  std::vector<double> owner_seconds;  // by rank
  double gram_seconds = 0;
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

KOKKOS_INLINE_FUNCTION constexpr Index triangle_size(Index side) { return side * (side + 1) / 2; }

}  // namespace kmuon::detail
