#include "trial.hpp"

#include "../benchmarks.hpp"
#include "native.hpp"
#include "phases.hpp"

namespace kmuon::bench {
namespace {

template <class T>
Stack<T> on_device(const std::vector<double>& values, Index count, Index rows, Index cols) {
  const Stack<T> stack("kmuon::sweep::input", count, rows, cols);
  const auto on_host = Kokkos::create_mirror_view(stack);
  for (std::size_t i = 0; i < stack.size(); ++i) on_host.data()[i] = T(values[i % values.size()]);
  Kokkos::deep_copy(stack, on_host);
  return stack;
}

template <class T>
std::vector<double> first_values(const Stack<T>& stack, Index count) {
  Kokkos::fence();
  const auto on_host = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace{}, stack);
  return {on_host.data(), on_host.data() + count};
}

NewtonSchulz exactly(NewtonSchulz options) {
  options.precision = Precision::fp64;
  options.engine = EngineKind::automatic;
  options.algorithm = Algorithm::standard;
  options.runs = {};
  options.deflation = Deflation::off;
  return options;
}

Runs runs_of(const NewtonSchulz& options, const Choice& choice) {
  Runs runs;
  for (int step = 0; const int length : choice.runs) {
    runs.emplace_back();
    for (int i = 0; i < length; ++i) runs.back().push_back(detail::schedule_of(options)[step++]);
  }
  return runs;
}

std::string label_of(const NewtonSchulz& options, const Choice& taken) {
  std::string label = "runs " + detail::joined(taken.runs, ",");
  if (taken.saved_steps > 0)
    label += detail::concat(", deflated to ", taken.steps - taken.saved_steps);
  if (detail::is_function(options)) label = "a function";
  if (taken.steps > 0 && (detail::is_function(options) || detail::tolerance_of(options)))
    label = detail::concat(taken.steps, " steps");
  return options.precision == Precision::fast
             ? detail::concat(label, ", in ", name_of(taken.precision))
             : label;
}

/// The largest, or a NaN if there is one.
void keep_worst(double& worst, double value) {
  worst = value <= worst || std::isnan(worst) ? worst : value;
}

}  // namespace

void Trials::run(const Case& one, benchmark::State& state) {
  const auto in_its_type = [&] {
    find_references(one);
    const Precision precision = detail::choose(one.variant.options, one.input->rows,
                                               one.input->cols, detail::processor_of<Exec>)
                                    .precision;
    return precision == Precision::fp64 ? prepare<double>(one, precision)
                                        : prepare<float>(one, precision);
  };
  time(&one, in_its_type, state);
}

void Trials::run(const RootCase& one, benchmark::State& state) {
  time(
      &one,
      [&] {
        return one.options.precision == Precision::fp64 ? prepare<double>(one)
                                                        : prepare<float>(one);
      },
      state);
}

void Trials::time(const void* key, const std::function<Prepared()>& make,
                  benchmark::State& state) try {
  if (latest_ != key) {
    latest_ = nullptr;
    prepared_ = {};  // two workspaces might not fit
    prepared_ = make();
    latest_ = key;
  }
  const double peak = peaks_.flops(prepared_.precision), bandwidth = peaks_.bandwidth();
  for ([[maybe_unused]] const auto iteration : state) {
    prepared_.work();
    Kokkos::fence();
  }
  state.counters.insert(prepared_.counters.begin(), prepared_.counters.end());
  state.counters["flops"] = rate(prepared_.flops);
  state.counters["bytes"] = rate(prepared_.bytes);
  state.counters["share_of_peak"] = rate(prepared_.flops / peak);
  state.counters["peak_bandwidth"] = bandwidth;
  state.SetLabel(prepared_.label);
} catch (const std::exception& error) {
  state.SetLabel(error.what());  // for the CSV table
  state.SkipWithError(error.what());
}

void Trials::find_references(const Case& one) {
  const Index rows = one.input->rows, cols = one.input->cols;
  if (input_ != one.input) {
    input_ = nullptr;
    variant_.clear();
    steps_.clear();
    polar_.clear();
    for (const auto& make : one.input->steps) {
      for (double& value : steps_.emplace_back(make()).values) value = static_cast<float>(value);
      polar_.push_back(polar_factor(steps_.back()));
    }
    input_ = one.input;
  }
  if (variant_ == one.variant.name) return;
  variant_.clear();
  in_fp64_.clear();
  const Stack<double> output("kmuon::sweep::output", 1, rows, cols);
  Plan<Exec> plan(Exec{}, output, exactly(one.variant.options));
  for (const HostMatrix& step : steps_) {
    const Stack<double> input = on_device<double>(step.values, 1, rows, cols);
    plan(input, output);
    in_fp64_.push_back({rows, cols, first_values(output, rows * cols)});
  }
  variant_ = one.variant.name;
}

