#include <kmuon/optim/owners.hpp>

#include <algorithm>
#include <numeric>

#include <kmuon/exec/elementwise.hpp>

namespace kmuon::detail {
namespace {

template <class Predicate>
std::vector<Index> parameters_that(const Registry& registry, const Predicate& holds) {
  std::vector<Index> found;
  for (Index i = 0; i < std::ssize(registry.params); ++i) {
    if (holds(registry.params[i])) found.push_back(i);
  }
  return found;
}

Partition lying_on(Subset ranks, const Shape& shape, int world) {
  const Index block = ceil_div(shape.size(), ranks.size);
  return Partition::flat_buffer(shape, ranks.first * block, world * block);
}

// A tensor's matrices as one, which has their flops and cannot be sliced.
ShardedProblem as_one_matrix(const ShardedProblem& first, double flops) {
  const Shape shape{1, first.shape.size()};
  const Matricized whole =
      matricize(contiguous(nullptr, first.source, shape, Order::row_major), {});
  std::vector<ShardedProblem> one;
  add_problems(one, first.sharding, shape, whole, first.source, [&](const Block&) {
    return std::make_shared<const MatrixWork>(MatrixWork{.flops = flops});
  });
  return one.front();
}

}  // namespace

bool is_replicated_over_world(const ParameterInfo& param) {
  return param.window.partition.kind() == PartitionKind::replicated &&
         param.sharding.mesh->number == 0;
}

std::vector<Index> without_owners(const Registry& registry, int world) {
  return parameters_that(registry, [&](const ParameterInfo& param) {
    return world > 1 && is_replicated_over_world(param) && param.weight.tensor.shape.size() > 0;
  });
}

std::vector<Index> with_owners(const Registry& registry, bool needs_gradient) {
  return parameters_that(registry, [&](const ParameterInfo& param) {
    return param.replica && (param.gradient || !needs_gradient);
  });
}

std::vector<Partition> choose_owners(const Registry& registry, std::span<const Index> parameters,
                                     const PlanSettings& settings) {
  const int world = settings.world;
  Works works;
  std::vector<std::vector<ShardedProblem>> blocks(parameters.size());
  std::vector<double> flops(parameters.size());
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const ParameterInfo& param = registry.params[parameters[i]];
    if (param.matricized.blocks.empty()) continue;
    // Not the parameter's own matrices, which follow this rank's layout.
    const Tensor& weight = param.weight.tensor;
    add_problems(
        blocks[i], param.sharding, weight.shape,
        matricize(contiguous(nullptr, weight.type, weight.shape, Order::row_major), param.form),
        weight.type, [&](const Block& block) {
          return works.of(*registry.groups[param.group], param.group, block);
        });
    for (const Problem& block : blocks[i])
      flops[i] += static_cast<double>(block.matrices) * block.likely_flops(settings.processor);
  }
  const double share = std::reduce(flops.begin(), flops.end()) / world;

  std::vector<Subset> owners(parameters.size(), {0, world});
  std::vector<ShardedProblem> jobs;
  std::vector<Subset*> owners_of_job;
  for (int next = 0; Subset & own : owners) {
    const Index i = &own - owners.data();
    const ParameterInfo& param = registry.params[parameters[i]];
    const Index matrices = param.matricized.matrices * std::ssize(param.matricized.blocks);
    if (matrices == 0) {  // its work is in proportion to its size
      own.size = static_cast<int>(
          lesser<Index>(world, ceil_div(param.weight.tensor.shape.size(), Chunks::elements)));
      own.first = next + own.size > world ? 0 : next;
      next = own.end();
    } else if (matrices == 1 || flops[i] <= share) {
      const ShardedProblem& first = blocks[i].front();
      jobs.push_back(matrices == 1 ? first : as_one_matrix(first, flops[i]));
      owners_of_job.push_back(&own);
    }
  }
  for (const Round& round : make_distributed_plan(jobs, settings).rounds) {
    for (const MatrixPlacement& job : round.matrices) *owners_of_job[job.problem] = job.ranks;
  }

  std::vector<Partition> partitions;
  partitions.reserve(owners.size());
  for (std::size_t i = 0; i < owners.size(); ++i)
    partitions.push_back(
        lying_on(owners[i], registry.params[parameters[i]].weight.tensor.shape, world));
  return partitions;
}

}  // namespace kmuon::detail
