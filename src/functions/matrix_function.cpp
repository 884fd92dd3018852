#include <kmuon/functions/matrix_function.hpp>

namespace kmuon::detail {
namespace {

constexpr Index longest_short_row = 128;

}  // namespace

MatrixFunction::MatrixFunction(const Problem& whole, const std::optional<Slice>& part,
                               Processor processor)
    : problem(whole),
      slice(part.value_or(Slice{{}, whole.block.rows, whole.block.columns, whole.is_tall()})),
      flops(whole.likely_flops(processor)),
      is_alone(whole.reads_values()) {
  const std::optional<NewtonSchulz>& options = problem.work->polar;
  Choice choice{.precision = Precision::fp32};
  if (options && is_function(*options)) {
    const Problem inner = problem.of_variant();
    variant_work_ = inner.work;
    choice = problem.choice(processor);
    if (inner.work->polar) polar_.emplace(inner, false, inner.is_tall(), processor);
  } else if (options) {
    choice = polar_.emplace(problem, part.has_value(), slice.tall, processor).choice;
  }
  const bool wide = is_wide(problem.source) || choice.precision == Precision::fp64 ||
                    (polar_ && polar_->choice.precision == Precision::fp64);
  precision_ = wide ? Precision::fp64 : Precision::fp32;
  if (!options) choice.engine = choose_engine(problem.work->engine, precision_, processor);
  engine_ =
      obstacle(choice.engine, precision_, processor).empty() ? choice.engine : EngineKind::portable;
  stored_ = polar_ ? polar_->stored : storage_type(precision_, problem.block.is_complex);

  const BackendTraits& backend =
      traits_of(polar_ ? polar_->choice.engine : choice.engine, processor);
  row_multiple_ = backend.row_multiple;
  has_own_threads = backend.has_own_threads || traits_of(engine_, processor).has_own_threads;
  is_alone = is_alone || (polar_ && polar_->is_alone);
  if (polar_ && !is_alone) lanes = polar_->lanes;
}

Buffers MatrixFunction::take_buffers(Arena& arena, Index count,
                                     const std::optional<BatchBuffer>& input) const {
  const bool interleaves = count > 1 && count <= lanes;
  const Index rows = slice.rows, columns = slice.columns;
  const ScalarType loaded = polar_ ? arithmetic_type(problem.source) : stored_;
  Buffers b{count, {rows, columns}, {interleaves ? lanes : count, row_multiple_, interleaves}};

  // Y may be written as the input is read, and deflation in 16 bits may have to start again.
  const bool keeps_input = input || (polar_ && (polar_->has_lost || polar_->widest_bound > 0));
  b.x = arena.take(b.layout, stored_, rows, columns);
  b.y = arena.take(b.layout, stored_, rows, columns, keeps_input ? stored_ : loaded);
  if (keeps_input) {
    b.input = input ? *input : arena.take(b.layout, loaded, rows, columns);
  } else {
    // Input that needs converting waits in Y, which the iteration does not need yet. So do short
    // rows, without their padding. They then load as one, and are summed as if interleaved.
    const bool loses_padding = polar_ && columns <= longest_short_row && !b.x.rows_adjoin(columns);
    b.input = loaded == stored_ && !loses_padding ? b.x : b.y;
    if (loses_padding) b.input.row_stride = columns;
    b.input.type = loaded;
    b.input.matrix_stride = b.input.matrix_stride * size_of(stored_) / size_of(loaded);
  }
  if (polar_)
    b.sums = reinterpret_cast<SumOfSquares*>(arena.take(b.tasks() * Index{sizeof(SumOfSquares)}));
  if (count < b.layout.count) b.zeros[0] = std::span(b.x.data, b.x.bytes(b.layout.count));
  if (has_smaller_matrices) b.zeros[1] = std::span(b.input.data, b.input.bytes(count));
  return b;
}

std::vector<BatchBuffer> MatrixFunction::take_state(Arena& arena, Index count) const {
  std::vector<BatchBuffer> all;
  if (!problem.has_function()) return all;
  for (const auto& [name, extents, replicated] : problem.work->state)
    all.push_back(
        arena.take({count, row_multiple_}, storage_type(precision_), extents.rows, extents.cols));
  return all;
}

BatchBuffer MatrixFunction::take_matrices(Arena& arena, Index count) const {
  return arena.take({count, row_multiple_}, storage_type(precision_, problem.block.is_complex),
                    slice.rows, slice.columns);
}

Index MatrixFunction::matrix_bytes(Index count) const {
  Rehearsal rehearsal;
  Arena arena(rehearsal);
  const Buffers buffers = take_buffers(arena, count);
  const std::vector<BatchBuffer> state = take_state(arena, count);
  const BatchBuffer weight =
      problem.work->reads_weight ? take_matrices(arena, count) : BatchBuffer{};
  const std::vector<Index> numbers(count);
  (*this)(
      make_engine<float>(DefaultHostExecutor(), EngineKind::portable, Precision::fp32, arena),
      buffers,
      FunctionCall<DefaultHostExecutor>{[](Index, Taken) {}, nullptr, state, weight, 1, numbers});
  return rehearsal.matrix_bytes;
}

bool MatrixFunction::can_join(const MatrixFunction& other) const {
  const auto iterates_plainly = [](const MatrixFunction& f) {
    return f.polar_ && !f.problem.has_function() && !f.polar_->has_variant && !f.polar_->aol &&
           !f.is_alone && !f.polar_->choice.may_deflate;
  };
  const auto traits = [](const MatrixFunction& f) {
    const Choice& choice = f.polar_->choice;
    return std::tuple(f.problem.rule, arithmetic_type(f.problem.source), f.slice.tall,
                      choice.engine, choice.precision, choice.runs, f.polar_->in_teams);
  };
  return iterates_plainly(*this) && iterates_plainly(other) && traits(*this) == traits(other) &&
         *problem.work == *other.problem.work;
}

}  // namespace kmuon::detail
