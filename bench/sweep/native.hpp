// The baseline: Newton–Schulz in plain calls of the machine's own BLAS.
#pragma once

#include <functional>

#include "../workloads.hpp"

namespace kmuon::bench {

/// The steps of each run that has a Gram matrix of its own.
using Runs = std::vector<std::vector<Coefficients>>;

bool has_native(Precision precision);

/// Each call queues the iteration on stacks of `Given` numbers, which are doubles in fp64.
template <class Given>
std::function<void(const Stack<Given>& input, const Stack<Given>& output)> native_iteration(
    Precision precision, const Runs& runs, Matrices shape);

/// Each call queues one product of square matrices of noise.
std::function<void()> native_product(Precision precision, Index side);

/// The library's name and version.
std::string native_library();

}  // namespace kmuon::bench
