// Python's arrays as kmuon's tensors, and kmuon's memory as PyTorch's, by DLPack.
#pragma once

#include <nanobind/ndarray.h>

#include "kokkos_lock.hpp"

namespace kmuon::python {

using detail::require;
using Array = nb::ndarray<nb::ro>;
using View = nb::dlpack::dltensor;
using Form = std::tuple<std::string, bool, Index, std::vector<Index>, std::vector<int>,
                        std::vector<int>, Index>;

inline ScalarType type_of_size(int bytes) {
  if (bytes <= 4) return bytes == 2 ? ScalarType::fp16 : ScalarType::fp32;
  return bytes == 8 ? ScalarType::fp64 : ScalarType::complex128;
}

inline ScalarType type_of(nb::dlpack::dtype type) {
  using Code = nb::dlpack::dtype_code;
  const auto [code, bits, lanes] = type;
  if (Code{code} == Code::Bfloat && bits == 16) return ScalarType::bf16;
  if (Code{code} == Code::Complex && bits == 64) return ScalarType::complex64;
  require((Code{code} == Code::Float && bits >= 16 && bits <= 64) ||
              (Code{code} == Code::Complex && bits == 128),
          "the elements must be bfloat16, float16, float32, float64, complex64 or complex128");
  return type_of_size(bits / 8);
}

inline void* start_of(const View& view) {
  return static_cast<std::byte*>(view.data) + view.byte_offset;
}

inline TensorRef<> tensor_of(const View& view) {
  TensorRef<> ref{start_of(view), type_of(view.dtype),
                  Shape(std::span<const Index>(view.shape, view.ndim))};
  std::copy_n(view.strides, view.ndim, ref.strides.emplace().begin());
  return ref;
}

inline TensorRef<> tensor_of(const Array& array) {
  return tensor_of(View{const_cast<void*>(array.data()),
                        {},
                        static_cast<std::int32_t>(array.ndim()),
                        array.dtype(),
                        const_cast<Index*>(array.shape_ptr()),
                        const_cast<Index*>(array.stride_ptr())});
}

inline TensorRef<> written(const Array& array) {
  const TensorRef<> tensor = tensor_of(array);
  for (int axis = 0; axis < tensor.shape.rank() && tensor.shape.size() > 0; ++axis) {
    require(tensor.shape[axis] == 1 || array.stride(axis) != 0,
            "a tensor to be written repeats its elements along axis ", axis);
  }
  return tensor;
}

inline MatrixForm form_of(const Form& form) {
  const auto& [fold, transposed, split, sizes, outputs, inputs, repeats] = form;
  return {parse<Fold>(fold), transposed, split, sizes, outputs, inputs, repeats};
}

/// Which may be copied and dropped without the GIL.
inline std::shared_ptr<nb::object> shared_object(const nb::object& object) {
  return {new nb::object(object), [](const nb::object* last) {
            const nb::gil_scoped_acquire gil;
            delete last;
          }};
}

/// allocate(bytes) returns a storage of PyTorch's, or None if there is no room. Without it, Kokkos
/// allocates. The caller holds the GIL.
inline Allocator allocator_over(const nb::object& allocate) {
  if (allocate.is_none()) return {};
  return [call = shared_object(allocate)](Index bytes) -> std::shared_ptr<void> {
    const nb::gil_scoped_acquire gil;
    const nb::object storage = (*call)(bytes);
    if (storage.is_none()) return {};
    return {shared_object(storage),
            std::bit_cast<void*>(nb::cast<std::uintptr_t>(storage.attr("data_ptr")()))};
  };
}

/// The same memory. The caller holds the GIL.
inline nb::object as_torch_bytes(std::span<std::byte> bytes) {
  const bool on_gpu = !bytes.empty() && detail::is_device_memory(bytes.data());
  const int gpu_type = std::string_view(detail::DeviceExec::name()) == "HIP"
                           ? nb::device::rocm::value
                           : nb::device::cuda::value;
  return nb::ndarray<nb::pytorch, std::uint8_t>(
             bytes.data(), {bytes.size()}, {}, {}, nb::dtype<std::uint8_t>(),
             on_gpu ? gpu_type : nb::device::cpu::value, on_gpu ? KokkosLock::gpu() : 0)
      .cast(nb::rv_policy::reference);
}

}  // namespace kmuon::python
