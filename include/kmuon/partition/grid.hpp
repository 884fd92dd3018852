// Blocks of blocks of a tensor, as the axes of a mesh of ranks cut it one after another.
#pragma once

#include <array>
#include <vector>

#include <kmuon/core/shape.hpp>

namespace kmuon::detail {

struct Interval {
  Index first;
  Index end;

  [[nodiscard]] Index size() const { return end - first; }
};

/// An interval on each of a tensor's axes.
using Box = std::array<Interval, max_rank>;

Box all_of(const Shape& shape);

/// It cuts what is left of an axis into blocks of ⌈size / parts⌉. Late ones may be short or empty.
struct AxisCut {
  int axis;
  int parts;

  bool operator==(const AxisCut&) const = default;
};

/// Shards are numbered by their blocks, with the last cut's running fastest.
struct Grid {
  std::vector<AxisCut> cuts{};

  [[nodiscard]] int shards() const;
  [[nodiscard]] Box box_of(const Shape& shape, int shard) const;
  /// Of one element. It never falls as an index rises.
  [[nodiscard]] int shard_at(const Shape& shape, const std::array<Index, max_rank>& element) const;

  bool operator==(const Grid&) const = default;
};

}  // namespace kmuon::detail
