#include <kmuon/core/tensor.hpp>

#include <algorithm>
#include <numeric>
#include <tuple>

#include <kmuon/core/addressing.hpp>

namespace kmuon::detail {
namespace {

Axes merged_axes(const Tensor& tensor, int first, int last) {
  Axes axes;
  for (int a = last - 1; a >= first; --a) {
    if (tensor.shape[a] == 1) continue;
    Axes::Axis& slowest = axes.axis[axes.rank - 1];
    if (slowest.extent == 1) {
      slowest = {tensor.shape[a], tensor.strides[a]};
    } else if (slowest.extent * slowest.stride == tensor.strides[a]) {
      slowest.extent *= tensor.shape[a];
    } else {
      axes.axis[axes.rank++] = {tensor.shape[a], tensor.strides[a]};
    }
  }
  return axes;
}

// The bytes that the `rank` fastest of a tensor's axes cover, starting at `begin`.
struct Footprint {
  Index begin;
  Index element;
  const Axes* axes;
  int rank;

  [[nodiscard]] Index bytes() const {
    Index last = 0;
    for (int a = 0; a < rank; ++a) last += (axes->axis[a].extent - 1) * axes->axis[a].stride;
    return (last + 1) * element;
  }
  [[nodiscard]] bool solid() const { return rank == 0 || (rank == 1 && axes->axis[0].stride == 1); }
};

// Slices the larger footprint along its slowest axis, and follows only slices that reach the other.
bool meet(Footprint a, Footprint b) {
  if (a.begin >= b.begin + b.bytes() || b.begin >= a.begin + a.bytes()) return false;
  if (a.solid() && b.solid()) return true;
  if (a.solid() || (!b.solid() && b.bytes() > a.bytes())) std::swap(a, b);
  const Axes::Axis axis = a.axes->axis[--a.rank];
  const Index step = axis.stride * a.element;
  if (step == 0) return meet(a, b);
  const Index first = std::max<Index>(0, (b.begin - a.begin - a.bytes()) / step);
  const Index last = std::min(axis.extent - 1, (b.begin + b.bytes() - a.begin) / step);
  for (Index i = first; i <= last; ++i) {
    if (meet({a.begin + i * step, a.element, a.axes, a.rank}, b)) return true;
  }
  return false;
}

}  // namespace

Reach reach(const Tensor& tensor) {
  if (tensor.shape.size() == 0) return {};
  Index last = 0;
  for (int a = 0; a < tensor.shape.rank(); ++a) last += (tensor.shape[a] - 1) * tensor.strides[a];
  const auto begin = reinterpret_cast<std::intptr_t>(tensor.data);
  return {begin, begin + (last + 1) * size_of(tensor.type)};
}

AxisOrder memory_order(const Tensor& tensor) {
  AxisOrder order{};
  const int rank = tensor.shape.rank();
  // An axis of one element has the stride of the next slower one.
  const auto slowness = [&](int a) {
    return std::tuple(tensor.strides[a], tensor.shape[a] > 1, -a);
  };
  for (int a = 0; a < rank; ++a) {
    int place = 0;
    for (int b = 0; b < rank; ++b) place += static_cast<int>(slowness(b) > slowness(a));
    order[place] = a;
  }
  return order;
}

Tensor permuted(const Tensor& tensor, const AxisOrder& order) {
  Tensor result = tensor;
  std::array<Index, max_rank> extents{};
  for (int a = 0; a < tensor.shape.rank(); ++a) {
    extents[a] = tensor.shape[order[a]];
    result.strides[a] = tensor.strides[order[a]];
  }
  result.shape = Shape(std::span<const Index>(extents.data(), tensor.shape.rank()));
  return result;
}

Tensor as_parts(Tensor tensor) {
  if (!is_complex(tensor.type)) return tensor;
  for (Index& stride : tensor.strides) stride *= 2;
  tensor.shape = with_complex_axis(tensor.shape);
  tensor.strides[tensor.shape.rank() - 1] = 1;
  tensor.type = part_type(tensor.type);
  return tensor;
}

Tensor packed(void* data, ScalarType type, const Shape& shape, const AxisOrder& order) {
  Tensor tensor{data, type, shape};
  Index stride = 1;
  for (int i = shape.rank() - 1; i >= 0; --i) {
    tensor.strides[order[i]] = stride;
    stride *= shape[order[i]];
  }
  return tensor;
}

Tensor contiguous(void* data, ScalarType type, const Shape& shape, Order order) {
  AxisOrder axes{};
  std::iota(axes.begin(), axes.end(), 0);
  if (order == Order::column_major) std::reverse(axes.begin(), axes.begin() + shape.rank());
  return packed(data, type, shape, axes);
}

bool overlaps(const Tensor& a, const Tensor& b) {
  if (!reach(a).meets(reach(b))) return false;
  const Axes a_axes = elements(a, memory_order(a)).axes;
  const Axes b_axes = elements(b, memory_order(b)).axes;
  return meet({reach(a).begin, size_of(a.type), &a_axes, a_axes.rank},
              {reach(b).begin, size_of(b.type), &b_axes, b_axes.rank});
}

bool coincides(const Tensor& a, const Tensor& b) {
  if (a.data != b.data || a.type != b.type || a.shape != b.shape) return false;
  if (a.shape.size() == 0) return true;  // whatever its strides, on which libraries differ
  for (int axis = 0; axis < a.shape.rank(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

Elements elements(const Tensor& tensor, const AxisOrder& order) {
  return {static_cast<std::byte*>(tensor.data), tensor.type,
          merged_axes(permuted(tensor, order), 0, tensor.shape.rank())};
}

MatrixStack fold(const Tensor& given, const Folding& folding) {
  const Tensor tensor = permuted(given, folding.order);
  MatrixStack stack{static_cast<std::byte*>(tensor.data), tensor.type,
                    merged_axes(tensor, 0, folding.first_row_axis),
                    merged_axes(tensor, folding.first_row_axis, folding.first_column_axis),
                    merged_axes(tensor, folding.first_column_axis, tensor.shape.rank())};
  if (folding.swapped) std::swap(stack.rows, stack.columns);
  return stack;
}

}  // namespace kmuon::detail
