#include <kmuon/functions/problem.hpp>

#include <algorithm>

#include <kmuon/functions/polar/variant_code.hpp>

namespace kmuon::detail {
namespace {

MatrixWork variant_work(const Variant& variant, Index outputs, Index inputs) {
  MatrixWork work = parts_of(variant).code->work(outputs, inputs);
  const Quoted name{variant.name()};
  require(!work.reads_weight, "the variant ", name, " reads a weight, which only a rule has");
  require(!work.polar || !is_function(*work.polar), "the work of the variant ", name,
          " has another function as its variant; call polar() from its function instead");
  require_valid_extents(work);
  return work;
}

}  // namespace

MatrixWork with_variant(MatrixWork work, Index outputs, Index inputs) {
  if (!work.polar || !is_function(*work.polar)) return work;
  const MatrixWork own = variant_work(*work.polar->variant, outputs, inputs);
  work.state.insert(work.state.begin(), own.state.begin(), own.state.end());
  work.reads_values = (work.function && work.reads_values) || own.reads_values;
  work.slices = false;
  return work;
}

std::shared_ptr<const MatrixWork> polar_alone(const NewtonSchulz& options) {
  return std::make_shared<const MatrixWork>(MatrixWork{.polar = options, .function = false});
}

std::shared_ptr<const MatrixWork> work_for(const std::shared_ptr<const MatrixWork>& work,
                                           const Block& block) {
  if (!work->polar || !is_function(*work->polar)) return work;
  return std::make_shared<const MatrixWork>(
      with_variant(*work, block.outputs, block.real_inputs()));
}

Problem Problem::of_variant() const {
  Problem inner = *this;
  inner.work = std::make_shared<const MatrixWork>(
      variant_work(*work->polar->variant, block.outputs, block.real_inputs()));
  return inner;
}

Choice Problem::choice(Processor processor) const {
  NewtonSchulz options = *work->polar;
  Choice chosen = choose(options, block.rows, block.columns, processor, block.is_complex);
  if (!is_function(options)) return chosen;
  if (is_wide(source)) options.precision = Precision::fp64;
  if (options.engine == EngineKind::automatic) options.engine = of_variant().work->engine;
  return choose(options, block.rows, block.columns, processor);
}

double Problem::likely_flops(Processor processor) const {
  if (!work->polar) return function_flops();
  if (is_function(*work->polar)) return of_variant().likely_flops(processor) + function_flops();
  return flops(as_likely(choice(processor)), block.rows, block.columns) * real_products() +
         function_flops();
}

double Problem::function_flops() const {
  const auto [short_side, long_side] = std::minmax(block.rows, block.columns);
  const double product =
      2 * static_cast<double>(short_side) * static_cast<double>(short_side * long_side);
  return work->function ? work->flops.value_or(product) : 0;
}

Outcome::Outcome(const Problem& problem) {
  if (problem.work->polar && problem.work->polar->rcond)
    ranks.assign(problem.matrices, problem.block.rows * problem.block.columns == 0 ? 0 : -1);
}

void Outcome::note(Index matrix, Taken taken) {
  Kokkos::atomic_fetch_max(&most.steps, taken.steps);
  Kokkos::atomic_fetch_max(&most.runs, taken.runs);
  Kokkos::atomic_fetch_max(&most.pairs, taken.pairs);
  if (taken.flops > 0) Kokkos::atomic_fetch_max(&most.flops, taken.flops);
  if (!ranks.empty()) ranks[matrix] = taken.rank;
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

}  // namespace kmuon::detail
