// How a rule's own matrix function is called.
#pragma once

#include <kmuon/kernels/engine.hpp>
#include <kmuon/ns/local_plan.hpp>

namespace kmuon {

/// What a rule's `function` works on. Each matrix is a batch, of floats or of doubles. The real and
/// the imaginary part of a complex number are two neighbouring inputs.
template <AnyMatrix General>
struct RuleMatrices {
  General x;  ///< outputs × inputs: what the prologue, or Newton–Schulz after it, has made
  General y;  ///< scratch of the same shape
  std::vector<General> state, scratch;  ///< as the MatrixWork lists them
  Index clock;                          ///< this step included
  Index outputs, inputs;                ///< of the whole matrix
  Index first_output, first_input;      ///< where a slice starts
  Placement placement;
};

namespace detail {

struct FunctionCall {
  const BatchPlan& plan;
  const FunctionWorkspace& workspace;
  const Entry* entries;
  Index count;
  Index clock;
  std::span<std::byte> scratch;  // the engine's
  Collectives* ranks;
};

template <class Executor, class T>
using FunctionEngine = CheckedEngine<Executor, T, false>;

template <class T, class Executor, class Rule>
Slab call_function_in(const Rule& rule, const Executor& executor, const FunctionCall& call) {
  const BatchPlan& plan = call.plan;
  const auto reserve = [&call](Index bytes) {
    require(bytes <= std::ssize(call.scratch),
            "it forms a product, a sum or a factorization that is larger than its matrices' shapes "
            "allow");
    return call.scratch.data();
  };
  const FunctionEngine<Executor, T> engine(
      executor, {plan.function_engine, plan.function_precision}, reserve);
  using General = MatrixFor<FunctionEngine<Executor, T>>;
  const auto batches = [&](const std::vector<Slab>& slabs) {
    std::vector<General> all(slabs.size());
    std::ranges::transform(slabs, all.begin(),
                           [&](const Slab& slab) { return slab.as<General>(0, call.count); });
    return all;
  };
  const Block& block = plan.problem.block;
  const bool flipped = !block.outputs_are_rows;
  const Position& corner = plan.slice.corner;
  const RuleMatrices<General> m{call.workspace.x.as_parts().as<General>(0, call.count, flipped),
                                call.workspace.y.as_parts().as<General>(0, call.count, flipped),
                                batches(call.workspace.state),
                                batches(call.workspace.scratch),
                                call.clock,
                                block.outputs,
                                block.real_inputs(),
                                flipped ? corner.column : corner.row,
                                flipped ? corner.row : (block.is_complex ? 2 : 1) * corner.column,
                                Placement(call.ranks)};
  const General result = rule.function(engine, m);
  const auto is = [&](const General& own) {
    return operand_in(result).tensor() == operand_in(own).tensor();
  };
  require(is(m.x) || is(m.y), "it returned neither x nor y");
  return is(m.x) ? call.workspace.x : call.workspace.y;
}

/// Returns the slab that has the result.
template <class Executor, class Rule>
Slab call_function(const Rule& rule, const Executor& executor, const FunctionCall& call) {
  return is_wide(call.workspace.x.type) ? call_function_in<double>(rule, executor, call)
                                        : call_function_in<float>(rule, executor, call);
}

/// One of the states of a batch's matrices, where it is kept between steps.
struct KeptState {
  Batch batch;
  Index number;
  Index per_matrix;
  Index columns;

  [[nodiscard]] KOKKOS_FUNCTION Target write(Position at) const {
    const Entry& entry = batch.entries[at.matrix];
    const StatePiece& piece =
        batch.slots[entry.slot].pieces[entry.corner.matrix * per_matrix + number];
    return piece.memory.from(at.row * columns + at.column);
  }
  [[nodiscard]] KOKKOS_FUNCTION Source read(Position at) const { return write(at).to_read(); }
  [[nodiscard]] KOKKOS_FUNCTION bool rows_adjoin(Index) const { return true; }
};

}  // namespace detail
}  // namespace kmuon
