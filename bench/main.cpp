// usage: kmuon_bench [GOOGLE BENCHMARK FLAGS] [COUNTxROWSxCOLS[+COUNTxROWSxCOLS]...]...
//        kmuon_bench --dry-run [--help]
#include <iostream>
#include <span>

#include "benchmarks.hpp"
#include "dry_run/dry_run.hpp"

namespace kmuon::bench {
namespace {

// The best of these is the peak that steps are measured against.
void add_products(Precision precision) {
  for (const EngineKind kind : engines_for(precision)) {
    for (const Index side : {768, 1536, detail::runs_on_host<Exec> ? 3072 : 8192}) {
      for (const bool is_gram : {false, true}) {
        add(detail::concat(is_gram ? "gram/" : "product/", name_of(kind), "/", name_of(precision),
                           "/", side),
            [=](benchmark::State& state) {
              measure(state, product(kind, precision, side, is_gram));
              state.counters["flops"] = rate((is_gram ? 1 : 2) * std::pow(side, 3));
            });
      }
    }
  }
}

}  // namespace
}  // namespace kmuon::bench

int main(int argc, char** argv) try {
  if (argc > 1 && std::string_view(argv[1]) == "--dry-run")
    return kmuon::bench::dry_run(argc - 1, argv + 1);
  benchmark::Initialize(&argc, argv);
  const kmuon::detail::QuietKokkos kokkos;
  benchmark::AddCustomContext("threads", std::to_string(kmuon::bench::Exec{}.concurrency()));
  benchmark::AddCustomContext("device",
                              kmuon::detail::runs_on_host<kmuon::bench::Exec> ? "cpu" : "gpu");
  for (const auto precision : kmuon::bench::all_precisions) kmuon::bench::add_products(precision);
  for (const auto& [name, shapes] : kmuon::bench::standard_workloads())
    kmuon::bench::add_step(name, shapes);
  for (const char* shapes : std::span(argv, argc).subspan(1))
    kmuon::bench::add_step(shapes, shapes);
  kmuon::bench::add_rules();
  kmuon::bench::add_thread_predictions();
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return 0;
} catch (const std::exception& error) {
  std::cerr << "kmuon_bench: " << error.what() << '\n';
  return 2;
}
