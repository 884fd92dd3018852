#include <kmuon/distributed/costs.hpp>

#include <algorithm>
#include <bit>

#include <kmuon/comm/transport.hpp>

namespace kmuon::detail {
namespace {

// Beyond its bucket a batch grows to this, or large matrices' short sides would never be dealt out.
constexpr int least_batch = 4;

}  // namespace

Costs::Costs(std::span<const ShardedProblem> problems, const PlanSettings& settings)
    : problems_(problems), settings_(settings), model_(settings.costs()) {}

Choice Costs::choice(const MatrixPlacement& matrix) const {
  return problems_[matrix.problem].sliced_choice(settings_.processor);
}

double Costs::travel_seconds(const MatrixPlacement& matrix, Index size, Index held) const {
  const ShardedProblem& problem = problems_[matrix.problem];
  const double there = static_cast<double>(size - held);
  const double back = there + static_cast<double>(size) * (problem.sharding.replicas() - 1);
  if (back == 0) return 0;
  const auto element = static_cast<double>(size_of(settings_.wire_type(problem)));
  return (there + back) * element / model_.bytes_per_second + 2 * model_.latency_seconds;
}

double Costs::owner_seconds(const MatrixPlacement& matrix, Index held) const {
  return matrix.flops / model_.flops_per_second + travel_seconds(matrix, matrix.area.size(), held);
}

bool Costs::alike(const MatrixPlacement& a, const MatrixPlacement& b) const {
  const auto kind = [&](const MatrixPlacement& matrix) {
    return std::pair(problems_[matrix.problem].kind(), matrix.tall);
  };
  return kind(a) == kind(b);
}

Index Costs::triangle_bytes(const MatrixPlacement& matrix) const {
  const NewtonSchulz& options = *problems_[matrix.problem].work->polar;
  const Precision precision = tolerance_of(options) ? choice(matrix).precision : options.precision;
  const ScalarType stored = storage_type(precision, problems_[matrix.problem].block.is_complex);
  return triangle_size(std::min(matrix.area.rows, matrix.area.columns)) *
         size_of(arithmetic_type(stored));
}

Index Costs::largest_batch(const MatrixPlacement& matrix) const {
  // Every rank must see these Gram matrices, which a larger batch would deal out.
  const Problem& problem = problems_[matrix.problem];
  if (problem.reads_values() || problem.work->polar->scaling == Scaling::aol ||
      choice(matrix).may_deflate)
    return 1;
  const int world = settings_.world;
  const Index slice =
      ceil_div(matrix.area.size(), world) * size_of(problems_[matrix.problem].carried);
  const Index fit = settings_.bucket_bytes() / (slice + triangle_bytes(matrix));
  return fit >= world ? fit / world * world : std::max<Index>(fit, std::min(world, least_batch));
}

double Costs::gram_seconds(const MatrixPlacement& matrix, Index count) const {
  const int world = settings_.world;
  MatrixPlacement sliced = matrix;
  sliced.owner = MatrixPlacement::everyone;
  const Area slice = sliced.part(0, world);
  const ShardedProblem& problem = problems_[matrix.problem];
  const auto n = static_cast<double>(count);
  const Choice taken = as_likely(choice(matrix));
  const auto runs = static_cast<double>(taken.runs.size());
  const auto side = static_cast<double>(std::min(matrix.area.rows, matrix.area.columns));

  const double long_side_flops = 3 * runs * side * static_cast<double>(slice.size());
  const double short_side_flops = detail::flops(taken, matrix.area.rows, matrix.area.columns) -
                                  3 * runs * side * static_cast<double>(matrix.area.size());
  const double flops =
      n * long_side_flops + static_cast<double>(ceil_div(count, world)) * short_side_flops;
  // An all-reduce moves its bytes twice. A batch sums them once and hands them round once, unless
  // few ranks get a matrix: then the sum is an all-reduce too.
  const int passes = count > 1 && has_few_blocks(count, world) ? 3 : 2;
  const double summed = n * runs * passes * static_cast<double>(triangle_bytes(matrix));
  const double hops = (1 + 2 * runs) * std::bit_width(static_cast<unsigned>(world - 1));
  return problem.real_products() * flops / model_.flops_per_second +
         summed / model_.bytes_per_second + hops * model_.latency_seconds +
         n * travel_seconds(matrix, slice.size(),
                            problem.held(slice, problem.sharding.shard_of(0)));
}

}  // namespace kmuon::detail
