// Load and store for whole parameters: their norms, and the update of a rule without matrix work.
#pragma once

#include <kmuon/batch/slot.hpp>

namespace kmuon::detail {

/// Some elements of a parameter, whose slot has them all as one row.
struct Segment {
  Index slot;
  Position at;
  Index count;
};

enum class Quantity : std::uint8_t { gradient, momentum, weight };

struct SumSquares {
  static constexpr const char* label = "kmuon::optim::norms";

  const Slot* slots;
  const Segment* segments;
  Quantity quantity;
  SumOfSquares* sums;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team, Index index) const {
    const Segment segment = segments[index];
    const Slot& slot = slots[segment.slot];
    Row<std::byte> row = slot.gradient.write(segment.at);
    if (quantity == Quantity::momentum) row = slot.row_of(slot.buffers[0], segment.at);
    if (quantity == Quantity::weight) row = slot.weight.write(segment.at);
    // Read as the update will read it: a double too large for a float weight is an infinity.
    const SumOfSquares sum = sum_of_squares(team, row.data == nullptr ? 0 : segment.count,
                                            row.to_read(), slot.arithmetic);
    team.once([&] { sums[index] = sum; });
  }
};

/// The prologue and the epilogue in one pass.
struct UpdateElements {
  static constexpr const char* label = "kmuon::optim::update";

  const Slot* slots;
  const Segment* segments;

  template <class Update, class Team>
  KOKKOS_FUNCTION void run(const Team& team, Index index) const {
    const Segment segment = segments[index];
    const Slot& slot = slots[segment.slot];
    if (!slot.active) return;
    const auto op = [element = ElementUpdate<Update>(slot)](const auto& g, auto& weight,
                                                            auto&... state) {
      element.epilogue(element.prologue(g, state...), weight, state...);
    };
    write_weights<Update, true>(team, slot, segment.at, segment.count, op,
                                slot.gradient.read(segment.at));
  }
};

}  // namespace kmuon::detail
