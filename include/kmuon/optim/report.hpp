#pragma once

#include <optional>
#include <string>
#include <vector>

#include <kmuon/core/compat.hpp>

namespace kmuon {

/// Says that each rank has gradients of its own for the replicated parameters, whose mean counts.
struct LocalGradients {
  double weight = 1;  ///< this rank's share of that mean, such as its number of samples
};

/// 2-norms: of the gradient before clipping, and of the others after the step.
struct ParameterNorms {
  std::string name{};
  double gradient = 0;  ///< 0 without a gradient
  double momentum = 0;  ///< the rule's first state; 0 before there is any
  double weight = 0;
};

/// The same on every rank, but for the loss.
struct StepReport {
  Index step = 0;  ///< the number of steps applied so far
  bool skipped = false;
  std::string reason{};                      ///< why it was skipped
  double gradient_norm = 0;                  ///< of all gradients, unscaled and before clipping
  std::optional<double> loss{};              ///< what the closure returned
  std::vector<ParameterNorms> parameters{};  ///< only on request, in the order they were added
  double loss_scale = 1;                     ///< what this step's gradients were divided by
};

}  // namespace kmuon
