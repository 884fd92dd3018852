// Which matrices several ranks share, and how many ranks each of them gets.
#pragma once

#include <kmuon/distributed/costs.hpp>

namespace kmuon::detail {

/// The rounds for the first of the `matrices`, which can all be sliced and are the costliest first.
/// `alone` has an owner's time for each, and then for those that cannot be sliced.
std::vector<Round> share_costliest(std::span<const MatrixPlacement> matrices,
                                   std::span<const double> alone, const Costs& costs, int world,
                                   Strategy strategy);

}  // namespace kmuon::detail
