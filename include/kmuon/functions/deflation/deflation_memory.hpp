// The thin matrices that deflating one s × l matrix needs.
#pragma once

#include <algorithm>

#include <kmuon/algebra/engine_concept.hpp>

namespace kmuon::detail {

inline constexpr Index least_block = 32, largest_block = 96, probe_rows = 16;

/// How many vectors iterate. A little over half of them settle. From a side of 768 on, they cost
/// about a tenth of the steps that are left.
constexpr Index block_for(Index side) {
  return std::clamp(round_up(side / 24, 16), least_block, largest_block);
}

/// The engine multiplies in fp32 or fp64.
template <AnyEngine Engine>
struct DeflationMemory {
  /// A 16-bit matrix needs room for a wider copy.
  DeflationMemory(const Engine& engine, Index s, Index l, bool is_narrow)
      : v(engine.scratch(block_for(s), s)),
        w(engine.scratch(block_for(s), s)),
        spare(engine.scratch(3 * block_for(s), s)),
        square(engine.scratch(block_for(s), block_for(s))),
        column(engine.column(largest_block)),
        top(engine.scratch(block_for(s), l)),
        wide(engine.scratch(is_narrow ? s : 0, greater(s, l))) {}

  MatrixFor<Engine> v, w, spare, square, column, top, wide;
};

}  // namespace kmuon::detail
