#pragma once

#include <kmuon/functions/polar/gram_iteration.hpp>
#include <kmuon/functions/problem.hpp>

namespace kmuon::detail {

/// A kernel holds the steps that its teams take.
inline constexpr int most_steps_in_teams = 16;

/// How Newton–Schulz goes on matrices of one shape.
struct PolarPlan {
  PolarPlan(const Problem& problem, bool is_sliced, bool is_tall, Processor processor);

  Choice choice;
  ScalarType stored;  // of the iteration's matrices
  std::vector<Step> steps;
  bool tall;
  double eps = 0;
  double tolerance = 0;  // 0 for none
  double rcond = 0;      // 0 for none
  bool aol = false;
  bool has_variant = false;
  double least_entry = 0;   // of a product, in its precision
  bool has_lost = false;    // Y starts with what rounding X to fp16 has lost
  bool needs_t = true;      // and Q, which single plain steps do without
  Index lanes = 1;          // a batch of 2 up to so many is interleaved
  bool in_teams = false;    // each matrix iterates inside one team of a GPU
  bool is_alone = false;    // the host decides by each matrix's values, in a batch of its own
  double widest_bound = 0;  // that a short schedule has, where 16-bit matrices deflate; else 0
};

}  // namespace kmuon::detail
