// Times one case, and judges its result.
#pragma once

#include <benchmark/benchmark.h>

#include <map>

#include "cases.hpp"
#include "peaks.hpp"

namespace kmuon::bench {

/// Google Benchmark calls a case several times, and neighbours share their references. So this
/// keeps what it has worked out for the latest.
class Trials {
 public:
  /// `seconds` is the least time of a repetition.
  explicit Trials(double seconds) : seconds_(seconds), peaks_(20 * seconds) {}

  /// A case that throws, as for lack of memory, has that for its result.
  void run(const Case& one, benchmark::State& state);
  void run(const RootCase& one, benchmark::State& state);

 private:
  struct Prepared {
    std::function<void()> work{};
    Precision precision = Precision::fp32;
    double flops = 0, bytes = 0;  // of a call
    std::string label{};
    std::map<std::string, double> counters{};
  };

  void time(const void* key, const std::function<Prepared()>& make, benchmark::State& state);
  template <class T>
  Prepared prepare(const Case& one, Precision precision);
  template <class T>
  static Prepared prepare(const RootCase& one);
  void find_references(const Case& one);

  double seconds_;
  Peaks peaks_;
  const void* latest_ = nullptr;
  Prepared prepared_;
  std::shared_ptr<const Input> input_;
  std::string variant_;
  std::vector<HostMatrix> steps_, polar_, in_fp64_;  // of that input, and that variant on it
};

/// What the steps make of singular values from 1e-5 to 1, evenly spaced in their logarithm.
std::vector<double> response(const NewtonSchulz& options);

}  // namespace kmuon::bench
