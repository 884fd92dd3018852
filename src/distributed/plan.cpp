#include <kmuon/distributed/plan.hpp>

#include <algorithm>
#include <numeric>
#include <set>

#include <kmuon/distributed/costs.hpp>

namespace kmuon::detail {
namespace {

// `gram` gives up the bits of one process, so `auto` asks a real gain of it.
constexpr double least_gain = 1.1;
// How far above the mean a rank may go, to keep matrices that it holds.
constexpr double home_allowance = 1.02;

class Planner {
 public:
  Planner(std::span<const ShardedProblem> problems, const PlanSettings& settings)
      : problems_(problems),
        world_(settings.world),
        processor_(settings.processor),
        distribution_(settings.distribution),
        bucket_bytes_(settings.bucket_bytes()),
        costs_(problems, settings) {}

  DistributedPlan plan() {
    std::vector<MatrixPlacement> matrices = costliest_first();
    const auto others = std::ranges::stable_partition(matrices, [&](const MatrixPlacement& matrix) {
      return problems_[matrix.problem].can_be_sliced();
    });
    const std::size_t sliced = number_to_slice({matrices.begin(), others.begin()});
    std::ranges::stable_sort(std::span(matrices).subspan(sliced), std::greater{},
                             &MatrixPlacement::flops);
    assign_owners(std::span(matrices).subspan(sliced));
    fill_rounds(std::span(matrices).subspan(sliced));
    fill_batches(std::span(matrices).first(sliced));
    for (Round& round : plan_.rounds) divide_into_legs(round);
    return std::move(plan_);
  }

 private:
  [[nodiscard]] std::vector<MatrixPlacement> costliest_first() const {
    std::vector<MatrixPlacement> matrices;
    for (int i = 0; i < std::ssize(problems_); ++i) {
      const ShardedProblem& problem = problems_[i];
      MatrixPlacement matrix{
          i, {{}, problem.block.rows, problem.block.columns}, problem.likely_flops(processor_)};
      // A square matrix is sliced the way that it is already cut.
      const Folding& folding = problem.folding;
      const int cut_axis = problem.sharding.spread.lines == 1 ? 0 : problem.shape.rank() - 1;
      const bool cut_into_rows =
          (std::ranges::find(folding.order, cut_axis) <
           folding.order.begin() + folding.first_column_axis) != folding.swapped;
      matrix.tall = problem.has_short_side() ? problem.is_tall() : cut_into_rows;
      for (; matrix.area.corner.matrix < problem.matrices; ++matrix.area.corner.matrix)
        matrices.push_back(matrix);
    }
    std::ranges::stable_sort(matrices, std::greater{}, [](const MatrixPlacement& matrix) {
      return std::tuple(matrix.flops, matrix.area.rows, matrix.area.columns, matrix.tall);
    });
    return matrices;
  }

  // Calls visit(matrices) for each batch that these would make.
  template <class Visit>
  void for_batches(std::span<const MatrixPlacement> matrices, const Visit& visit) const {
    while (!matrices.empty()) {
      const Index largest = std::min(costs_.largest_batch(matrices[0]), std::ssize(matrices));
      Index count = 1;
      while (count < largest && costs_.alike(matrices[0], matrices[count])) ++count;
      visit(matrices.first(count));
      matrices = matrices.subspan(count);
    }
  }

  // How many of the costliest matrices go by `gram`, so that all are done soonest.
  [[nodiscard]] std::size_t number_to_slice(std::span<const MatrixPlacement> matrices) const {
    if (distribution_.strategy == Strategy::gram) return matrices.size();
    if (distribution_.strategy == Strategy::owner || world_ == 1) return 0;
    std::vector<double> seconds(matrices.size());
    std::ranges::transform(matrices, seconds.begin(),
                           [&](const MatrixPlacement& matrix) { return guess(matrix); });
    double left = std::reduce(seconds.begin(), seconds.end());
    // Of the kW + 1 costliest that are left, some rank gets k + 1.
    const auto owners_finish = [&](std::size_t first) {
      double finish = left / world_;
      for (std::size_t k = 0; k < 8 && first + k * world_ < matrices.size(); ++k)
        finish = std::max(finish, static_cast<double>(k + 1) * seconds[first + k * world_]);
      return finish;
    };
    std::size_t best = 0;
    std::size_t sliced = 0;
    double best_finish = owners_finish(0) / least_gain;
    double earlier_batches = 0;
    for_batches(matrices, [&](std::span<const MatrixPlacement> batch) {
      double so_far = earlier_batches;
      for (Index count = 1; count <= std::ssize(batch) && so_far < best_finish; ++count) {
        so_far = earlier_batches + costs_.gram_seconds(batch[0], count);
        left -= seconds[sliced++];
        const double finish = so_far + owners_finish(sliced);
        if (finish < best_finish) std::tie(best, best_finish) = std::pair(sliced, finish);
      }
      earlier_batches = so_far;
    });
    return best;
  }

  // The rank with the most of a matrix that lies on only some ranks.
  [[nodiscard]] std::optional<int> home_of(const MatrixPlacement& matrix) const {
    const ShardedProblem& problem = problems_[matrix.problem];
    const auto [first, end] = problem.holders(matrix.area);
    if (problem.sharding.replicas() > 1) return std::nullopt;
    const auto held = [&](int shard) { return problem.held(matrix.area, shard); };
    const int shard = std::ranges::max({first, (first + end) / 2, end - 1}, {}, held);
    const bool stands_out = end - first < world_ || 4 * held(shard) >= 3 * matrix.area.size();
    return stands_out ? std::optional(problem.sharding.holder(shard, 0)) : std::nullopt;
  }