template <class T>
Trials::Prepared Trials::prepare(const Case& one, Precision precision) {
  const NewtonSchulz& options = one.variant.options;
  const Index rows = one.input->rows, cols = one.input->cols;
  const detail::Block block{rows, cols, 0, 0, rows, cols, true};
  const detail::Problem problem{block, 1, detail::scalar_type<T>(),
                                detail::work_for(detail::polar_alone(options), block)};
  Index state = 0;
  for (const MatrixState& own : problem.work->state) state += own.extents.rows * own.extents.cols;

  std::vector<Stack<T>> inputs;
  inputs.reserve(steps_.size() + 1);
  for (const HostMatrix& step : steps_)
    inputs.push_back(on_device<T>(step.values, one.batch, rows, cols));
  // On the same matrix again, a state would have all the answers.
  if (state > 0 && inputs.size() == 1) {
    const std::vector<double>& values = steps_[0].values;
    inputs.push_back(on_device<T>({values.rbegin(), values.rend()}, one.batch, rows, cols));
  }
  const Stack<T> output("kmuon::sweep::output", one.batch, rows, cols);
  Choice taken = problem.choice(detail::processor_of<Exec>);
  std::shared_ptr<Plan<Exec>> plan;
  std::function<void(const Stack<T>&, const Stack<T>&)> call;
  if (one.is_native) {
    call = native_iteration<T>(precision, runs_of(options, taken), {one.batch, rows, cols});
  } else {
    plan = std::make_shared<Plan<Exec>>(Exec{}, output, options);
    call = [plan](const Stack<T>& from, const Stack<T>& to) { (*plan)(from, to); };
  }

  Prepared prepared{.precision = precision,
                    .bytes = 2.0 * sizeof(T) * one.batch * (rows * cols + state)};
  auto& counters = prepared.counters;
  const std::size_t first = steps_.size() / 2;  // a run's first half only warms the state
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    call(inputs[i], output);
    if (i < first) continue;
    const HostMatrix result{rows, cols, first_values(output, rows * cols)};
    const std::vector<double> sigma = singular_values(result);
    keep_worst(counters["error"], distance(result, in_fp64_[i]));
    keep_worst(counters["polar_distance"], distance(result, polar_[i]));
    keep_worst(counters["sigma_max"], sigma.front());
    counters["sigma_min"] =
        i == first ? sigma.back() : std::min(sigma.back(), counters["sigma_min"]);
    if (plan) taken = plan->taken();
    const double flops = taken.reported_flops > 0 ? taken.reported_flops
                         : problem.has_function() ? problem.likely_flops(detail::processor_of<Exec>)
                                                  : detail::flops(taken, rows, cols);
    prepared.flops +=
        flops * static_cast<double>(one.batch) / static_cast<double>(steps_.size() - first);
  }
  prepared.label = label_of(options, taken);
  // Back and forth, so that each call follows a neighbouring step.
  prepared.work = [=, last = inputs.size() - 1, calls = steps_.size()]() mutable {
    const std::size_t turn = last == 0 ? 0 : calls++ % (2 * last);
    call(inputs[turn <= last ? turn : 2 * last - turn], output);
  };
  if (!plan) return prepared;
  for (const auto& [phase, share] : shares_of_phases(prepared.work, seconds_))
    counters["phase/" + phase] = share;
  return prepared;
}

template <class T>
Trials::Prepared Trials::prepare(const RootCase& one) {
  const HostMatrix source = one.input->steps.back()(), a = symmetric_power(source, 1);
  const Index side = one.side();
  const Stack<T> input = on_device<T>(a.values, one.batch, side, side);
  const Stack<T> output("kmuon::sweep::output", one.batch, side, side);
  const auto work = [=] { return inverse_root(Exec{}, input, output, one.p, one.options)[0]; };
  const RootReport report = work();
  const HostMatrix root{side, side, first_values(output, side * side)};
  // The first and the last step together take one step's products, and the check as many flops.
  const int products = report.steps * (2 + one.p / 2);
  return {work,
          one.options.precision,
          static_cast<double>(one.batch * products) * std::pow(side, 3),
          2.0 * sizeof(T) * input.size(),
          detail::concat(name_of(report.status), " after ", report.steps, " steps"),
          {{"error", distance(root, symmetric_power(source, -1.0 / one.p))},
           {"residual", report.residual}}};
}

std::vector<double> response(const NewtonSchulz& options) {
  std::vector<double> sigma(1001);
  for (Index i = 0; i < std::ssize(sigma); ++i) sigma[i] = std::pow(1e-5, 1 - double(i) / 1000);
  NewtonSchulz unscaled = exactly(options);
  unscaled.eps = 1;  // which no 1 × 1 matrix here exceeds
  const Stack<double> stack = on_device<double>(sigma, std::ssize(sigma), 1, 1);
  orthogonalize(Exec{}, stack, stack, unscaled);
  return first_values(stack, std::ssize(sigma));
}

}  // namespace kmuon::bench
