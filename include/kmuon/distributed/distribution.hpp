// How Newton–Schulz is dealt out over ranks.
#pragma once

#include <cstdint>
#include <optional>

#include <kmuon/functions/polar/options.hpp>

namespace kmuon {

enum class Strategy : std::uint8_t {
  automatic,  ///< the cost model picks how many ranks share each matrix
  owner,      ///< shards travel to one rank and back; the bits are those of one process
  gram,       ///< all ranks share each matrix, and each takes a slice of its long side
};

constexpr detail::Spellings<3> spellings(Strategy) {
  return {"strategy", {"auto", "owner", "gram"}};
}

/// What the planner takes one rank to do.
struct CostModel {
  double flops_per_second;
  double bytes_per_second;  ///< sent, packing included
  double latency_seconds;

  bool operator==(const CostModel&) const = default;
};

struct Distribution {
  Strategy strategy = Strategy::automatic;
  /// What a rank collects for one round of work, unless a single matrix is larger. On a GPU, this
  /// default stands for 512 MiB, so that large matrices make full batches.
  Index bucket_bytes = Index{32} << 20;
  /// Shards of fp32 matrices travel as bf16: half the traffic, and 8 bits of precision.
  bool bf16_wire = false;
  std::optional<CostModel> costs{};  ///< by default, those of a typical CPU core or GPU

  bool operator==(const Distribution&) const = default;
};

namespace detail {

CostModel typical_costs(Processor processor);
void validate(const Distribution& distribution);

}  // namespace detail
}  // namespace kmuon
