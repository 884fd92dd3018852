// All that is done to a batch between its load and its store: Newton–Schulz or a variant's
// function, and then the rule's. The batch runtime knows nothing else of the functions.
#pragma once

#include <numeric>

#include <kmuon/functions/polar/polar.hpp>

namespace kmuon {
namespace detail {

/// One rank's slice of the long side of some matrices.
struct Slice {
  Position corner;
  Index rows;
  Index columns;
  bool tall;  // as the whole matrix is
};

/// What the caller gives it beside the buffers.
template <class Executor>
struct FunctionCall {
  Report report;
  const AnyFunction<Executor>* function = nullptr;  // the rule's, which a rehearsal may lack
  std::span<const BatchBuffer> state{};             // as `take_state` has it
  BatchBuffer weight{};
  Index clock = 1;
  std::span<const Index> numbers{};
  Collectives* ranks = nullptr;
};

/// A problem's work, planned for its shape and its hardware.
class MatrixFunction {
 public:
  MatrixFunction(const Problem& whole, const std::optional<Slice>& part, Processor processor);

  /// For a batch of `count`. With an `input`, nothing is to be loaded.
  [[nodiscard]] Buffers take_buffers(Arena& arena, Index count,
                                     const std::optional<BatchBuffer>& input = {}) const;
  [[nodiscard]] std::vector<BatchBuffer> take_state(Arena& arena, Index count) const;
  /// In the shape and the type of the function's x.
  [[nodiscard]] BatchBuffer take_matrices(Arena& arena, Index count) const;

  /// Returns where the result is.
  template <class Executor>
  BatchBuffer operator()(const EngineOn<Executor, float>& engine, const Buffers& buffers,
                         const FunctionCall<Executor>& call) const;

  /// The bytes of a batch's matrices, without what the engine or the rule's function takes.
  [[nodiscard]] Index matrix_bytes(Index count) const;
  /// Whether one batch can hold both, and each then gets what it would get alone.
  [[nodiscard]] bool can_join(const MatrixFunction& other) const;
  /// That of the matrices that ranks sum.
  [[nodiscard]] ScalarType summed_type() const { return arithmetic_type(stored_); }

  Problem problem;
  Slice slice;
  double flops;                       // for one matrix
  Index lanes = 1;                    // a batch of up to so many costs what one matrix does
  bool is_alone;                      // each matrix needs a batch of its own
  bool has_own_threads;               // its engine does, which so cannot run inside one of ours
  bool has_smaller_matrices = false;  // than its slice, which zeros fill up

 private:
  template <class Executor, class T>
  BatchBuffer call_functions(const EngineOn<Executor, T>& engine, BatchBuffer x, BatchBuffer y,
                             const FunctionCall<Executor>& call) const;

