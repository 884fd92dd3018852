// How the ranks that share a matrix split a product on its short side: each computes a band of the
// result's rows, and they gather the bands.
#pragma once

#include <kmuon/distributed/distribution.hpp>
#include <kmuon/distributed/subset.hpp>
#include <kmuon/kernels/portable/packing.hpp>

namespace kmuon::detail {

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
