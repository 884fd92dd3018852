// How the sweep prints its results, where Google Benchmark's own ways do not serve.
#pragma once

#include <benchmark/benchmark.h>

#include <memory>

#include "provenance.hpp"

namespace kmuon::bench {

/// One line for a case: its median repetition, and their spread. Long curves and phases stay off
/// it.
std::unique_ptr<benchmark::BenchmarkReporter> brief_console();

/// One header, and a row for each run. Google Benchmark's CSV starts with prose, and aborts where
/// cases have different counters.
std::unique_ptr<benchmark::BenchmarkReporter> csv_table(const Facts& facts);

}  // namespace kmuon::bench