  std::shared_ptr<const MatrixWork> variant_work_;  // of a variant that is a function
  std::optional<PolarPlan> polar_;
  EngineKind engine_;    // of the functions
  Precision precision_;  // likewise
  ScalarType stored_;    // of the buffers
  Index row_multiple_;
};

template <class Executor>
BatchBuffer MatrixFunction::operator()(const EngineOn<Executor, float>& any, const Buffers& b,
                                       const FunctionCall<Executor>& call) const {
  const BatchBuffer input =
      polar_ ? polar_of_batch(any, *polar_, b, call.ranks, call.report) : b.input;
  if (!problem.has_function()) return input;

  const Phase phase("kmuon::function");
  const auto for_function = [&](const BatchBuffer& buffer) {
    const bool fits = buffer.type == storage_type(precision_, problem.block.is_complex);
    return fits ? buffer : take_matrices(*any.arena, b.count);
  };
  BatchBuffer x = for_function(b.x), y = for_function(b.y);
  if (input.data == y.data) std::swap(x, y);
  if (input.data != x.data) map_matrices(any, b.count, b.chunks, Copy{}, input, x);
  const auto in = [&]<class T>(T) {
    auto engine = any.template in<T>(engine_, precision_);
    static_cast<EngineSettings&>(engine) = {any.arena, {b.count, row_multiple_}};
    return call_functions(engine, x, y, call);
  };
  return precision_ == Precision::fp64 ? in(double{}) : in(float{});
}

template <class Executor, class T>
BatchBuffer MatrixFunction::call_functions(const EngineOn<Executor, T>& engine, BatchBuffer x,
                                           BatchBuffer y,
                                           const FunctionCall<Executor>& call) const {
  const Block& block = problem.block;
  const bool flipped = !block.outputs_are_rows;
  const Position& corner = slice.corner;
  std::span<const BatchBuffer> state = call.state;

  Taken told;
  const auto apply = [&]<class Engine>(const auto* function, const Engine& own,
                                       const MatrixWork& work, std::size_t states) {
    using General = MatrixFor<Engine>;
    const auto by_outputs = [&](const BatchBuffer& buffer) {
      const auto matrices = own.template as_matrices<General>(buffer.as_parts());
      return flipped ? transposed(matrices) : matrices;
    };
    BatchBuffer no_weight = x;
    no_weight.data = nullptr;
    RuleMatrices<General> m{by_outputs(x),
                            by_outputs(y),
                            by_outputs(work.reads_weight ? call.weight : no_weight),
                            {},
                            {},
                            call.clock,
                            block.outputs,
                            block.real_inputs(),
                            flipped ? corner.column : corner.row,
                            flipped ? corner.row : (block.is_complex ? 2 : 1) * corner.column,
                            Placement(call.ranks),
                            call.numbers,
                            problem.work->polar ? problem.work->polar->tolerance : std::nullopt,
                            &told};
    const Arena::Scope scope(*own.arena);
    for (const BatchBuffer& buffer : state.first(states))
      m.state.push_back(own.template as_matrices<General>(buffer));
    state = state.subspan(states);
    for (const auto [rows, cols] : work.scratch) m.scratch.push_back(own.scratch(rows, cols));
    if (!own.rehearses()) {
      if (operand_in((*function)(own, m)).data != operand_in(m.x).data) std::swap(x, y);
      return;
    }
    for (const Index clock : work.rehearse_at) {
      const Arena::Scope one_call(*own.arena);
      m.clock = clock;
      if (function != nullptr) (*function)(own, m);
    }
  };
  if (variant_work_) {
    with_code(*problem.work->polar->variant, engine, [&](const auto& code, const auto& own) {
      if (variant_work_->function)
        apply(&code.function, own, *variant_work_, variant_work_->state.size());
    });
    if (told.steps > 0) call.report(0, told);
    state = call.state.subspan(variant_work_->state.size());
  }
  if (problem.work->function) apply(call.function, engine, *problem.work, state.size());
  return x;
}

/// See `polar`. X is a batch, rows, and columns.
template <class Executor>
Choice polar_in_place(const EngineOn<Executor, float>& engine, const Tensor& x,
                      NewtonSchulz options) {
  constexpr Processor processor = Executor::processor;
  const Index batch = x.shape[0], outputs = x.shape[1], inputs = x.shape[2];
  const bool by_rows = x.strides[2] == 1;
  const BatchBuffer all{static_cast<std::byte*>(x.data), x.type,
                        by_rows ? outputs : inputs,      by_rows ? inputs : outputs,
                        x.strides[by_rows ? 1 : 2],      x.strides[0]};
  const Block block{outputs, inputs, 0, 0, all.rows, all.columns, by_rows, is_complex(x.type)};
  const auto planned = [&] {
    return MatrixFunction({block, batch, x.type, work_for(polar_alone(options), block)}, {},
                          processor);
  };
  MatrixFunction function = planned();
  // The caller may be one of several threads, which each have a matrix.
  if (function.has_own_threads && !traits_of(engine.gemm.kind, processor).has_own_threads &&
      !queues_work<Executor>) {
    require(options.engine == EngineKind::automatic, "polar() cannot use the ",
            name_of(options.engine), " engine from within the ", name_of(engine.gemm.kind),
            " engine; name the same one for both");
    options.engine = EngineKind::portable;
    function = planned();
  }

  Outcome outcome(function.problem);
  const Index together = function.is_alone ? 1 : function.lanes > 1 ? function.lanes : batch;
  for (Index first = 0; first < batch && outputs * inputs > 0; first += together) {
    const Index count = lesser(together, batch - first);
    const Arena::Scope scope(*engine.arena);
    const Buffers b = function.take_buffers(*engine.arena, count, all.from(first));
    b.fill_padding(engine);
    if (b.sums != nullptr) engine.for_each(b.tasks(), SumChunks{b.chunks, b.input, b.sums});
    const std::vector<BatchBuffer> state = function.take_state(*engine.arena, count);
    for (const BatchBuffer& buffer : state)
      fill_with_zeros(engine, buffer.data, buffer.bytes(count));
    std::vector<Index> numbers(function.problem.has_function() ? count : 0);
    std::iota(numbers.begin(), numbers.end(), first);
    const auto report = [&](Index i, Taken taken) { outcome.note(first + i, taken); };
    map_matrices(
        engine, count, b.chunks, Copy{},
        function(engine, b, FunctionCall<Executor>{report, nullptr, state, {}, 1, numbers}),
        b.input);
  }
  engine.arena->join_blocks();
  return as_taken({&outcome, 1}, function.problem, processor);
}

#define KMUON_MATRIX_FUNCTION(Space, prefix)                                                       \
  prefix template BatchBuffer MatrixFunction::operator()(                                          \
      const EngineOn<ExecutorFor<Space>, float>&, const Buffers&,                                  \
      const FunctionCall<ExecutorFor<Space>>&) const;                                              \
  prefix template Choice polar_in_place(const EngineOn<ExecutorFor<Space>, float>&, const Tensor&, \
                                        NewtonSchulz);
KMUON_FOR_DEFAULT_SPACES(KMUON_MATRIX_FUNCTION, extern)

}  // namespace detail

/// Newton–Schulz on each matrix of a batch, in place, with scratch from the engine's. The options
/// choose the precision and the back end, as they do for Muon. It refuses `kokkos_kernels` from
/// within another CPU engine, whose caller may be one of several threads. It waits for a GPU only
/// where the steps depend on the values.
template <AnyEngine Engine, AnyMatrix X>
Choice polar(const Engine& engine, const X& x, const NewtonSchulz& options = {}) {
  static_assert(detail::HostEngine<Engine>,
                "kmuon: a TeamEngine has no scratch for polar(); write its steps with assign().");
  static_assert(!std::is_const_v<typename X::value_type> && X::structure == Structure::general,
                "kmuon: polar() works in place, on a general matrix that it can write.");
  if constexpr (detail::HostEngine<Engine>) {
    detail::check_reach<typename Engine::execution_space>(
        detail::SpaceList<typename X::memory_space>{});
    const auto any = engine.template in<float>(engine.gemm.kind, Precision::fp32);
    const auto& operand = detail::operand_in(x);
    if (operand.row_stride == 1 || operand.col_stride == 1)
      return detail::polar_in_place(any, operand.tensor(), options);
    const detail::Arena::Scope scope(*engine.arena);
    const auto dense = any.for_batch(x.batch())
                           .template in<typename X::value_type>(any.gemm.kind, Precision::fp32)
                           .scratch(x.rows(), x.cols());
    any.assign(dense, axes::map(detail::Unchanged{}, x));
    Choice taken = detail::polar_in_place(any, detail::operand_in(dense).tensor(), options);
    any.assign(x, axes::map(detail::Unchanged{}, dense));
    return taken;
  }
  return {};
}

}  // namespace kmuon
