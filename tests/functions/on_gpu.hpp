// Newton–Schulz as a GPU takes it, whether there is one or not.
#pragma once

#include <vector>

#include <kmuon/functions/root/root_iteration.hpp>

#include "support/dense.hpp"

namespace kmuon::test {

struct Orthogonalized {
  Dense result;
  Choice taken;
};

/// The inputs have one shape, and make one batch.
std::vector<Orthogonalized> as_on_gpu(const std::vector<Dense>& inputs,
                                      const NewtonSchulz& options);

/// The roots of one batch, one below the other.
std::pair<Dense, std::vector<RootReport>> roots_on_gpu(const std::vector<Dense>& inputs, int p,
                                                       const InverseRoot& options);

inline constexpr Precision gpu_fast = Precision::fp16;

inline Orthogonalized deflated_on_gpu(const Dense& input, Precision precision = gpu_fast) {
  return as_on_gpu({input}, {.precision = precision, .deflation = Deflation::on}).front();
}

}  // namespace kmuon::test
