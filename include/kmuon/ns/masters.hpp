// An fp32 master takes over the 16-bit weights that the caller has written.
#pragma once

#include <kmuon/exec/elementwise.hpp>

namespace kmuon::detail {

/// `seen` has the weights as kmuon last saw them. With null data, that is the master, rounded.
template <class Team>
KOKKOS_FUNCTION void adopt_written_weights(const Team& team, Index count,
                                           const Row<const std::byte>& weights,
                                           const Row<const std::byte>& seen,
                                           const Row<std::byte>& master) {
  const bool has_seen = seen.data != nullptr, is_bf16 = weights.type == ScalarType::bf16;
  const auto adopt = [has_seen, is_bf16](const float& weight, const float& before, float& exact) {
    const float rounded = is_bf16 ? float{BFloat16(exact)} : float{Float16(exact)};
    exact = weight != rounded && weight != (has_seen ? before : rounded) ? weight : exact;
  };
  map_elements<float>(team, count, adopt, weights, has_seen ? seen : weights, master);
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
