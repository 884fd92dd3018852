// Views with their type erased, so that one compiled optimizer serves them all.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <type_traits>

#include <kmuon/core/scalar.hpp>
#include <kmuon/core/shape.hpp>

namespace kmuon {

/// Which index runs fastest: the last, or the first.
enum class Order : std::uint8_t { row_major, column_major };

/// Stands in for a view whose type or rank is known only at run time. It owns nothing. A call
/// refuses one with a negative stride, or with elements and no data.
template <class MemorySpace = Kokkos::HostSpace>
struct TensorRef {
  using memory_space = MemorySpace;

  void* data = nullptr;
  ScalarType type = ScalarType::fp32;
  Shape shape{};
  Order order = Order::row_major;
  /// In elements, for memory that is not contiguous in `order`.
  std::optional<std::array<Index, max_rank>> strides{};
};

namespace detail {

struct Tensor {
  void* data = nullptr;
  ScalarType type = ScalarType::fp32;
  Shape shape{};
  std::array<Index, max_rank> strides{};  // in elements

  bool operator==(const Tensor&) const = default;
};

using AxisOrder = std::array<int, max_rank>;
inline constexpr AxisOrder row_major_order{0, 1, 2, 3, 4, 5, 6, 7};

/// The axes from the largest stride to the smallest.
AxisOrder memory_order(const Tensor& tensor);
Tensor permuted(const Tensor& tensor, const AxisOrder& order);

/// Complex numbers as real ones, with a last axis of 2. A real tensor stays as it is.
Tensor as_parts(Tensor tensor);

Tensor packed(void* data, ScalarType type, const Shape& shape, const AxisOrder& order);
Tensor contiguous(void* data, ScalarType type, const Shape& shape, Order order);

/// The addresses from a tensor's first byte to just past its last.
struct Reach {
  Index begin = 0;
  Index end = 0;

  [[nodiscard]] bool meets(const Reach& other) const {
    return begin < other.end && other.begin < end;
  }
};
Reach reach(const Tensor& tensor);

/// Whether two tensors share a byte. Interleaved subviews do not.
bool overlaps(const Tensor& a, const Tensor& b);
/// Whether both name the same element by every index.
bool coincides(const Tensor& a, const Tensor& b);

/// A Kokkos view or a TensorRef.
template <class T>
concept AnyView = requires { typename T::memory_space; };

template <class ExecSpace, AnyView View>
Tensor readable(const View& view) {
  static_assert(can_reach<ExecSpace, typename View::memory_space>,
                "kmuon: the execution space cannot reach this view's memory space.");
  if constexpr (KokkosView<View>) {
    Tensor tensor{const_cast<typename View::non_const_value_type*>(view.data()),
                  scalar_type<typename View::value_type>()};
    constexpr int rank = View::rank;
    std::array<Index, max_rank> extents{};
    for (int axis = 0; axis < rank; ++axis) {
      extents[axis] = static_cast<Index>(view.extent(axis));
      tensor.strides[axis] = static_cast<Index>(view.stride(axis));
    }
    tensor.shape = Shape(std::span<const Index>(extents.data(), rank));
    return tensor;
  } else {
    require(view.data != nullptr || view.shape.size() == 0, "a tensor of shape ", view.shape,
            " has no data");
    if (!view.strides) return contiguous(view.data, view.type, view.shape, view.order);
    for (const Index stride : *view.strides)
      require(stride >= 0, "a stride is ", stride, "; expected at least 0");
    return {view.data, view.type, view.shape, *view.strides};
  }
}

template <class ExecSpace, AnyView View>
Tensor writable(const View& view) {
  if constexpr (KokkosView<View>) {
    static_assert(!std::is_const_v<typename View::value_type>,
                  "kmuon: this view is written to, so its elements cannot be const.");
  }
  return readable<ExecSpace>(view);
}

}  // namespace detail
}  // namespace kmuon
