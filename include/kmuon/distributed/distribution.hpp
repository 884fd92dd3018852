#pragma once

#include <cstdint>
#include <optional>

#include <kmuon/functions/polar/options.hpp>

namespace kmuon {

/// How many ranks share each matrix.
enum class Strategy : std::uint8_t {
  automatic,  ///< as many as the cost model finds quickest, if that saves a tenth of the time
  owner,      ///< one, so that the ranks' work is balanced
  gram,       ///< all
};

constexpr detail::Spellings<3> spellings(Strategy) {
  return {"strategy", {"auto", "owner", "gram"}};
}

/// What the planner takes one rank to do. By default that is 1.7e11, 2e9 and 5e-6 for a CPU's core,
/// and 4e14, 4e10 and 2e-5 for a GPU.
struct CostModel {
  double flops_per_second;
  double bytes_per_second;  ///< sent, packing included
  double latency_seconds;

  bool operator==(const CostModel&) const = default;
};

/// How Newton–Schulz is dealt out over ranks.
struct Distribution {
  Strategy strategy = Strategy::automatic;
  /// What a rank collects for one round of work, unless a single matrix is larger. Its buffers take
  /// three to five times this. On a GPU, this default stands for 512 MiB, so that batches are full.
  Index bucket_bytes = Index{32} << 20;
  /// Shards of real fp32 matrices travel as bf16. That halves the traffic, and costs about 0.3% of
  /// the update.
  bool bf16_wire = false;
  std::optional<CostModel> costs{};

  bool operator==(const Distribution&) const = default;
};

namespace detail {

CostModel typical_costs(Processor processor);
void validate(const Distribution& distribution);

}  // namespace detail
}  // namespace kmuon
