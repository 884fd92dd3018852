#include <kmuon/functions/polar/options.hpp>

#include <kmuon/functions/polar/truncated_polar.hpp>

#include <algorithm>
#include <numeric>

#include <kmuon/functions/deflation/constants.hpp>

namespace kmuon::detail {
namespace {

int steps_of(const NewtonSchulz& options) {
  if (options.steps) return *options.steps;
  if (tolerance_of(options) && !is_function(options)) return max_steps;
  return options.variant ? options.variant->default_steps() : schedule_of(options).default_steps();
}

int step_products(const NewtonSchulz& options, int steps) {
  const Schedule& schedule = schedule_of(options);
  int products = 0;
  for (int step = 0; step < steps; ++step)
    products += options.variant ? options.variant->products(step) : int{schedule[step].c != 0};
  return products;
}

Algorithm choose_algorithm(const NewtonSchulz& options, Index short_side, Index long_side) {
  if (options.algorithm != Algorithm::automatic) return options.algorithm;
  if (!options.runs.empty()) return Algorithm::gram;
  // A tolerance is checked on a true Gram matrix, and a variant's runs are not measured.
  if (tolerance_of(options) || options.variant) return Algorithm::standard;
  // On a square matrix both take the same flops, and the standard one rounds less and packs less.
  const bool nearly_square = 8 * long_side <= 9 * short_side;
  return nearly_square ? Algorithm::standard : Algorithm::gram;
}

Precision precision_of(const NewtonSchulz& options, Index short_side, Index long_side,
                       Processor processor, bool complex = false) {
  if (options.precision != Precision::fast) return options.precision;
  // A factor of five or more above where each format's residual stalls.
  const double tolerance = tolerance_of(options).value_or(1);
  const bool has_fp64 = options.engine == EngineKind::automatic ||
                        obstacle(options.engine, Precision::fp64, processor).empty();
  // The smallest singular value that is kept magnifies the rounding of the largest.
  const bool is_demanding = tolerance < 1e-5 || tolerance * options.rcond.value_or(1) < 1e-6;
  if (is_demanding && has_fp64) return Precision::fp64;
  // The narrow formats have been held to the promise on real matrices only.
  if (tolerance < 5e-3 || options.rcond || complex || is_function(options)) return Precision::fp32;
  const Precision quickest = fast_precision(options.engine, short_side, long_side, processor);
  return keeps_promise(options, steps_of(options), quickest) ? quickest : Precision::fp32;
}

// What `fast` has been held to on momenta from real training.
bool is_promised(const NewtonSchulz& options, int steps) {
  static const Schedule jordan;
  const auto is_jordan = [](const Coefficients& step) { return step == jordan[0]; };
  return options.precision == Precision::fast && steps == 5 && options.runs.empty() &&
         !tolerance_of(options) && !options.variant && options.scaling == Scaling::frobenius &&
         std::ranges::all_of(schedule_of(options).entries(), is_jordan);
}

bool may_deflate(const NewtonSchulz& options, int steps, Index short_side, Processor processor) {
  if (options.deflation != Deflation::automatic)
    return options.deflation == Deflation::on && short_side >= deflation::least_block && steps > 2;
  return is_promised(options, steps) && options.algorithm != Algorithm::standard &&
         short_side >= traits_of(processor).least_side_to_deflate;
}

Choice as_deflated(Choice choice, int steps_left, int pairs) {
  choice.algorithm = Algorithm::gram;
  choice.runs = {choice.steps};
  choice.step_products = steps_left;
  choice.deflated_pairs = pairs;
  choice.saved_steps = choice.steps - steps_left;
  return choice;
}

void validate_variant(const NewtonSchulz& options) {
  const Variant& variant = *options.variant;
  require(parts_of(variant).code != nullptr, "the variant ", Quoted{variant.name()},
          " is another program's; load it into a group that has a variant of that name");
  require(options.schedule.is_open(), "both a schedule and the variant ", Quoted{variant.name()},
          " are set; expected one of them");
  if (!is_function(options)) return;
  require(!options.tolerance || parts_of(variant).takes_tolerance, "the variant ",
          Quoted{variant.name()}, " is a function that takes no tolerance");
  require(!options.steps && options.runs.empty() && options.algorithm != Algorithm::gram &&
              options.scaling == Scaling::frobenius,
          "the variant ", Quoted{variant.name()},
          " is a function: no steps, runs, Gram algorithm or AOL scaling");
  require(options.precision == Precision::fast || options.precision >= Precision::fp32,
          "the precision is ", name_of(options.precision), "; the variant ", Quoted{variant.name()},
          " is a function, so expected fast, fp32 or fp64");
}

void validate_rcond(const NewtonSchulz& options, double rcond, Precision precision) {
  require(options.schedule.is_open() && !options.variant && options.runs.empty() &&
              options.algorithm != Algorithm::gram && options.scaling == Scaling::frobenius &&
              options.deflation != Deflation::on,
          "rcond has steps of its own: no schedule, variant, runs, Gram algorithm, AOL scaling or "
          "deflation");
  require(precision >= Precision::fp32, "the precision is ", name_of(precision),
          "; with rcond, expected fast, fp32 or fp64");
  const double least = precision == Precision::fp64 ? 1e-14 : 1e-6;  // below it, all is rounding
  require(rcond >= least && rcond < 1, "rcond is ", rcond, "; expected a number in [", least,
          ", 1) in ", name_of(precision));
  const int lifting = Lift(rcond).steps;
  require(steps_of(options) > lifting, "steps is ", steps_of(options), "; an rcond of ", rcond,
          " needs more than ", lifting);
}

}  // namespace

const Schedule& schedule_of(const NewtonSchulz& options) {
  static const Schedule converging = Schedule::named("polar-express");
  static const Schedule after_aol = Schedule::named("aol");
  if (!options.schedule.is_open()) return options.schedule;
  if (tolerance_of(options)) return converging;
  return options.scaling == Scaling::aol ? after_aol : options.schedule;
}

void validate(const NewtonSchulz& options, Processor processor) {
  const int steps = steps_of(options);
  require(steps >= 0 && steps <= max_steps, "steps is ", steps, "; expected 0 to ", max_steps);
  require_non_negative("eps", options.eps);
  const double tolerance = tolerance_of(options).value_or(1);
  require(tolerance > 0 && std::isfinite(tolerance), "the tolerance is ", tolerance,
          "; expected a finite number above 0");
  require(steps > 0 || options.scaling != Scaling::aol,
          "AOL scaling is part of the first step, but steps is 0");
  if (options.rcond)
    validate_rcond(options, *options.rcond, precision_of(options, 0, 0, processor));
  if (options.variant) validate_variant(options);
  require_bounded(schedule_of(options), steps);
  require(options.deflation != Deflation::on ||
              (!options.variant && !tolerance_of(options) && options.scaling != Scaling::aol),
          "deflation is on, but needs a fixed schedule: no variant, tolerance or AOL scaling");
  for (const int run : options.runs) {
    require(run >= 1, "a run has ", run, " steps; expected at least 1");
    require(run == 1 || options.algorithm != Algorithm::standard, "a run has ", run,
            " steps, but the standard algorithm has runs of 1");
  }
  const Index total = std::accumulate(options.runs.begin(), options.runs.end(), Index{0});
  require(options.runs.empty() || total == steps, "the runs add up to ", total,
          "; expected the number of steps, ", steps);
  choose_engine(options.engine, precision_of(options, 0, 0, processor), processor);
}

Choice choose(const NewtonSchulz& options, Index rows, Index columns, Processor processor,
              bool complex) {
  validate(options, processor);
  require(!complex || !options.variant,
          "a variant is compiled for real matrices, and these are complex");
  require(!complex || options.deflation != Deflation::on,
          "deflation is on, but is for real matrices, and these are complex");
  const auto [short_side, long_side] = std::minmax(rows, columns);
  Choice choice{.precision = precision_of(options, short_side, long_side, processor, complex),
                .steps = steps_of(options),
                .runs = options.runs};
  choice.engine =
      choose_engine(options.engine, choice.precision, processor, is_tiny(short_side, long_side));
  const BackendTraits& backend = traits_of(choice.engine, processor);
  choice.details = backend.details;
  choice.algorithm = choose_algorithm(options, short_side, long_side);
  if (options.algorithm == Algorithm::automatic && is_promised(options, choice.steps) &&
      choice.precision == Precision::fp16 && short_side < backend.least_side_for_fast_runs)
    choice.algorithm = Algorithm::standard;
  if (choice.runs.empty()) {
    choice.runs = choice.algorithm == Algorithm::standard
                      ? std::vector(choice.steps, 1)
                      : default_runs(options, choice.steps, choice.precision);
  }
  choice.may_deflate = !complex && may_deflate(options, choice.steps, short_side, processor);
  if (options.algorithm == Algorithm::automatic && std::ssize(choice.runs) == choice.steps)
    choice.algorithm = Algorithm::standard;
  choice.step_products = step_products(options, choice.steps);
  return choice;
}

Choice as_taken(Taken taken, Choice choice, const NewtonSchulz& options) {
  if (is_function(options)) {
    choice.steps = taken.steps;
    choice.reported_flops = taken.flops;
    return choice;
  }
  if (choice.may_deflate && taken.runs > 0 && taken.steps < choice.steps)
    return as_deflated(choice, taken.steps, taken.pairs);
  for (; tolerance_of(options) && choice.steps > taken.steps; choice.runs.pop_back())
    choice.steps -= choice.runs.back();
  choice.step_products = step_products(options, choice.steps);
  return choice;
}

Choice as_likely(const Choice& choice) {
  return choice.may_deflate && choice.steps == 5 ? as_deflated(choice, 3, 0) : choice;
}

double flops(const Choice& choice, Index rows, Index columns) {
  const auto s = static_cast<double>(std::min(rows, columns));
  const auto l = static_cast<double>(std::max(rows, columns));
  double total = (choice.step_products - 3 * choice.saved_steps) * s * s * s;
  for (const int run : choice.runs) total += 3 * s * s * (l + (run - 1) * s);
  return total;
}

}  // namespace kmuon::detail
