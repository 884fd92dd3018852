#include <kmuon/partition/partition.hpp>

#include <algorithm>
#include <ostream>
#include <utility>

namespace kmuon {

using detail::require;

Partition Partition::replicated(const Shape& shape) { return {PartitionKind::replicated, shape}; }

Partition Partition::rows(const Shape& shape, Padding padding) {
  return along(PartitionKind::rows, shape, Along::first_axis, padding);
}

Partition Partition::cols(const Shape& shape, Padding padding) {
  return along(PartitionKind::cols, shape, Along::last_axis, padding);
}

Partition Partition::units(const Shape& shape, Index count, Along axis) {
  Partition partition = along(PartitionKind::units, shape, axis, Padding::none);
  const Index size = shape[partition.axis_];
  require(count >= 1 && size % count == 0, "an axis of ", size, " does not divide into ", count,
          " units");
  partition.units_ = count;
  return partition;
}

Partition Partition::flat(const Shape& shape) {
  Partition partition(PartitionKind::flat, shape);
  partition.padding_ = Padding::zeros;
  partition.buffer_size_ = shape.size();
  return partition;
}

Partition Partition::flat_buffer(const Shape& shape, Index offset, Index buffer_size) {
  Partition partition(PartitionKind::flat_buffer, shape);
  partition.buffer_size_ = Shape{buffer_size}.size();
  require(offset >= 0 && offset <= buffer_size - shape.size(), "shape ", shape, " at offset ",
          offset, " does not fit a buffer of ", buffer_size);
  partition.offset_ = offset;
  return partition;
}

Partition Partition::grid(const Shape& shape, detail::Grid cuts) {
  if (cuts.cuts.empty()) return replicated(shape);
  for (const auto [axis, parts] : cuts.cuts)
    require(axis >= 0 && axis < shape.rank() && parts >= 1, "shape ", shape, " has no axis ", axis,
            " to cut into ", parts);
  Partition partition(PartitionKind::rows, shape);
  partition.grid_ = std::move(cuts);
  return partition;
}

detail::Grid Partition::as_grid(int world) const {
  if (kind_ == PartitionKind::replicated || is_flat()) return {};
  if (!is_grid()) return {{{axis_, world / detail::spread_of(*this, world).replicas}}};
  require(grid_.shards() == world, "a grid of ", grid_.shards(), " does not fit a world of ",
          world);
  return grid_;
}

Partition Partition::along(PartitionKind kind, const Shape& shape, Along axis, Padding padding) {
  require(shape.rank() >= 1, "a scalar has no axis to cut into ", name_of(kind));
  Partition partition(kind, shape);
  partition.axis_ = axis == Along::first_axis ? 0 : shape.rank() - 1;
  partition.padding_ = padding;
  return partition;
}

detail::Spread detail::spread_of(const Partition& partition, int world) {
  require(world >= 1, "the world has ", world, " ranks; expected at least 1");
  require(!partition.is_grid(), "only a step takes a tensor that is cut into a grid");
  const Index size = partition.shape().size();
  if (partition.kind() == PartitionKind::replicated) return {1, size, size, 0, world};
  if (partition.is_flat())
    return {1, size, detail::ceil_div(partition.buffer_size(), world), partition.offset(), 1};
  int replicas = 1;
  if (partition.kind() == PartitionKind::units && partition.unit_count() % world != 0) {
    require(world % partition.unit_count() == 0, partition.unit_count(),
            " units do not fit a world of ", world,
            "; expected one of the two to divide the other");
    replicas = static_cast<int>(world / partition.unit_count());
  }
  const Index inner = partition.shape().size(partition.axis() + 1, partition.shape().rank());
  return {partition.shape().size(0, partition.axis()), partition.shape()[partition.axis()] * inner,
          detail::ceil_div(partition.shape()[partition.axis()], world / replicas) * inner, 0,
          replicas};
}

Shard Partition::shard(Place place) const {
  require(place.rank >= 0 && place.rank < place.world, "there is no rank ", place.rank,
          " in a world of ", place.world);
  if (is_grid()) {
    const detail::Box box = as_grid(place.world).box_of(shape_, place.rank);
    Shard block{shape_};
    for (const auto [axis, parts] : grid_.cuts)
      block.shape = block.shape.with(axis, box[axis].size());
    return block;
  }
  const detail::Spread cut = detail::spread_of(*this, place.world);
  const Index number = place.rank / cut.replicas;
  Shard result{shape_, cut.lines, cut.start(number), cut.length(number), cut.replicas};
  if (is_flat()) {
    result.shape = {padding_ == Padding::zeros ? cut.block : result.length};
    result.offset = std::clamp<Index>(offset_ - number * cut.block, 0, cut.block);
  } else if (kind_ != PartitionKind::replicated) {
    const Index block = detail::ceil_div(shape_[axis_], place.world / cut.replicas);
    const Index left = std::max<Index>(0, shape_[axis_] - number * block);
    result.shape = shape_.with(axis_, padding_ == Padding::zeros ? block : std::min(block, left));
  }
  return result;
}

std::ostream& operator<<(std::ostream& out, const Partition& partition) {
  if (partition.is_grid()) {
    for (const char* before = ""; const auto [axis, parts] : partition.grid_.cuts)
      out << std::exchange(before, ", then ") << "axis " << axis << " in " << parts;
    return out;
  }
  out << name_of(partition.kind());
  if (partition.kind() == PartitionKind::units)
    out << ':' << partition.unit_count() << " of axis " << partition.axis();
  if (partition.kind() == PartitionKind::flat_buffer)
    out << " at " << partition.offset() << " of " << partition.buffer_size();
  if (!partition.is_flat() && partition.padding() == Padding::zeros) out << ", padded";
  return out;
}

}  // namespace kmuon
