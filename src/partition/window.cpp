#include <kmuon/partition/window.hpp>

namespace kmuon::detail {

Tensor Window::held(const char* role, Tensor view) const {
  const bool replicated = partition.kind() == PartitionKind::replicated;
  require(replicated || view.shape == shard.shape, role, " is ", view.shape, "; expected ",
          shard.shape, ", which rank ", place.rank, " of ", place.world, " holds of ",
          partition.shape(), " under ", partition);
  require(view.shape == shard.shape, role, " is ", view.shape, "; expected ", shard.shape);
  view.shape = partition.unpadded().shard(place).shape;
  return view;
}

Tensor Window::whole(const Tensor& held) const {
  if (partition.kind() == PartitionKind::replicated) return held;
  Tensor tensor = held;
  tensor.shape = partition.shape();
  Index before = 0;  // of the first held element
  if (partition.is_flat()) {
    tensor = contiguous(held.data, held.type, partition.shape(), Order::row_major);
    for (Index& axis_stride : tensor.strides) axis_stride *= held.strides[0];
    before = shard.first * held.strides[0];
  } else {
    const Box box =
        partition.as_grid(place.world).box_of(tensor.shape, place.rank / shard.replicas);
    for (int axis = 0; axis < tensor.shape.rank(); ++axis)
      before += box[axis].first * held.strides[axis];
  }
  if (held.data != nullptr && held.shape.size() > 0)
    tensor.data = static_cast<std::byte*>(held.data) - before * size_of(held.type);
  return tensor;
}

Tensor Window::model(const Tensor& held) const {
  return packed(nullptr, held.type, partition.shape(),
                partition.is_flat() ? row_major_order : memory_order(held));
}

}  // namespace kmuon::detail
