#include <kmuon/comm/agreement.hpp>
#include <kmuon/optim/zero_weights.hpp>

namespace kmuon::detail {
namespace {

bool has_nonzero(const MatrixStack& stack, const Block& block, Index matrix, const Patch& patch) {
  for (Index i = 0; i < patch.size(); ++i) {
    const Index count = patch.columns.count;
    const Position at =
        block.within_stack({matrix, patch.rows[i / count], patch.columns[i % count]});
    const std::byte* const element =
        stack.data + stack.byte_offset(at) + stack.columns.offset(at.column) * size_of(stack.type);
    for (int part = 0; part <= int{is_complex(stack.type)}; ++part) {
      if (load_scalar<double>(element, part_type(stack.type), part) != 0) return true;
    }
  }
  return false;
}

std::vector<int> nonzero_matrices(const Device& device, const ParameterInfo& param, int rank) {
  const HostCopy shard(device, param.weight.tensor);
  const Matricized& matricized = param.matricized;
  const MatrixStack stack = fold(param.window.whole(shard.tensor), matricized.folding);
  std::vector<ShardedProblem> problems;
  add_problems(problems, param.sharding, param.window.partition.shape(), matricized, stack.type,
               [](const Block&) { return nullptr; });
  std::vector<int> found;
  for (Index matrix = 0; matrix < matricized.matrices; ++matrix) {
    for (const ShardedProblem& problem : problems) {
      const Block& block = problem.block;
      found.push_back(std::ranges::any_of(
          problem.patches({{matrix, 0, 0}, block.rows, block.columns},
                          param.sharding.shard_of(rank)),
          [&](const Patch& patch) { return has_nonzero(stack, block, matrix, patch); }));
    }
  }
  return found;
}

}  // namespace

void look_for_weights(const Device& device, Registry& registry, int rank) {
  for (ParameterInfo& param : registry.params) {
    param.has_weights.clear();
    if (!param.has_new_state || !param.gradient) continue;
    // A step at a rate of 0 loses nothing. PyTorch takes one to make the state that it then loads.
    if (const Muon* const muon = registry.under_hyperball(param.group); muon && muon->lr > 0)
      param.has_weights = nonzero_matrices(device, param, rank);
  }
}

void refuse_zero_weights(const Communicator& comm, Registry& registry) {
  std::vector<int> all;
  for (const ParameterInfo& param : registry.params)
    all.insert(all.end(), param.has_weights.begin(), param.has_weights.end());
  if (all.empty()) return;
  all = communicated(std::move(all), [&](const Region& region) {
    channel_of(comm).all_reduce(region, NumberType::int32, Combine::max);
  });
  for (std::span<const int> left = all; ParameterInfo & param : registry.params) {
    const auto own = left.first(param.has_weights.size());
    left = left.subspan(own.size());
    if (const auto zero = std::ranges::find(own, 0); zero != own.end()) {
      throw Shared<InvalidArgument>(
          concat(own.size() > 1 ? concat("matrix ", zero - own.begin(), " of ") : "", "parameter ",
                 Quoted{param.name},
                 " is all zeros, and hyperball would keep it so; start it from other "
                 "values, or give it to a group without hyperball"));
    }
    param.has_new_state = param.has_new_state && own.empty();
  }
}

}  // namespace kmuon::detail
