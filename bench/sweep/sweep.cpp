#include <kmuon/kernels/hardware.hpp>
#include <kmuon/sweep.hpp>

#include <iostream>

#include "../benchmarks.hpp"
#include "trial.hpp"

namespace kmuon {
namespace bench {
namespace {

void describe(const SweepCall& call) {
  const std::map<std::string, std::string> context{
      {"kmuon_sweep", "1"},  // the version of these names and counters
      {"kmuon", KMUON_VERSION},
      {"machine", call.machine},
      {"hardware", detail::processor_name()},
      {"compiler", KMUON_COMPILER},
      {"kokkos", detail::kokkos_release()},
      {"backend", Exec::name()},
      {"threads", std::to_string(Exec{}.concurrency())}};
  for (const auto& [key, value] : context) benchmark::AddCustomContext(key, value);
  for (const auto& [name, options] : call.variants) {
    std::vector<double> curve = response(options);
    for (double& value : curve) value = std::round(1e4 * value) / 1e4;
    benchmark::AddCustomContext("response/" + name, detail::joined(curve, ","));
  }
}

// Leaves the context's long curves off the terminal.
struct BriefConsole : benchmark::ConsoleReporter {
  BriefConsole() : ConsoleReporter(OO_None) {}

  bool ReportContext(const Context& context) override {
    std::stringstream all;
    SetErrorStream(&all);
    const bool goes_on = ConsoleReporter::ReportContext(context);
    SetErrorStream(&std::cerr);
    for (std::string line; std::getline(all, line);) {
      if (!line.starts_with("response/")) std::cerr << line << '\n';
    }
    return goes_on;
  }

  void ReportRuns(const std::vector<Run>& runs) override {
    std::vector shown = runs;
    for (Run& run : shown) run.counters["share_of_peak"].flags = {};  // or it gets a "/s"
    ConsoleReporter::ReportRuns(shown);
  }
};

void run_cases(const SweepCall& call, bool on_console) {
  Trials trials;
  const Index count = std::ssize(call.cases) + std::ssize(call.roots);
  Index added = 0, percent = 0;
  const auto add_case = [&](const std::string& work, const auto& one, const auto& options,
                            Extents shape) {
    add(detail::concat(work, "/", name_of(options.precision), "/", name_of(options.engine), "/",
                       shape.rows, "x", shape.cols, "/", one.batch, "/", one.input->name),
        [&, i = added++](benchmark::State& state) {
          if (100 * i / count >= percent + 5) {
            percent = 100 * i / count;
            std::cerr << "sweep: case " << i + 1 << " of " << count << '\n';
          }
          trials.run(one, state);
        });
  };
  for (const Case& one : call.cases)
    add_case("ns/" + one.variant.name, one, one.variant.options,
             {one.input->rows, one.input->cols});
  for (const RootCase& one : call.roots)
    add_case(detail::concat("root/", one.p), one, one.options, {one.side(), one.side()});
  BriefConsole console;
  const bool matched = benchmark::RunSpecifiedBenchmarks(on_console ? &console : nullptr) > 0;
  benchmark::ClearRegisteredBenchmarks();
  detail::require(matched, "the filter matches no case");
}

}  // namespace
}  // namespace bench

int sweep(int argc, char** argv, const std::vector<SweepEntry>& entries) try {
  std::string brief = "--benchmark_min_time=0.05";  // a later flag overrides it
  std::vector<char*> arguments{argv[0], brief.data()};
  arguments.insert(arguments.end(), argv + 1, argv + argc);
  const auto has = [&](std::string_view flag) {
    return std::ranges::any_of(arguments, [&](std::string_view a) { return a.starts_with(flag); });
  };
  const bool on_console = !has("--benchmark_format=");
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
  bench::run_cases(*call, on_console);
  benchmark::Shutdown();
  return 0;
} catch (const std::exception& error) {
  std::cerr << "sweep: " << error.what() << '\n';
  return 2;
}

}  // namespace kmuon
