// Which rank holds which elements of a tensor. Index arithmetic alone: nothing here communicates.
#pragma once

#include <algorithm>
#include <cstdint>
#include <iosfwd>

#include <kmuon/core/names.hpp>
#include <kmuon/partition/grid.hpp>

namespace kmuon {

/// Named as the function that has made the partition.
enum class PartitionKind : std::uint8_t { replicated, rows, cols, units, flat, flat_buffer };

constexpr detail::Spellings<6> spellings(PartitionKind) {
  return {"partition", {"replicated", "rows", "cols", "units", "flat", "flat-buffer"}};
}

/// Whether a short block's view has its own size, or is filled up to the others' with zeros.
enum class Padding : std::uint8_t { none, zeros };

/// The axis that has the units.
enum class Along : std::uint8_t { first_axis, last_axis };

/// One rank of a world.
struct Place {
  int rank = 0;
  int world = 1;
};

/// What one rank holds. Take the tensor's elements in row-major order, as `lines` equal lines: the
/// rank has elements [first, first + length) of each, and any more in its view are padding.
struct Shard {
  Shape shape{};  ///< of the rank's view
  Index lines = 1;
  Index first = 0;
  Index length = 0;
  int replicas = 1;  ///< how many neighbouring ranks hold the same, from a multiple of it on
  Index offset = 0;  ///< for `flat_buffer`: where the view starts in the rank's part of the buffer
};

class Partition;

namespace detail {

/// A partition at one world size. Shard j has [start(j), start(j + 1)) of each row-major line.
struct Spread {
  Index lines;
  Index line;
  Index block;
  Index shift;   // the tensor's offset in a flat buffer
  int replicas;  // neighbouring ranks that hold each shard

  [[nodiscard]] Index start(Index shard) const {
    return std::clamp<Index>(shard * block - shift, 0, line);
  }
  [[nodiscard]] Index length(Index shard) const { return start(shard + 1) - start(shard); }
  [[nodiscard]] int shard_at(Index i) const { return static_cast<int>((i + shift) / block); }

  bool operator==(const Spread&) const = default;
};

Spread spread_of(const Partition& partition, int world);

}  // namespace detail

/// A way to cut a tensor for any number of ranks. It carries the global shape, which no shard
/// shows. It refuses a scalar where an axis is cut, and what does not fit the shape.
class Partition {
 public:
  /// Every rank has everything.
  static Partition replicated(const Shape& shape);
  /// Blocks of ⌈size / world⌉ along the first axis. Late blocks may be short or empty.
  static Partition rows(const Shape& shape, Padding padding = Padding::none);
  /// The same along the last axis.
  static Partition cols(const Shape& shape, Padding padding = Padding::none);
  /// Whole units, such as attention heads. Either the world divides `count`, or `count` divides the
  /// world, and neighbouring ranks then hold replicas.
  static Partition units(const Shape& shape, Index count, Along axis = Along::first_axis);
  /// Blocks of ⌈size / world⌉ row-major elements, padded with zeros.
  static Partition flat(const Shape& shape);
  /// The tensor starts at `offset` in a buffer that is cut as by `flat`.
  static Partition flat_buffer(const Shape& shape, Index offset, Index buffer_size);

  [[nodiscard]] PartitionKind kind() const { return kind_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] Shard shard(Place place) const;

  [[nodiscard]] Padding padding() const { return padding_; }
  /// The axis that `rows`, `cols` and `units` cut.
  [[nodiscard]] int axis() const { return axis_; }
  [[nodiscard]] Index unit_count() const { return units_; }
  [[nodiscard]] Index offset() const { return offset_; }
  [[nodiscard]] Index buffer_size() const { return buffer_size_; }
  /// Whether a shard's view has one axis, whatever the shape.
  [[nodiscard]] bool is_flat() const {
    return kind_ == PartitionKind::flat || kind_ == PartitionKind::flat_buffer;
  }

  [[nodiscard]] Partition unpadded() const {
    Partition exact = *this;
    exact.padding_ = Padding::none;
    return exact;
  }

  bool operator==(const Partition&) const = default;

  // The rest is for kmuon itself.

  /// That of a DTensor. Steps take it, and checkpoints and copies of shards do not.
  static Partition grid(const Shape& shape, detail::Grid cuts);
  [[nodiscard]] bool is_grid() const { return !grid_.cuts.empty(); }
  /// It has no cuts if the partition is replicated or flat.
  [[nodiscard]] detail::Grid as_grid(int world) const;

 private:
  friend std::ostream& operator<<(std::ostream& out, const Partition& partition);

  Partition(PartitionKind kind, const Shape& shape) : kind_(kind), shape_(shape) {}

  static Partition along(PartitionKind kind, const Shape& shape, Along axis, Padding padding);

  PartitionKind kind_;
  Shape shape_;
  Padding padding_ = Padding::none;
  int axis_ = 0;
  Index units_ = 0;
  Index offset_ = 0;
  Index buffer_size_ = 0;
  detail::Grid grid_;
};

/// Its kind and arguments, without the shape.
std::ostream& operator<<(std::ostream& out, const Partition& partition);

}  // namespace kmuon