  [[nodiscard]] double seconds_on(int rank, const MatrixPlacement& matrix) const {
    const ShardedProblem& problem = problems_[matrix.problem];
    return costs_.owner_seconds(matrix, problem.held(matrix.area, problem.sharding.shard_of(rank)));
  }
  [[nodiscard]] double guess(const MatrixPlacement& matrix) const {
    return seconds_on(home_of(matrix).value_or(0), matrix);
  }

  // Ranks keep what they hold, up to a fair share. The rest goes to whoever is free first.
  void assign_owners(std::span<MatrixPlacement> matrices) {
    std::vector<double>& load = plan_.owner_seconds;
    load.assign(world_, 0);
    double share = 0;
    for (const MatrixPlacement& matrix : matrices) share += home_allowance * guess(matrix) / world_;
    for (MatrixPlacement& matrix : matrices) {
      const std::optional<int> home = home_of(matrix);
      if (!home || (load[*home] > 0 && load[*home] + guess(matrix) > share)) continue;
      matrix.owner = *home;
      load[*home] += guess(matrix);
    }
    std::set<std::pair<double, int>> by_load;
    for (int rank = 0; rank < world_; ++rank) by_load.emplace(load[rank], rank);
    for (MatrixPlacement& matrix : matrices) {
      if (matrix.owner != MatrixPlacement::everyone) continue;
      const auto finish = [&](int rank) { return load[rank] + seconds_on(rank, matrix); };
      const int idlest = by_load.begin()->second;
      matrix.owner = std::ranges::min({home_of(matrix).value_or(idlest), idlest}, {}, finish);
      by_load.erase({load[matrix.owner], matrix.owner});
      load[matrix.owner] = finish(matrix.owner);
      by_load.emplace(load[matrix.owner], matrix.owner);
    }
  }

  [[nodiscard]] Index collected_bytes(const MatrixPlacement& matrix) const {
    const ShardedProblem& problem = problems_[matrix.problem];
    return problem.is_private(matrix.area, matrix.owner)
               ? 0
               : matrix.area.size() * size_of(problem.carried);
  }

  // Takes matrices in the order in which they would start, so that ranks end each round together,
  // and opens a new round when a bucket is full.
  void fill_rounds(std::span<const MatrixPlacement> matrices) {
    std::vector<std::pair<double, const MatrixPlacement*>> starts;
    std::vector<double> clock(world_);
    Index largest = bucket_bytes_;
    for (const MatrixPlacement& matrix : matrices) {
      starts.emplace_back(clock[matrix.owner], &matrix);
      clock[matrix.owner] += seconds_on(matrix.owner, matrix);
      largest = std::max(largest, collected_bytes(matrix));
    }
    std::ranges::sort(starts);

    std::vector<Index> collected(world_);
    std::vector<Index> given(world_);
    for (const auto& [start, matrix] : starts) {
      const Index bytes = collected_bytes(*matrix);
      const ShardedProblem& problem = problems_[matrix->problem];
      const ShardRange holders = problem.holders(matrix->area);
      // What lies evenly on all ranks costs a holder no more than it costs the owners.
      const int givers = holders.end - holders.first;
      const auto giving =
          std::span(given).subspan(holders.first, givers < problem.sharding.shards() ? givers : 0);
      const Index gift = bytes / givers;
      const bool full =
          bytes > 0 && (collected[matrix->owner] + bytes > largest ||
                        (!giving.empty() && std::ranges::max(giving) + gift > largest));
      if (full || plan_.rounds.empty()) {
        plan_.rounds.emplace_back();
        std::ranges::fill(collected, 0);
        std::ranges::fill(given, 0);
      }
      plan_.rounds.back().matrices.push_back(*matrix);
      collected[matrix->owner] += bytes;
      for (Index& sum : giving) sum += gift;
    }
  }

  void fill_batches(std::span<const MatrixPlacement> matrices) {
    for_batches(matrices, [&](std::span<const MatrixPlacement> batch) {
      plan_.rounds.push_back({{batch.begin(), batch.end()}});
      plan_.gram_seconds += costs_.gram_seconds(batch[0], std::ssize(batch));
    });
  }

  // A replica gets results from every owner, which is more than a bucket holds.
  void divide_into_legs(Round& round) const {
    Index received = 0;
    for (MatrixPlacement& matrix : round.matrices) {
      const ShardedProblem& problem = problems_[matrix.problem];
      if (problem.sharding.replicas() > 1) {
        const Index bytes =
            matrix.area.size() * size_of(problem.carried) / problem.sharding.shards();
        if (received > 0 && received + bytes > bucket_bytes_) {
          ++round.legs;
          received = 0;
        }
        received += bytes;
      }
      matrix.leg = round.legs - 1;
    }
  }

  std::span<const ShardedProblem> problems_;
  int world_;
  Processor processor_;
  Distribution distribution_;
  Index bucket_bytes_;
  Costs costs_;
  DistributedPlan plan_;
};

}  // namespace

Area MatrixPlacement::part(int rank, int world) const {
  Area own = area;
  if (owner != everyone) {
    if (rank != owner) own.rows = 0;
    return own;
  }
  Index& first = tall ? own.corner.row : own.corner.column;
  Index& length = tall ? own.rows : own.columns;
  const Spread slices{1, length, ceil_div(length, world), 0, 1};
  first = slices.start(rank);
  length = slices.length(rank);
  return own;
}

DistributedPlan make_distributed_plan(std::span<const ShardedProblem> problems,
                                      const PlanSettings& settings) {
  validate(settings.distribution);
  return Planner(problems, settings).plan();
}

}  // namespace kmuon::detail
