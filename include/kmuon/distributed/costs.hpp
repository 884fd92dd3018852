// The planner's model of time: flops, bytes and latency, with nothing overlapped.
#pragma once

#include <kmuon/distributed/bands.hpp>
#include <kmuon/distributed/plan.hpp>

namespace kmuon::detail {

/// A reduce-scatter or an all-gather, among the ranks that share a batch.
struct Collective {
  bool sums;
  BlockStarts blocks;
  Index times;
};

class Costs {
 public:
  Costs(std::span<const ShardedProblem> problems, const PlanSettings& settings);

  /// If these ranks took a batch of `count` matrices like this one.
  [[nodiscard]] double seconds(const MatrixPlacement& matrix, Subset ranks, Index count = 1) const;
  /// What no plan can beat.
  [[nodiscard]] double least_seconds(const MatrixPlacement& matrix) const {
    return matrix.flops / model_.flops_per_second / settings_.world;
  }

  /// Whether two matrices can be in one batch.
  [[nodiscard]] bool alike(const MatrixPlacement& a, const MatrixPlacement& b) const;
  /// On all ranks.
  [[nodiscard]] Index largest_batch(const MatrixPlacement& matrix) const;
  /// Those of Newton–Schulz, on a batch that is shared.
  [[nodiscard]] std::vector<Collective> collectives(const MatrixPlacement& matrix,
                                                    Index count) const;
  /// The packed triangles of one matrix, in all of its runs.
  [[nodiscard]] Index summed_bytes(const MatrixPlacement& matrix) const;

 private:
  /// What Newton–Schulz is likely to take on a matrix that is shared.
  struct Iteration {
    Index side;
    Index runs;
    double products;  // symmetric ones, on the short side
    ScalarType stored;
    bool is_alone;  // every rank must see its Gram matrices, which a larger batch would deal out

    [[nodiscard]] Bands bands(int members) const { return {{side, side, true}, stored, members}; }
    [[nodiscard]] Index triangle_bytes(bool summed) const {
      return triangle_size(side) * size_of(summed ? arithmetic_type(stored) : stored);
    }
  };

  [[nodiscard]] const Iteration& iteration(const MatrixPlacement& matrix) const;
  [[nodiscard]] double travel_seconds(const MatrixPlacement& matrix, const Area& part,
                                      int rank) const;
  [[nodiscard]] double short_side_seconds(const MatrixPlacement& matrix, int members,
                                          Index count) const;

  std::span<const ShardedProblem> problems_;
  PlanSettings settings_;
  CostModel model_;
  mutable std::vector<std::optional<Iteration>> iterations_;  // by problem, once asked for
};

}  // namespace kmuon::detail
