// A batch's way: load, the function, store.
#pragma once

#include <kmuon/batch/load_store.hpp>
#include <kmuon/functions/matrix_function.hpp>

namespace kmuon::detail {

struct Carry;
struct UpdateElements;

/// The code that is compiled for each rule. All else serves every rule.
template <class Executor>
struct RuleKernels {
  template <class Pass>
  using Launch = void (*)(const Executor&, Index tasks, const Pass&);

  Launch<Load> load = nullptr;
  Launch<Store> store = nullptr;
  Launch<Carry> carry = nullptr;
  Launch<UpdateElements> update = nullptr;  // of a rule without matrix work, which has only this
  AnyFunction<Executor> function{};
};

/// Matrices that are computed together. In a rehearsal, only their count is known.
struct BatchOf {
  Index count;
  Batch on_device{};
  std::span<const Entry> entries{};  // the same on the host,
  const Slot* slot = nullptr;        // and the slot of the first
  std::span<Outcome> outcomes{};     // by slot
  Collectives* ranks = nullptr;
};

/// Brings the matrices' state to the function, and returns those parts that must go back.
template <class Executor>
std::vector<Index> load_state(const EngineOn<Executor, float>& engine, const BatchOf& batch,
                              std::span<BatchBuffer> state) {
  std::vector<Index> copied;
  for (Index i = 0; i < std::ssize(state) && !engine.rehearses(); ++i) {
    BatchBuffer& buffer = state[i];
    const KeptState kept{batch.on_device, i, std::ssize(state), buffer.columns};
    if (batch.slot->matrix_states == nullptr) {  // a single call keeps none
      fill_with_zeros(engine, buffer.data, buffer.bytes(batch.count));
    } else if (RunsBlocks<Executor> && batch.count == 1 && kept.write({}).type == buffer.type) {
      // A single matrix's state can serve where it lies, if the host can see where that is.
      buffer.data = kept.write({}).data;
      buffer.row_stride = buffer.columns;
    } else {
      map_matrices(engine, batch.count, {buffer.rows, buffer.columns}, Copy{}, kept, buffer);
      copied.push_back(i);
    }
  }
  return copied;
}

template <class Executor>
void run_batch(const EngineOn<Executor, float>& engine, const MatrixFunction& function,
               const RuleKernels<Executor>& kernels, const BatchOf& batch) {
  Arena& arena = *engine.arena;
  const Arena::Scope scope(arena);
  const bool is_real = !engine.rehearses();

  std::optional<Phase> phase(std::in_place, "kmuon::load");
  const Buffers b = function.take_buffers(arena, batch.count);
  b.fill_padding(engine);
  if (is_real)
    kernels.load(engine.executor, b.tasks(), {batch.on_device, b.chunks, b.input, b.sums});
  std::vector<BatchBuffer> state = function.take_state(arena, batch.count);
  const std::vector<Index> copied = load_state(engine, batch, state);
  BatchBuffer weight;
  if (function.problem.work->reads_weight) {
    weight = function.take_matrices(arena, batch.count);
    engine.for_each(b.tasks(), LoadWeights{batch.on_device, b.chunks, weight});
  }
  std::vector<Index> numbers(function.problem.has_function() ? batch.count : 0);
  for (std::size_t i = 0; i < numbers.size() && is_real; ++i)
    numbers[i] = batch.entries[i].corner.matrix;
  phase.reset();

  const auto report = [&](Index i, const auto& taken) {
    if (is_real) batch.outcomes[batch.entries[i].slot].note(batch.entries[i].corner.matrix, taken);
  };
  const BatchBuffer result =
      function(engine, b,
               FunctionCall<Executor>{report, &kernels.function, state, weight,
                                      is_real ? batch.slot->clock : 1, numbers, batch.ranks});

  phase.emplace("kmuon::store");
  for (const Index i : copied) {
    const Chunks chunks{state[i].rows, state[i].columns};
    const KeptState kept{batch.on_device, i, std::ssize(state), chunks.columns};
    engine.for_each(batch.count * chunks.count(), StoreState{{chunks, Copy{}, state[i], kept}});
  }
  if (is_real) kernels.store(engine.executor, b.tasks(), {batch.on_device, b.chunks, result});
}

/// What a batch of `count` matrices will need.
template <class Executor>
Rehearsal rehearse_batch(const Executor& executor, const MatrixFunction& function,
                         const RuleKernels<Executor>& kernels, Index count) {
  Rehearsal rehearsal;
  Arena arena(rehearsal);
  run_batch(make_engine<float>(executor, EngineKind::portable, Precision::fp32, arena), function,
            kernels, {count});
  return rehearsal;
}

}  // namespace kmuon::detail
