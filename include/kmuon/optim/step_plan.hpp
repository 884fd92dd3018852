// What a step keeps from the last one, for as long as the rules' work and the parameters stay.
#pragma once

#include <kmuon/optim/matrix_state.hpp>
#include <kmuon/optim/passes.hpp>

namespace kmuon::detail {

/// Every parameter's problems.
class Problems {
 public:
  explicit Problems(const Registry& registry);

  /// Whether the rules would still give the same.
  [[nodiscard]] bool are_current(const Registry& registry) const;

  std::vector<ShardedProblem> all;
  std::vector<Index> first;                     // by parameter
  std::vector<std::vector<std::string>> state;  // the names, by group

 private:
  std::vector<bool> masters_;  // by group
  Works works_;
};

/// Its tensors are matrices in the whole tensor's indices, or else each is one row of the shard.
Slot make_slot(const ParameterInfo& param, const State& state,
               const std::vector<std::string>& buffers, bool as_matrices);

template <class Executor>
struct StepPlan {
  using ExecSpace = typename Executor::execution_space;

  StepPlan(const ExecSpace& exec, const Communicator& comm, const Registry& parameters,
           const Distribution& how, const std::vector<RuleKernels<Executor>>& kernels)
      : registry(parameters),
        distribution(how),
        problems(registry),
        passes(exec, members(kernels)),
        pipeline(exec, comm, problems.all, distribution, kernels),
        matrix_states(exec, comm, problems.all, pipeline.plan,
                      PlanSettings{comm.size(), Executor::processor, how}.bucket_bytes()) {}

  /// Points a parameter's slots at its gradient and its state.
  void describe(Index i, const State& state) {
    const ParameterInfo& param = registry.params[i];
    passes.slots[i] = make_slot(param, state, problems.state[param.group], false);
    if (param.matricized.blocks.empty()) return;
    Slot slot = make_slot(param, state, problems.state[param.group], true);
    for (Index problem = problems.first[i]; const Block& block : param.matricized.blocks) {
      slot.block = block;
      slot.matrix_states = matrix_states.of(problem);
      pipeline.slots.table[problem++] = slot;
    }
    for_matrix_states(i, [&](Target& memory, int, const StateAddress& at) {
      const Target buffer{static_cast<std::byte*>(state.tensor(param, at.buffer).data),
                          part_type(state.layout.type)};
      memory = buffer.data == nullptr ? buffer : buffer.from(at.offset);
    });
  }

  /// Gives a parameter's slots the numbers of this step.
  void set_update(Index i, double gradient_factor) {
    const ParameterInfo& param = registry.params[i];
    for_slots(i, [&](Slot& slot) {
      slot.active = true;
      slot.starts = param.clock == 1;
      slot.clock = param.clock;
      slot.gradient_factor = gradient_factor;
      registry.groups[param.group]->write_update(
          {param.clock, slot.block.outputs, slot.block.inputs, slot.state.type}, slot);
    });
  }

  /// In this step, although it has a gradient.
  void pass_over(Index i) {
    for_slots(i, [](Slot& slot) { slot.active = false; });
  }

  template <class Visit>
  void for_matrix_states(Index i, const Visit& visit) {
    const ParameterInfo& param = registry.params[i];
    matrix_states.for_each(*registry.groups[param.group], param.matricized, problems.first[i],
                           visit);
  }

  const Registry& registry;
  Distribution distribution;
  Problems problems;
  Passes<Executor> passes;
  Pipeline<Executor> pipeline;
  MatrixStates<Executor> matrix_states;

 private:
  template <class Visit>
  void for_slots(Index i, const Visit& visit) {
    const Index blocks = std::ssize(registry.params[i].matricized.blocks);
    if (blocks == 0) visit(passes.slots[i]);
    for (Index b = 0; b < blocks; ++b) visit(pipeline.slots.table[problems.first[i] + b]);
  }

  [[nodiscard]] auto members(const std::vector<RuleKernels<Executor>>& kernels) const {
    std::vector<typename Passes<Executor>::Member> all;
    all.reserve(registry.params.size());
    for (const ParameterInfo& param : registry.params)
      all.push_back({param.weight.tensor.shape.size(), kernels[param.group].update});
    return all;
  }
};

}  // namespace kmuon::detail
