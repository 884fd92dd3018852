// The thin matrices that deflating one s × l matrix needs.
#pragma once

#include <algorithm>

#include <kmuon/algebra/assignment.hpp>
#include <kmuon/core/memory.hpp>

namespace kmuon::detail {

inline constexpr Index least_block = 32, largest_block = 96, probe_rows = 16;

/// How many vectors iterate. A little over half of them settle. From a side of 768 on, they cost
/// about a tenth of the steps that are left.
constexpr Index block_for(Index side) {
  return std::clamp(round_up(side / 24, 16), least_block, largest_block);
}

template <class T>
struct DeflationMemory {
  /// From a null start, only `elements` counts. A 16-bit matrix needs room for a wider copy.
  DeflationMemory(T* start, Index s, Index l, bool is_narrow) {
    const auto take = [&](Index rows, Index cols) {
      constexpr Index line = cache_line / sizeof(T);
      const Index stride = cols == 1 ? 1 : round_up(cols, line) | line;  // an odd number of lines
      T* const data = start == nullptr ? nullptr : start + elements;
      elements += round_up(rows * stride, line);
      return Operand<T>{data, 1, rows, cols, 0, stride, 1};
    };
    const Index block = block_for(s);
    v = take(block, s);
    w = take(block, s);
    spare = take(3 * block, s);
    square = take(block, block);
    column = take(largest_block, 1);
    for (Operand<T>& one : probes) one = take(probe_rows, s);
    for (Operand<T>& one : defects) one = take(probe_rows, probe_rows);
    top = take(block, l);
    wide = take(is_narrow ? s : 0, greater(s, l));
  }

  Operand<T> v, w, spare, square, column, probes[3], defects[2], top, wide;
  Index elements = 0;
};

}  // namespace kmuon::detail
