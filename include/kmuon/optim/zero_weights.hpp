// Hyperball would keep a matrix of zeros as it is for ever, so a step refuses one beforehand.
#pragma once

#include <kmuon/optim/state.hpp>

namespace kmuon::detail {

/// Fills in `has_weights` of the parameters that are about to take their first step since they got
/// their state. It waits for a GPU if there are any.
void look_for_weights(const Device& device, Registry& registry, int rank);

/// Collective, after that.
void refuse_zero_weights(const Communicator& comm, Registry& registry);

}  // namespace kmuon::detail
