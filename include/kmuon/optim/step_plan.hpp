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
Slot make_slot(const Record& record, const State& state, const std::vector<std::string>& buffers,
               bool as_matrices);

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
        matrix_states(exec, comm, problems.all, pipeline.plan) {}

  /// Points a parameter's slots at its gradient and its state.
  void describe(Index i, const State& state) {
    const Record& record = registry.records[i];
    passes.slots[i] = make_slot(record, state, problems.state[record.group], false);
    if (record.cut.blocks.empty()) return;
    Slot slot = make_slot(record, state, problems.state[record.group], true);
    for (Index problem = problems.first[i]; const Block& block : record.cut.blocks) {
      slot.block = block;
      slot.pieces = matrix_states.pieces_of(problem);
      pipeline.slots.table[problem++] = slot;
    }
    for_pieces(i, [&](StatePiece& piece, int, const PieceAddress& at) {
      const Target buffer{static_cast<std::byte*>(state.tensor(record, at.buffer).data),
                          part_type(state.layout.type)};
      piece.memory = buffer.data == nullptr ? buffer : buffer.from(at.offset);
    });
  }

  /// Gives a parameter's slots the numbers of this step.
  void set_update(Index i, double gradient_factor) {
    const Record& record = registry.records[i];
    for_slots(i, [&](Slot& slot) {
      slot.active = true;
      slot.starts = record.clock == 1;
      slot.clock = record.clock;
      slot.gradient_factor = gradient_factor;
      registry.groups[record.group]->write_update(
          {record.clock, slot.block.outputs, slot.block.inputs, slot.state.type}, slot);
    });
  }

  /// In this step, although it has a gradient.
  void pass_over(Index i) {
    for_slots(i, [](Slot& slot) { slot.active = false; });
  }

  template <class Visit>
  void for_pieces(Index i, const Visit& visit) {
    const Record& record = registry.records[i];
    matrix_states.for_pieces(*registry.groups[record.group], record.cut, problems.first[i], visit);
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
    const Index blocks = std::ssize(registry.records[i].cut.blocks);
    if (blocks == 0) visit(passes.slots[i]);
    for (Index b = 0; b < blocks; ++b) visit(pipeline.slots.table[problems.first[i] + b]);
  }

  [[nodiscard]] auto members(const std::vector<RuleKernels<Executor>>& kernels) const {
    std::vector<typename Passes<Executor>::Member> all;
    all.reserve(registry.records.size());
    for (const Record& record : registry.records)
      all.push_back({record.weight.tensor.shape.size(), kernels[record.group].update});
    return all;
  }
};

}  // namespace kmuon::detail
