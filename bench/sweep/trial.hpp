// Times one case, and judges its result.
#pragma once

#include <benchmark/benchmark.h>

#include <map>

#include "cases.hpp"

namespace kmuon::bench {

/// Google Benchmark calls a case several times, and neighbours share their references. So this
/// keeps what it has worked out for the latest.
class Trials {
 public:
  void run(const Case& one, benchmark::State& state);
  void run(const RootCase& one, benchmark::State& state);

 private:
  void judge(const Case& one, const HostMatrix& result);
  double peak(Precision precision);

  const Case* latest_ = nullptr;
  const RootCase* latest_root_ = nullptr;
  RootReport report_;
  HostMatrix input_, polar_, in_fp64_;
  std::function<void()> work_;
  Choice choice_;
  std::map<std::string, double> accuracy_;
  std::map<Precision, double> peaks_;
};

/// What the steps make of singular values from 1e-5 to 1, evenly spaced in their logarithm.
std::vector<double> response(const NewtonSchulz& options);

}  // namespace kmuon::bench
