#pragma once

#include <kmuon/algebra/assignment.hpp>
#include <kmuon/core/addressing.hpp>

namespace kmuon::detail {

/// A batch of matrices, stored by rows, with their type known at run time.
struct BatchBuffer {
  std::byte* data = nullptr;
  ScalarType type = ScalarType::fp32;
  Index rows = 0;
  Index columns = 0;
  Index row_stride = 0;
  Index matrix_stride = 0;

  [[nodiscard]] KOKKOS_FUNCTION Target write(Position at) const {
    return Target{data, type}.from(at.matrix * matrix_stride + at.row * row_stride + at.column);
  }
  [[nodiscard]] KOKKOS_FUNCTION Source read(Position at) const { return write(at).to_read(); }
  [[nodiscard]] KOKKOS_FUNCTION bool rows_adjoin(Index length) const {
    return row_stride == length;
  }

  [[nodiscard]] Index bytes(Index count) const { return count * matrix_stride * size_of(type); }
  [[nodiscard]] BatchBuffer from(Index matrix) const {
    return {write({matrix, 0, 0}).data, type, rows, columns, row_stride, matrix_stride};
  }

  /// With each complex number as two columns.
  [[nodiscard]] BatchBuffer as_parts() const {
    const Index n = is_complex(type) ? 2 : 1;
    return {data, part_type(type), rows, n * columns, n * row_stride, n * matrix_stride};
  }

  /// The first matrices, in the algebra.
  template <class AnyMatrix>
  [[nodiscard]] AnyMatrix as(Index count) const {
    return AnyMatrix({reinterpret_cast<typename AnyMatrix::value_type*>(data), count, rows, columns,
                      count == 1 ? 0 : matrix_stride, row_stride, 1});
  }

  /// The same memory, with a vector for each element. An odd number of them in a row spreads a
  /// column over all sets of a cache.
  template <class T>
  [[nodiscard]] Operand<T> interleaved(Index lanes) const {
    return {reinterpret_cast<T*>(data), lanes, rows, columns, 1, (columns | 1) * lanes, lanes};
  }
};

}  // namespace kmuon::detail
