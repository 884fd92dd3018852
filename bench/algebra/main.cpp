// usage: kmuon_algebra [GOOGLE BENCHMARK FLAGS]
#include "../benchmarks.hpp"
#include "cases.hpp"

int main(int argc, char** argv) {
  using namespace kmuon::bench;
  benchmark::Initialize(&argc, argv);
  const kmuon::detail::QuietKokkos kokkos;
  benchmark::AddCustomContext("threads", std::to_string(Exec{}.concurrency()));
  for (const std::vector<Case>& cases : {plain_cases(), algebra_cases(), simulation_cases()}) {
    for (const Case& one : cases) {
      add(one.name, [one](benchmark::State& state) {
        measure(state, one.prepare());
        if (one.bytes > 0) state.counters["bytes"] = rate(one.bytes);
      });
    }
  }
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
