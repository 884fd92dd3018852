#include <kmuon/kernels/hardware.hpp>
#include <kmuon/sweep.hpp>

#include <cstdlib>
#include <iostream>
#include <memory>
#include <span>

#include "../benchmarks.hpp"
#include "reporters.hpp"
#include "trial.hpp"

namespace kmuon {
namespace bench {
namespace {

void describe(const SweepCall& call) {
  benchmark::AddCustomContext("kmuon_sweep", "1");  // the version of these names and counters
  for (const auto& [key, value] : facts_of(call.machine)) benchmark::AddCustomContext(key, value);
  for (const auto& [name, options] : call.variants) {
    if (detail::is_function(options) || detail::tolerance_of(options)) continue;
    std::vector<double> curve = response(options);
    for (double& value : curve) value = std::round(1e4 * value) / 1e4;
    benchmark::AddCustomContext("response/" + name, detail::joined(curve, ","));
  }
}

// One of Google Benchmark's flags, which it does not show: the last one, or its variable.
std::string flag_value(std::span<char*> arguments, const std::string& flag, const char* variable) {
  const char* value = std::getenv(variable);
  for (const std::string_view argument : arguments) {
    if (argument.starts_with(flag + '=')) value = argument.data() + flag.size() + 1;
  }
  return value == nullptr ? "" : value;
}

// Newer releases also take a number of iterations, as in 10x, which the cap keeps harmless.
double least_seconds_in(std::span<char*> arguments) {
  return std::min(0.02,
                  std::strtod(flag_value(arguments, "--benchmark_min_time", "").c_str(), nullptr));
}

struct Formats {
  explicit Formats(std::span<char*> arguments)
      : shown(flag_value(arguments, "--benchmark_format", "BENCHMARK_FORMAT")),
        written(flag_value(arguments, "--benchmark_out_format", "BENCHMARK_OUT_FORMAT")) {
    const std::string file = flag_value(arguments, "--benchmark_out", "BENCHMARK_OUT");
    detail::require(written.empty() || !file.empty(),
                    "--benchmark_out_format needs --benchmark_out");
    if (written.empty() && (file.ends_with(".csv") || file.ends_with(".CSV"))) written = "csv";
  }

  std::string shown, written;
};

void run_cases(const SweepCall& call, const Formats& formats, double seconds) {
  Trials trials(seconds);
  const Index count = std::ssize(call.cases) + std::ssize(call.roots);
  Index added = 0, percent = 0;
  const auto add_case = [&](const std::string& work, const auto& one, Precision precision,
                            std::string_view engine, Extents shape) {
    add(detail::concat(work, "/", name_of(precision), "/", engine, "/", shape.rows, "x", shape.cols,
                       "/", one.batch, "/", one.input->name),
        [&, i = added++](benchmark::State& state) {
          if (100 * i / count >= percent + 5) {
            percent = 100 * i / count;
            std::cerr << "sweep: case " << i + 1 << " of " << count << '\n';
          }
          trials.run(one, state);
        });
  };
  for (const Case& one : call.cases) {
    const NewtonSchulz& options = one.variant.options;
    const Extents shape{one.input->rows, one.input->cols};
    const Choice choice =
        detail::choose(options, shape.rows, shape.cols, detail::processor_of<Exec>);
    add_case("ns/" + one.variant.name, one, options.precision,
             one.is_native ? "native" : name_of(choice.engine), shape);
  }
  for (const RootCase& one : call.roots)
    add_case(detail::concat("root/", one.p), one, one.options.precision,
             name_of(one.options.engine), {one.side(), one.side()});
  std::unique_ptr<benchmark::BenchmarkReporter> shown, written;  // or else Google Benchmark's
  if (formats.shown.empty()) shown = brief_console();
  if (formats.shown == "csv") shown = csv_table(facts_of(call.machine));
  if (formats.written == "csv") written = csv_table(facts_of(call.machine));
  const bool matched = benchmark::RunSpecifiedBenchmarks(shown.get(), written.get()) > 0;
  benchmark::ClearRegisteredBenchmarks();
  detail::require(matched, "the filter matches no case");
}

}  // namespace
}  // namespace bench

int sweep(int argc, char** argv, const std::vector<SweepEntry>& entries) try {
  // Later flags override these.
  std::string brief = "--benchmark_min_time=0.02", repeated = "--benchmark_repetitions=5";
  std::vector<char*> arguments{argv[0], brief.data(), repeated.data()};
  arguments.insert(arguments.end(), argv + 1, argv + argc);
  const auto has = [&](std::string_view flag) {
    return std::ranges::any_of(arguments, [&](std::string_view a) { return a.starts_with(flag); });
  };
  const bench::Formats formats(arguments);
  const double seconds = bench::least_seconds_in(arguments);
  int count = static_cast<int>(arguments.size());
  if (has("--help")) {
    std::erase_if(arguments, [](std::string_view a) { return a.starts_with("--benchmark_"); });
    count = static_cast<int>(arguments.size());
  } else {
    benchmark::Initialize(&count, arguments.data());
  }
  const detail::QuietKokkos kokkos;
  const auto call = bench::read_call(count, arguments.data(), entries);
  if (!call) return 0;
  bench::describe(*call);
  bench::run_cases(*call, formats, seconds);
  benchmark::Shutdown();
  return 0;
} catch (const std::exception& error) {
  std::cerr << "sweep: " << error.what() << '\n';
  return 2;
}

}  // namespace kmuon
