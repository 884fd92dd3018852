#pragma once

#include <benchmark/benchmark.h>

#include <string>

#include "product.hpp"
#include "workloads.hpp"

namespace kmuon::bench {

/// Times `work` and the wait for it, after one untimed call, which pays for plans and page faults.
template <class Work>
void measure(benchmark::State& state, const Work& work) {
  work();
  Kokkos::fence();
  for ([[maybe_unused]] const auto iteration : state) {
    work();
    Kokkos::fence();
  }
}

/// The rate of `flops` an iteration.
inline benchmark::Counter rate(double flops) {
  return {flops, benchmark::Counter::kIsIterationInvariantRate};
}

template <class Function>
void add(const std::string& name, const Function& function) {
  benchmark::RegisterBenchmark(name.c_str(), function)
      ->UseRealTime()
      ->Unit(benchmark::kMillisecond);
}

/// A rule of one's own that calls Newton–Schulz, beside Muon.
void add_rules();
void add_thread_predictions();
void add_step(const std::string& name, const std::string& shapes);

}  // namespace kmuon::bench
