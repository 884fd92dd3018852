#include <algorithm>
#include <cfloat>

#include <kmuon/ns/local_plan.hpp>
#include <kmuon/ns/small_factorizations.hpp>

namespace kmuon::detail {
namespace {

// In a matrix with sides up to these, a microkernel's partial blocks cost more than added zeros.
constexpr Index largest_filled_short_side = 256;
constexpr Index largest_filled_long_side = 1024;

double least_entry(Precision precision) {
  if (precision == Precision::fp16) return 0x1p-25;
  return precision == Precision::fp64 ? DBL_MIN : FLT_MIN;
}

// Hands out the buffers of a batch, one after another.
struct Arena {
  std::byte* start;
  Index count;
  Index row_multiple;
  bool interleaves;
  Index used = 0;

  std::byte* take(Index bytes) {
    const Index offset = std::exchange(used, used + round_up(count * bytes, cache_line));
    return start == nullptr ? nullptr : start + offset;
  }

  /// Each matrix has room for elements of the `wider` type too.
  Slab take(ScalarType type, Index rows, Index columns, ScalarType wider = ScalarType::bf16) {
    const bool pads_to_lines = row_multiple == cache_line / 4;
    // Padding would add up to as much again to a large matrix of short rows.
    const Index least_padded = pads_to_lines && rows > longest_piece ? 128 : row_multiple;
    Index stride = columns < least_padded ? columns : round_up(columns, row_multiple);
    // An odd number of cache lines a row spreads a column over all sets of a cache.
    if (pads_to_lines && stride >= 128) stride |= row_multiple;
    const Index bytes =
        rows * (interleaves ? columns | 1 : stride) * greater(size_of(type), size_of(wider));
    return {take(bytes), type, rows, columns, stride, bytes / size_of(type)};
  }
};

ThinWorkspace take_thin(Arena& arena, ScalarType stored, Index side, Index length) {
  const Index block = lesser(side / 8 * 8, Index{largest_small_side});
  const ScalarType full = arithmetic_type(stored);
  ThinWorkspace t;
  for (Slab* slab : {&t.v, &t.w, &t.spare}) *slab = arena.take(full, block, side);
  t.narrow_v = full == stored ? t.v : arena.take(stored, block, side);
  t.narrow_w = full == stored ? t.w : arena.take(stored, block, side);
  t.top = arena.take(stored, block, length);
  for (Slab* slab : {&t.square, &t.combination}) *slab = arena.take(full, block, block);
  return t;
}

}  // namespace

std::shared_ptr<const MatrixWork> polar_alone(const NewtonSchulz& options) {
  return std::make_shared<const MatrixWork>(MatrixWork{.polar = options, .function = false});
}

Outcome::Outcome(const Problem& problem) {
  if (problem.work->polar && problem.work->polar->rcond)
    ranks.assign(problem.matrices, problem.block.rows * problem.block.columns == 0 ? 0 : -1);
}

Choice as_taken(std::span<const Outcome> blocks, const Problem& first, Processor processor) {
  Taken most;
  for (const Outcome& block : blocks) most.include(block.most);
  Choice choice = as_taken(most, first.choice(processor), *first.work->polar);
  for (std::size_t matrix = 0; matrix < blocks[0].ranks.size(); ++matrix) {
    for (const Outcome& block : blocks) choice.ranks.push_back(block.ranks[matrix]);
  }
  return choice;
}

double Problem::likely_flops(Processor processor) const {
  return (work->polar ? flops(as_likely(choice(processor)), block.rows, block.columns) : 0) *
             real_products() +
         function_flops();
}

double Problem::function_flops() const {
  const auto [short_side, long_side] = std::minmax(block.rows, block.columns);
  const double product =
      2 * static_cast<double>(short_side) * static_cast<double>(short_side * long_side);
  return work->function ? work->flops.value_or(product) : 0;
}

BatchPlan::BatchPlan(const Problem& whole, const std::optional<Slice>& part, Processor processor,
                     std::vector<Step>& steps)
    : problem(whole),
      slice(part.value_or(Slice{{}, whole.block.rows, whole.block.columns, whole.is_tall()})),
      first_step(std::ssize(steps)),
      flops(whole.likely_flops(processor)) {
  const std::optional<NewtonSchulz>& polar = problem.work->polar;
  if (polar) choice = part ? problem.sliced_choice(processor) : problem.choice(processor);
  const bool wide = is_wide(problem.source) || choice.precision == Precision::fp64;
  function_precision = wide ? Precision::fp64 : Precision::fp32;
  if (!polar)
    choice = {choose_engine(problem.work->engine, function_precision, processor),
              function_precision};
  function_engine = obstacle(choice.engine, function_precision, processor).empty()
                        ? choice.engine
                        : EngineKind::portable;
  const BackendTraits& backend = traits_of(choice.engine, processor);
  row_multiple = backend.row_multiple;
  is_alone = problem.reads_values() || (choice.may_deflate && processor == Processor::cpu);
  if (!polar) return;

  options = {nullptr,
             choice.steps,
             polar->rcond ? 0 : polar->eps,  // it relies on a norm of 1
             tolerance_of(*polar).value_or(0),
             polar->scaling == Scaling::aol,
             choice.may_deflate,
             least_entry(choice.precision)};
  options.rcond = polar->rcond.value_or(0);
  // AOL rounds X again, and a variant does not say what its slope is.
  options.has_lost = stored_type() == ScalarType::fp16 && !options.aol && !polar->variant;
  const auto [short_side, long_side] = std::minmax(slice.rows, slice.columns);
  if (!part && !problem.block.is_complex && !options.aol && !reads_values(*polar)) {
    const Index vector =
        greater<Index>(1, backend.vector_bytes / size_of(arithmetic_type(stored_type())));
    if (short_side <= largest_filled_short_side && long_side <= largest_filled_long_side)
      side_multiple = vector;
    if (suits_lanes(short_side, long_side) && choice.precision >= Precision::fp32 &&
        choice.steps > 0 && !polar->variant && !is_alone)
      lanes = vector;
    in_teams = processor == Processor::gpu && !is_alone && choice.engine == EngineKind::portable &&
               size_of(storage_type(choice.precision)) >= 4 && !polar->variant &&
               !choice.may_deflate && is_tiny(short_side, long_side);
  }
  const Variant* const variant = polar->variant ? &*polar->variant : nullptr;
  int number = 0;
  for (const int run : choice.runs) {
    for (int i = 1; i <= run; ++i, ++number) {
      steps.push_back({variant != nullptr ? Coefficients{0, 0, 0} : schedule_of(*polar)[number],
                       i == run, number, variant});
    }
  }
  if (choice.may_deflate && processor == Processor::gpu) {
    // No probe follows the run, so it is no longer than a plain one.
    batch_bound = ShortSchedule::widest_bound(std::span(steps).subspan(first_step), 3);
    options.may_deflate = false;
  }
}

BatchPlan::Memory BatchPlan::lay_out(Index count, std::byte* start) const {
  const MatrixWork& work = *problem.work;
  const ScalarType stored = stored_type(), staged = arithmetic_type(problem.source);
  const bool interleaves = count > 1 && count <= lanes;
  const Index multiple = interleaves ? 1 : side_multiple;
  const Index rows = round_up(slice.rows, multiple), columns = round_up(slice.columns, multiple);
  const Index side = slice.tall ? columns : rows;
  Arena arena{start, interleaves ? lanes : count, interleaves ? 1 : row_multiple, interleaves};
  Memory memory{{count, {slice.rows, slice.columns}, slice.tall}};

  Workspace& w = memory.polar;
  w.lanes = interleaves ? lanes : 1;
  w.x = arena.take(stored, rows, columns);
  // Y may be written as the input is read, and a GPU's deflation may have to start again.
  const bool keeps_input = options.has_lost || batch_bound > 0;
  w.y = arena.take(stored, rows, columns, keeps_input ? stored : staged);
  // Input that needs converting waits in Y's buffer, which the iteration does not need yet. So does
  // one that needs padding here but not when interleaved, so that its norm is summed in one order.
  const bool loses_padding = lanes > 1 && !w.x.rows_adjoin(slice.columns);
  w.input = staged == stored && !loses_padding ? w.x : w.y;
  if (loses_padding) w.input.row_stride = slice.columns;
  w.input.type = staged;
  w.input.matrix_stride = w.input.matrix_stride * size_of(stored) / size_of(staged);
  if (keeps_input) w.input = arena.take(staged, rows, columns);
  if (work.polar) {
    for (Slab& square : std::span(w.squares, work.polar->variant ? 5 : 4))
      square = arena.take(stored, side, side);
    w.column = arena.take(part_type(arithmetic_type(stored)),
                          options.aol || options.tolerance > 0 || batch_bound > 0 ? side : 0, 1);
    w.sums =
        reinterpret_cast<SumOfSquares*>(arena.take(w.chunks.count() * Index{sizeof(SumOfSquares)}));
    w.norms = reinterpret_cast<SquaresByUnit*>(arena.take(sizeof(SquaresByUnit)));
    const Index length = rows + columns - side;
    if (batch_bound > 0) memory.thin = take_thin(arena, stored, side, length);
    if (options.may_deflate) {
      w.deflation = arena.take(
          is_wide(stored)
              ? 8 * DeflationMemory<double>(nullptr, side, length, false).elements
              : 4 * DeflationMemory<float>(nullptr, side, length, size_of(stored) == 2).elements);
    }
  }
  if (work.function) {
    FunctionWorkspace& f = memory.function;
    const ScalarType type = storage_type(function_precision, problem.block.is_complex);
    f.x = type == stored ? w.x : arena.take(type, rows, columns);
    f.y = type == stored ? w.y : arena.take(type, rows, columns);
    for (Slab* slab : {&f.x, &f.y})
      std::tie(slab->rows, slab->columns) = std::pair(slice.rows, slice.columns);
    for (const MatrixState& state : work.state)
      f.state.push_back(arena.take(part_type(type), state.extents.rows, state.extents.cols));
    for (const auto [height, width] : work.scratch)
      f.scratch.push_back(arena.take(part_type(type), height, width));
  }
  memory.bytes = arena.used;
  return memory;
}

std::array<ProductShape, 2> BatchPlan::polar_products(Index count) const {
  const Index s = round_up(slice.tall ? slice.columns : slice.rows, side_multiple);
  const Index l = greater(s, round_up(slice.tall ? slice.rows : slice.columns, side_multiple));
  return {{{count, s, s, l}, {count, s, l, s}}};
}

std::array<ProductShape, 3> BatchPlan::deflation_products() const {
  const auto [batch, s, l, depth, any_operands] = polar_products(1)[1];
  const Index block = block_for(s);
  return {{{1, block, l, s}, {1, block, s, l}, {1, s, l, 2 * block}}};
}

std::vector<Extents> BatchPlan::function_shapes() const {
  std::vector<Extents> shapes = problem.work->scratch;
  shapes.push_back({slice.rows, problem.block.is_complex ? 2 * slice.columns : slice.columns});
  for (const MatrixState& state : problem.work->state) shapes.push_back(state.extents);
  for (std::size_t i = shapes.size(); i-- > 0;) shapes.push_back({shapes[i].cols, shapes[i].rows});
  return shapes;
}

std::vector<ProductShape> BatchPlan::function_products(Index count) const {
  const std::vector<Extents> shapes = function_shapes();
  std::vector<ProductShape> products;
  for (const Extents& left : shapes) {
    for (const Extents& right : shapes) {
      if (left.cols == right.rows && std::ranges::count(shapes, Extents{left.rows, right.cols}) > 0)
        products.push_back({count, left.rows, right.cols, left.cols, true});
    }
  }
  return products;
}

}  // namespace kmuon::detail
