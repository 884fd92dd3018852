// How the sweep prints its results, where Google Benchmark's own ways do not serve.
#pragma once

#include <benchmark/benchmark.h>

#include <map>
#include <memory>
#include <string>

namespace kmuon::bench {

/// What a sweep has run on, by name.
using Facts = std::map<std::string, std::string>;

/// Leaves the context's long curves off the terminal.
std::unique_ptr<benchmark::BenchmarkReporter> brief_console();

/// One header, and a row for each run. Google Benchmark's CSV starts with prose, and aborts where
/// cases have different counters.
std::unique_ptr<benchmark::BenchmarkReporter> csv_table(const Facts& facts);

}  // namespace kmuon::bench
