// How the ranks that share a matrix split a product on its short side: each computes a band of the
// result's rows, and they gather the bands.
#pragma once

#include <kmuon/distributed/distribution.hpp>
#include <kmuon/distributed/subset.hpp>

namespace kmuon::detail {

KOKKOS_INLINE_FUNCTION constexpr Index triangle_size(Index side) { return side * (side + 1) / 2; }

/// A matrix as it travels: row after row, and of a symmetric one only the lower triangle.
struct PackedShape {
  Index rows;
  Index columns;
  bool symmetric;

  [[nodiscard]] KOKKOS_FUNCTION Index start_of(Index row) const {
    return symmetric ? triangle_size(row) : row * columns;
  }
  [[nodiscard]] KOKKOS_FUNCTION Index size() const { return start_of(rows); }
};

/// Bands of about equal size.
struct Bands {
  PackedShape shape;
  ScalarType type;
  int members;

  [[nodiscard]] Index first_row(int member) const;
  [[nodiscard]] BlockStarts blocks() const;

  /// The model's time for a product of this depth: split, or else repeated by every member.
  [[nodiscard]] double seconds(const CostModel& model, Index depth, bool split) const;
  [[nodiscard]] bool pay(const CostModel& model, Index depth) const {
    return seconds(model, depth, true) < seconds(model, depth, false);
  }
};

/// The model's time for an all-gather or a reduce-scatter, where `filled` members have a block.
double hop_seconds(const CostModel& model, int members, double block_bytes, Index filled);

}  // namespace kmuon::detail
