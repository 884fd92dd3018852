// What a back end brings: its row of the table in backends.hpp, and its GEMM.
//
// A GEMM evaluates assignments: evaluate(executor, assignment, scratch), in scratch of
// scratch_bytes(shape, workers). The result is never empty.
#pragma once

#include <array>

#include <kmuon/algebra/assignment.hpp>
#include <kmuon/kernels/catalog.hpp>
#include <kmuon/kernels/lookahead.hpp>

namespace kmuon::detail {

struct ProductShape {
  Index batch;
  Index rows;
  Index cols;
  Index depth;
  /// Without this, every operand has a unit stride, and a result that is not square takes at most
  /// one multiple of a matrix beside its product.
  bool any_operands = false;
};

struct GemmScratch {
  std::byte* data = nullptr;
  /// The symmetric matrices whose panels the last products left in the two halves of the scratch.
  /// A step uses R and Z several times each. Whatever else writes to them must clear this.
  std::array<const void*, 2> pack_cache{};
  Lookahead* ahead = nullptr;  // only for an executor of one thread
};

}  // namespace kmuon::detail
