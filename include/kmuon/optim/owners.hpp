// Replicated parameters whose state and update are with a few ranks, their owners. To all else,
// such a parameter is a part of a flat buffer that lies on those ranks.
#pragma once

#include <kmuon/distributed/plan.hpp>
#include <kmuon/optim/registry.hpp>

namespace kmuon::detail {

bool is_replicated_over_world(const ParameterInfo& param);
/// Those that are so, and have no owners yet.
std::vector<Index> without_owners(const Registry& registry, int world);
/// Those that have owners.
std::vector<Index> with_owners(const Registry& registry, bool needs_gradient);

/// A partition for each, which balances their work. A matrix lies where the planner would put it.
std::vector<Partition> choose_owners(const Registry& registry, std::span<const Index> parameters,
                                     const PlanSettings& settings);

}  // namespace kmuon::detail
