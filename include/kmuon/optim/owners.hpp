// Replicated parameters whose state and update are with a few ranks, their owners. To all else,
// such a parameter is a part of a flat buffer that lies on those ranks.
#pragma once

#include <kmuon/distributed/route.hpp>
#include <kmuon/optim/registry.hpp>

namespace kmuon::detail {

bool is_replicated_over_world(const Record& record);
/// Those that are so, and have no owners yet.
std::vector<Index> without_owners(const Registry& registry, int world);
/// Those that have owners.
std::vector<Index> with_owners(const Registry& registry, bool needs_gradient);

/// A partition for each, which balances their work. A matrix lies where the planner would put it.
std::vector<Partition> choose_owners(const Registry& registry, std::span<const Index> parameters,
                                     const PlanSettings& settings);

enum class Direction : std::uint8_t { to_owners, from_owners };

/// That in which gradients are summed: fp32, unless a parameter is in fp64.
ScalarType sum_type(const Registry& registry, std::span<const Index> parameters);

struct OwnersBucket {
  std::vector<Index> starts;  // of each rank's block, in bytes, and then the end
  std::vector<Move> in, out;  // a slot is a place among the parameters, which are one row each
};

/// Each bucket has the same share of every owner's elements.
std::vector<OwnersBucket> fill_buckets(const Registry& registry, std::span<const Index> parameters,
                                       Direction direction, Place place, Index bucket_bytes);

}  // namespace kmuon::detail
