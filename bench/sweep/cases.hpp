// What a sweep's flags ask for.
#pragma once

#include <kmuon/orthogonalize.hpp>
#include <kmuon/sweep.hpp>

#include "inputs.hpp"

namespace kmuon::bench {

struct Case {
  std::shared_ptr<const Input> input;
  SweepEntry variant;  // with the precision and the engine
  Index batch;
  bool is_native = false;  // the baseline, in place of that engine
};

/// An inverse root of the symmetric matrix whose eigenvalues are an input's singular values.
struct RootCase {
  std::shared_ptr<const Input> input;
  int p;
  InverseRoot options;
  Index batch;

  [[nodiscard]] Index side() const { return std::min(input->rows, input->cols); }
};

struct SweepCall {
  std::string machine;
  std::vector<SweepEntry> variants;
  std::vector<Case> cases;  // those of one input, and of one variant on it, are neighbours
  std::vector<RootCase> roots;
};

/// Nothing if the call was for help, which is then printed.
std::optional<SweepCall> read_call(int argc, char** argv, const std::vector<SweepEntry>& own);

}  // namespace kmuon::bench
