#include <kmuon/distributed/plan.hpp>

#include <algorithm>
#include <numeric>
#include <set>

#include <kmuon/distributed/shared_rounds.hpp>

namespace kmuon::detail {
namespace {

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
    std::vector<double> alone(matrices.size());
    std::ranges::transform(matrices, alone.begin(), [&](const auto& one) { return guess(one); });
    std::vector<Round> shared = share_costliest({matrices.begin(), others.begin()}, alone, costs_,
                                                world_, distribution_.strategy);
    std::span owned(matrices);
    for (const Round& round : shared) owned = owned.subspan(round.matrices.size());
    std::ranges::stable_sort(owned, std::greater{}, &MatrixPlacement::flops);
    assign_owners(owned);
    fill_rounds(owned);
    for (Round& round : shared) add_shared(std::move(round));
    for (Round& round : plan_.rounds) divide_results(round);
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
      const std::vector<AxisCut>& cuts = problem.sharding.grid.cuts;
      const int cut_axis = cuts.empty() ? 0 : cuts[0].axis;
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

  // The rank with the most of a matrix that lies on only some ranks.
  [[nodiscard]] std::optional<int> home_of(const MatrixPlacement& matrix) const {
    const ShardedProblem& problem = problems_[matrix.problem];
    const auto [first, end] = problem.shards_of(matrix.area);
    if (problem.sharding.replicas() > 1) return std::nullopt;
    const auto held = [&](int shard) { return problem.held(matrix.area, shard); };
    const int shard = std::ranges::max({first, (first + end) / 2, end - 1}, {}, held);
    const bool stands_out = end - first < world_ || 4 * held(shard) >= 3 * matrix.area.size();
    return stands_out ? std::optional(problem.sharding.rank_with(shard, 0)) : std::nullopt;
  }

  [[nodiscard]] double seconds_on(int rank, const MatrixPlacement& matrix) const {
    return costs_.seconds(matrix, {rank, 1});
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
    std::vector<MatrixPlacement*> homeless;
    for (MatrixPlacement& matrix : matrices) {
      const std::optional<int> home = home_of(matrix);
      if (!home || (load[*home] > 0 && load[*home] + guess(matrix) > share)) {
        homeless.push_back(&matrix);
        continue;
      }
      matrix.ranks.first = *home;
      load[*home] += guess(matrix);
    }
    std::set<std::pair<double, int>> by_load;
    for (int rank = 0; rank < world_; ++rank) by_load.emplace(load[rank], rank);
    for (MatrixPlacement* const one : homeless) {
      MatrixPlacement& matrix = *one;
      const auto finish = [&](int rank) { return load[rank] + seconds_on(rank, matrix); };
      const int idlest = by_load.begin()->second;
      matrix.ranks.first = std::ranges::min({home_of(matrix).value_or(idlest), idlest}, {}, finish);
      by_load.erase({load[matrix.ranks.first], matrix.ranks.first});
      load[matrix.ranks.first] = finish(matrix.ranks.first);
      by_load.emplace(load[matrix.ranks.first], matrix.ranks.first);
    }
  }

  [[nodiscard]] Index collected_bytes(const MatrixPlacement& matrix) const {
    const ShardedProblem& problem = problems_[matrix.problem];
    return problem.is_private(matrix.area, matrix.ranks.first)
               ? 0
               : matrix.area.size() * problem.gathered_bytes();
  }

  // Takes matrices in the order in which they would start, so that ranks end each round together,
  // and opens a new round when a bucket is full.
  void fill_rounds(std::span<const MatrixPlacement> matrices) {
    std::vector<std::pair<double, const MatrixPlacement*>> starts;
    std::vector<double> clock(world_);
    Index largest = bucket_bytes_;
    for (const MatrixPlacement& matrix : matrices) {
      starts.emplace_back(clock[matrix.ranks.first], &matrix);
      clock[matrix.ranks.first] += seconds_on(matrix.ranks.first, matrix);
      largest = std::max(largest, collected_bytes(matrix));
    }
    std::ranges::sort(starts);

    std::vector<Index> collected(world_);
    std::vector<Index> given(world_);
    for (const auto& [start, matrix] : starts) {
      const Index bytes = collected_bytes(*matrix);
      const ShardedProblem& problem = problems_[matrix->problem];
      const ShardRange shards = problem.shards_of(matrix->area);
      // What lies evenly on all ranks costs no more to send than to receive.
      const int givers = shards.end - shards.first;
      const auto giving =
          std::span(given).subspan(shards.first, givers < problem.sharding.shards() ? givers : 0);
      const Index gift = bytes / givers;
      const bool full =
          bytes > 0 && (collected[matrix->ranks.first] + bytes > largest ||
                        (!giving.empty() && std::ranges::max(giving) + gift > largest));
      if (full || plan_.rounds.empty()) {
        plan_.rounds.emplace_back();
        std::ranges::fill(collected, 0);
        std::ranges::fill(given, 0);
      }
      plan_.rounds.back().matrices.push_back(*matrix);
      collected[matrix->ranks.first] += bytes;
      for (Index& sum : giving) sum += gift;
    }
  }

  void add_shared(Round round) {
    const bool is_batch = round.matrices[0].ranks.size == world_;
    double longest = 0, busy = 0;
    for (const MatrixPlacement& matrix : round.matrices) {
      const double seconds =
          costs_.seconds(matrix, matrix.ranks, is_batch ? std::ssize(round.matrices) : 1);
      longest = std::max(longest, seconds);
      busy += seconds * matrix.ranks.size / world_;
      if (is_batch) break;
    }
    plan_.shared_seconds += longest;
    plan_.idle_seconds += longest - busy;
    plan_.rounds.push_back(std::move(round));
  }

  // A replica gets results from every owner, which is more than a bucket holds.
  void divide_results(Round& round) const {
    Index received = 0;
    for (MatrixPlacement& matrix : round.matrices) {
      const ShardedProblem& problem = problems_[matrix.problem];
      if (problem.sharding.replicas() > 1) {
        const Index bytes =
            matrix.area.size() * size_of(problem.carried) / problem.sharding.shards();
        if (received > 0 && received + bytes > bucket_bytes_) {
          ++round.exchanges_back;
          received = 0;
        }
        received += bytes;
      }
      matrix.exchange = round.exchanges_back - 1;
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

Area MatrixPlacement::part(int rank) const {
  Area own = area;
  Index& first = tall ? own.corner.row : own.corner.column;
  Index& length = tall ? own.rows : own.columns;
  const Spread slices{1, length, ceil_div(length, ranks.size), 0, 1};
  first = slices.start(rank - ranks.first);
  length = slices.length(rank - ranks.first);
  return own;
}

const MatrixPlacement* Round::shared_by(int rank) const {
  const auto found = std::ranges::find_if(
      matrices, [rank](const auto& one) { return one.is_shared() && one.ranks.contains(rank); });
  return found == matrices.end() ? nullptr : &*found;
}

DistributedPlan make_distributed_plan(std::span<const ShardedProblem> problems,
                                      const PlanSettings& settings) {
  validate(settings.distribution);
  return Planner(problems, settings).plan();
}

}  // namespace kmuon::detail
