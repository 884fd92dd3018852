// A kmuon_layout in the core's terms.
#pragma once

#include <kmuon/kmuon.h>

#include <kmuon/core/matrix_form.hpp>
#include <kmuon/partition/partition.hpp>

namespace kmuon::capi {

/// The entry that one of the header's constants stands for.
template <class T>
T pick(const char* what, int constant, std::initializer_list<T> entries) {
  detail::require(constant >= 0 && constant < std::ssize(entries), "the ", what, " is ", constant,
                  "; expected one of its constants, 0 to ", entries.size() - 1);
  return entries.begin()[constant];
}

inline Partition partition_of(const kmuon_layout& layout) {
  detail::require(layout.rank >= 0 && layout.rank <= max_rank, "the rank is ", layout.rank,
                  "; expected 0 to ", max_rank);
  const Shape shape(std::span(layout.shape, layout.rank));
  if (layout.partition == KMUON_ROWS) return Partition::rows(shape);
  if (layout.partition == KMUON_COLS) return Partition::cols(shape);
  if (layout.partition == KMUON_UNITS) return Partition::units(shape, layout.units);
  if (layout.partition == KMUON_REPLICATED) return Partition::replicated(shape);
  detail::require(layout.partition == KMUON_FLAT || layout.partition == KMUON_FLAT_BUFFER,
                  "the partition is ", layout.partition, "; expected one of its constants");
  detail::require(layout.order == KMUON_ROW_MAJOR || layout.rank < 2,
                  "it is column-major, but a flat cut is of row-major elements; give its shape "
                  "reversed, and set transposed");
  if (layout.partition == KMUON_FLAT) return Partition::flat(shape);
  return Partition::flat_buffer(shape, layout.offset, layout.buffer_size);
}

template <class T>
std::vector<T> first_of(const char* what, int count, const T (&all)[max_rank]) {
  detail::require(count >= 0 && count <= max_rank, "the ", what, " is ", count, "; expected 0 to ",
                  max_rank);
  return {all, all + count};
}

inline MatrixForm form_of(const kmuon_layout& layout, const kmuon_form& form) {
  return {pick("fold", layout.fold, {Fold::none, Fold::flatten, Fold::stack}),
          layout.transposed != 0,
          layout.split == 0 ? 1 : layout.split,
          first_of("split_count", form.split_count, form.split_sizes),
          first_of("output_rank", form.output_rank, form.output_axes),
          first_of("input_rank", form.input_rank, form.input_axes),
          form.split_repeats == 0 ? 1 : form.split_repeats};
}

inline constexpr std::initializer_list<ScalarType> scalar_types{
    ScalarType::fp32, ScalarType::fp64,      ScalarType::bf16,
    ScalarType::fp16, ScalarType::complex64, ScalarType::complex128};

inline TensorRef<> array_at(const void* data, const kmuon_layout& layout, Place place) {
  const TensorRef<> array{const_cast<void*>(data), pick("type", layout.type, scalar_types),
                          partition_of(layout).shard(place).shape,
                          pick("order", layout.order, {Order::row_major, Order::column_major})};
  detail::readable<Kokkos::DefaultHostExecutionSpace>(array);  // refuses NULL
  return array;
}

/// Of a buffer of state, which is contiguous in one of the two orders.
template <class MemorySpace>
kmuon_layout layout_of(const TensorRef<MemorySpace>& buffer) {
  const detail::Tensor tensor{buffer.data, buffer.type, buffer.shape, *buffer.strides};
  kmuon_layout layout{};
  layout.rank = buffer.shape.rank();
  std::ranges::copy(buffer.shape, layout.shape);
  layout.type =
      static_cast<int>(std::ranges::find(scalar_types, buffer.type) - scalar_types.begin());
  const bool by_rows = coincides(
      tensor, detail::contiguous(tensor.data, tensor.type, tensor.shape, Order::row_major));
  layout.order = by_rows ? KMUON_ROW_MAJOR : KMUON_COLUMN_MAJOR;
  return layout;
}

}  // namespace kmuon::capi
