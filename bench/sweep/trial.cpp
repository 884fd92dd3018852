#include "trial.hpp"

#include <chrono>

#include "../benchmarks.hpp"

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

std::vector<double> exactly(NewtonSchulz options, const Stack<double>& stack) {
  options.precision = Precision::fp64;
  options.engine = EngineKind::automatic;
  options.algorithm = Algorithm::standard;
  options.runs = {};
  options.deflation = Deflation::off;
  orthogonalize(Exec{}, stack, stack, options);
  return first_values(stack, static_cast<Index>(stack.size()));
}

// Runs the case once, and leaves it in `work` to run again.
template <class T>
HostMatrix prepare(const Case& one, const HostMatrix& a, std::function<void()>& work,
                   Choice& choice) {
  const Stack<T> input = on_device<T>(a.values, one.batch, a.rows, a.cols);
  const Stack<T> output("kmuon::sweep::output", one.batch, a.rows, a.cols);
  const auto plan = std::make_shared<Plan<Exec>>(Exec{}, input, one.variant.options);
  work = [=] { (*plan)(input, output); };
  work();
  choice = plan->taken();
  return {a.rows, a.cols, first_values(output, a.rows * a.cols)};
}

template <class T>
HostMatrix prepare(const RootCase& one, const HostMatrix& a, std::function<void()>& work,
                   RootReport& report) {
  const Stack<T> input = on_device<T>(a.values, one.batch, a.rows, a.cols);
  const Stack<T> output("kmuon::sweep::output", one.batch, a.rows, a.cols);
  work = [=, &report] { report = inverse_root(Exec{}, input, output, one.p, one.options)[0]; };
  work();
  return {a.rows, a.cols, first_values(output, a.rows * a.cols)};
}

// The best rate of an engine's products, on ever larger matrices while they stay quick.
double best_rate(EngineKind engine, Precision precision) {
  using Clock = std::chrono::steady_clock;
  double best = 0;
  for (const Index side : {768, 1536, detail::runs_on_host<Exec> ? 3072 : 8192}) {
    const double flops = 2 * std::pow(side, 3);
    if (best > 0 && flops / best > 0.2) break;
    const auto multiply = product(engine, precision, side, false);
    for (const auto end = Clock::now() + std::chrono::milliseconds(400); Clock::now() < end;) {
      const auto start = Clock::now();
      multiply();
      Kokkos::fence();
      best = std::max(best, flops / std::chrono::duration<double>(Clock::now() - start).count());
    }
  }
  return best;
}

}  // namespace

void Trials::run(const Case& one, benchmark::State& state) {
  const Precision precision = one.variant.options.precision;
  if (latest_ == nullptr || latest_->input != one.input) {
    input_ = one.input->make();
    for (double& value : input_.values) value = static_cast<float>(value);
    polar_ = polar_factor(input_);
  }
  if (latest_ != &one) {
    work_ = nullptr;  // two workspaces might not fit
    judge(one, precision == Precision::fp64 ? prepare<double>(one, input_, work_, choice_)
                                            : prepare<float>(one, input_, work_, choice_));
    latest_ = &one;
    latest_root_ = nullptr;
  }
  const double best = peak(choice_.precision);
  measure(state, work_);
  const auto& [rows, cols, values] = input_;
  const detail::Problem problem{{rows, cols, 0, 0, rows, cols, true},
                                1,
                                ScalarType::fp32,
                                detail::polar_alone(one.variant.options)};
  const bool is_function = problem.has_function();
  const double flops =
      static_cast<double>(one.batch) *
      (is_function ? problem.likely_flops(sweep_processor) : detail::flops(choice_, rows, cols));
  state.counters.insert(accuracy_.begin(), accuracy_.end());
  state.counters["flops"] = rate(flops);
  state.counters["share_of_peak"] = rate(flops / best);
  const std::string shortened =
      detail::concat(", deflated to ", choice_.steps - choice_.saved_steps);
  state.SetLabel(is_function ? "a function"
                             : "runs " + detail::joined(choice_.runs, ",") +
                                   (choice_.saved_steps > 0 ? shortened : ""));
}

void Trials::run(const RootCase& one, benchmark::State& state) {
  const Precision precision = one.options.precision;
  if (std::exchange(latest_root_, &one) != &one) {
    work_ = nullptr;
    latest_ = nullptr;
    const HostMatrix source = one.input->make(), a = symmetric_power(source, 1);
    const HostMatrix root = precision == Precision::fp64 ? prepare<double>(one, a, work_, report_)
                                                         : prepare<float>(one, a, work_, report_);
    accuracy_ = {{"error", distance(root, symmetric_power(source, -1.0 / one.p))},
                 {"residual", report_.residual}};
  }
  const double best = peak(precision);
  measure(state, work_);
  // The first and the last step together take one step's products, and the check as many flops.
  const int products = report_.steps * (2 + one.p / 2);
  const double flops = static_cast<double>(one.batch * products) * std::pow(one.side(), 3);
  state.counters.insert(accuracy_.begin(), accuracy_.end());
  state.counters["flops"] = rate(flops);
  state.counters["share_of_peak"] = rate(flops / best);
  state.SetLabel(detail::concat(name_of(report_.status), " after ", report_.steps, " steps"));
}

void Trials::judge(const Case& one, const HostMatrix& result) {
  const auto& [rows, cols, values] = input_;
  if (latest_ == nullptr || latest_->input != one.input ||
      latest_->variant.name != one.variant.name)
    in_fp64_ = {rows, cols, exactly(one.variant.options, on_device<double>(values, 1, rows, cols))};
  const std::vector<double> sigma = singular_values(result);
  accuracy_ = {{"error", distance(result, in_fp64_)},
               {"polar_distance", distance(result, polar_)},
               {"sigma_max", sigma.front()},
               {"sigma_min", sigma.back()}};
}

double Trials::peak(Precision precision) {
  const auto [entry, is_new] = peaks_.try_emplace(precision);
  for (const EngineKind engine : is_new ? engines_for(precision) : std::vector<EngineKind>{})
    entry->second = std::max(entry->second, best_rate(engine, precision));
  return entry->second;
}

std::vector<double> response(const NewtonSchulz& options) {
  std::vector<double> sigma(1001);
  for (Index i = 0; i < std::ssize(sigma); ++i) sigma[i] = std::pow(1e-5, 1 - double(i) / 1000);
  NewtonSchulz unscaled = options;
  unscaled.eps = 1;  // which no 1 × 1 matrix here exceeds
  return exactly(unscaled, on_device<double>(sigma, std::ssize(sigma), 1, 1));
}

}  // namespace kmuon::bench
