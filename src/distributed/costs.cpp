#include <kmuon/distributed/costs.hpp>

#include <algorithm>
#include <cmath>

#include <kmuon/core/sum_of_squares.hpp>

namespace kmuon::detail {
namespace {

// Beyond its bucket a batch grows to this, or large matrices' short sides would never be dealt out.
constexpr int least_batch = 4;

}  // namespace

Costs::Costs(std::span<const ShardedProblem> problems, const PlanSettings& settings)
    : problems_(problems),
      settings_(settings),
      model_(settings.costs()),
      iterations_(problems.size()) {}

auto Costs::iteration(const MatrixPlacement& matrix) const -> const Iteration& {
  std::optional<Iteration>& known = iterations_[matrix.problem];
  if (known) return *known;
  const Problem& problem = problems_[matrix.problem];
  const Choice choice = problem.sliced_choice(settings_.processor), likely = as_likely(choice);
  const Index runs = std::ssize(likely.runs);
  // On a 1 × 1 matrix a symmetric product is one flop, and a run has three on the long side.
  const double products = flops(likely, 1, 1) - 3 * static_cast<double>(runs);
  return known.emplace(Iteration{std::min(matrix.area.rows, matrix.area.columns), runs, products,
                                 storage_type(choice.precision, problem.block.is_complex),
                                 problem.reads_values() ||
                                     problem.work->polar->scaling == Scaling::aol ||
                                     choice.may_deflate});
}

double Costs::travel_seconds(const MatrixPlacement& matrix, const Area& part, int rank) const {
  const ShardedProblem& problem = problems_[matrix.problem];
  const ShardPlacement& sharding = problem.sharding;
  Index most = part.size();
  if (most < matrix.area.size()) {  // one rank may then send more than any receives
    const auto [first, end] = problem.shards_of(matrix.area);
    most = std::max(most, matrix.area.size() / (end - first) / sharding.replicas());
  }
  const auto there = static_cast<double>(most - problem.held(part, sharding.shard_of(rank)));
  const double back = there + static_cast<double>(part.size()) * (sharding.replicas() - 1);
  if (back == 0) return 0;
  const auto element = static_cast<double>(size_of(settings_.wire_type(problem)));
  return (there + back) * element / model_.bytes_per_second + 2 * model_.latency_seconds;
}

double Costs::short_side_seconds(const MatrixPlacement& matrix, int members, Index count) const {
  const Iteration& it = iteration(matrix);
  const Bands bands = it.bands(members);
  const auto runs = static_cast<double>(it.runs);
  const auto summed = static_cast<double>(it.triangle_bytes(true));
  const double whole = bands.seconds(model_, it.side, false);
  if (count == 1) {
    return 2 * runs * hop_seconds(model_, members, summed / members, members) +
           it.products * std::min(whole, bands.seconds(model_, it.side, true));
  }
  const Index each = ceil_div(count, members);
  const auto dealing = [&](bool is_summed) {
    return hop_seconds(model_, members, static_cast<double>(each * it.triangle_bytes(is_summed)),
                       ceil_div(count, each));
  };
  return runs * (dealing(true) + dealing(false)) + static_cast<double>(each) * it.products * whole;
}

double Costs::seconds(const MatrixPlacement& matrix, Subset ranks, Index count) const {
  MatrixPlacement placed = matrix;
  placed.ranks = ranks;
  const Area part = placed.part(ranks.first);
  const auto n = static_cast<double>(count);
  double travel = n * travel_seconds(matrix, part, ranks.first);
  if (!placed.is_shared()) return n * matrix.flops / model_.flops_per_second + travel;

  const int last = ranks.end() - 1;
  travel = std::max(travel, n * travel_seconds(matrix, placed.part(last), last));
  const Problem& problem = problems_[matrix.problem];
  const Iteration& it = iteration(matrix);
  const double long_side_flops = 3.0 * problem.real_products() *
                                     static_cast<double>(it.runs * it.side) *
                                     static_cast<double>(part.size()) +
                                 problem.function_flops() / ranks.size;
  const double norms = 2 * hop_seconds(model_, ranks.size, 0, 0);
  return n * long_side_flops / model_.flops_per_second + travel + norms +
         short_side_seconds(matrix, ranks.size, count);
}

bool Costs::alike(const MatrixPlacement& a, const MatrixPlacement& b) const {
  const auto key = [&](const MatrixPlacement& matrix) {
    return std::pair(problems_[matrix.problem].batch_key(), matrix.tall);
  };
  return key(a) == key(b);
}

Index Costs::largest_batch(const MatrixPlacement& matrix) const {
  const Iteration& it = iteration(matrix);
  if (it.is_alone) return 1;
  const int world = settings_.world;
  const Index slice =
      ceil_div(matrix.area.size(), world) * problems_[matrix.problem].gathered_bytes();
  const Index fit = settings_.bucket_bytes() / (slice + it.triangle_bytes(true));
  return fit >= world ? fit / world * world : std::max<Index>(fit, std::min(world, least_batch));
}

std::vector<Collective> Costs::collectives(const MatrixPlacement& matrix, Index count) const {
  const Iteration& it = iteration(matrix);
  const int members = matrix.ranks.size;
  constexpr Index sums_of_squares = sizeof(SquaresByUnit) / sizeof(double);
  const BlockStarts norms = even_blocks(sums_of_squares * count, sizeof(double), members);
  std::vector<Collective> all{{true, norms, 1}, {false, norms, 1}};
  for (const bool sums : {true, false}) {
    all.push_back({sums,
                   count == 1 ? even_blocks(triangle_size(it.side),
                                            size_of(arithmetic_type(it.stored)), members)
                              : even_blocks(count, it.triangle_bytes(sums), members),
                   it.runs});
  }
  if (const Bands bands = it.bands(members); count == 1 && bands.pay(model_, it.side))
    all.push_back({false, bands.blocks(), std::lround(it.products)});
  return all;
}

Index Costs::summed_bytes(const MatrixPlacement& matrix) const {
  return iteration(matrix).runs * iteration(matrix).triangle_bytes(true);
}

}  // namespace kmuon::detail
