// The benchmark sweep, for a program with variants of its own. Link kmuon::sweep.
#pragma once

#include <string>
#include <vector>

#include <kmuon/functions/polar/options.hpp>

namespace kmuon {

/// A variant under a name. The sweep sets the precision and the engine.
struct SweepEntry {
  std::string name;
  NewtonSchulz options;
};

/// All of a program's `main`: it sweeps kmuon's variants and these, and returns the exit status.
int sweep(int argc, char** argv, const std::vector<SweepEntry>& entries = {});

}  // namespace kmuon
