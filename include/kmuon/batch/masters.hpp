// An fp32 master takes over the 16-bit weights that the caller has written.
#pragma once

#include <kmuon/algebra/functions.hpp>
#include <kmuon/exec/elementwise.hpp>

namespace kmuon::detail {

template <class Narrow>
struct AdoptWeight {
  bool has_seen;

  // Without a branch, so that a CPU's loop vectorizes.
  KOKKOS_FUNCTION void operator()(const float& weight, const float& seen, float& master) const {
    const float rounded = Narrow(master),
                before = Elementary<float>::select(has_seen, seen, rounded);
    const float written = Elementary<float>::select(weight != before, weight, rounded);
    master = Elementary<float>::select(written != rounded, weight, master);
  }
};

/// `seen` has the weights as kmuon last saw them. With null data, that is the master, rounded.
template <class Team>
KOKKOS_FUNCTION void adopt_written_weights(const Team& team, Index count,
                                           const Row<const std::byte>& weights,
                                           const Row<const std::byte>& seen,
                                           const Row<std::byte>& master) {
  const bool has_seen = seen.data != nullptr;
  const Row<const std::byte>& before = has_seen ? seen : weights;
  if (weights.type == ScalarType::bf16) {
    map_elements<float>(team, count, AdoptWeight<BFloat16>{has_seen}, weights, before, master);
  } else {
    map_elements<float>(team, count, AdoptWeight<Float16>{has_seen}, weights, before, master);
  }
}

/// The same outside a step, for a whole shard.
struct AdoptWrittenWeights {
  static constexpr const char* label = "kmuon::optim::adopt_weights";

  Index size;
  Elements weights, seen, master;

  [[nodiscard]] KOKKOS_FUNCTION Chunks chunks() const { return {1, size}; }

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team, Index index) const {
    const Chunk chunk = chunks()[index];
    const Index first = chunk.first_column;
    adopt_written_weights(team, chunk.columns, weights.read(first), seen.read(first),
                          master.write(first));
  }
};

}  // namespace kmuon::detail
