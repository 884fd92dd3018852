#pragma once

#include <kmuon/algebra/assignment.hpp>
#include <kmuon/core/addressing.hpp>

namespace kmuon::detail {

/// A batch of matrices, stored by rows, with their type known at run time.
struct Slab {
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

  [[nodiscard]] Slab from(Index matrix) const {
    return {write({matrix, 0, 0}).data, type, rows, columns, row_stride, matrix_stride};
  }

  /// With each complex number as two columns.
  [[nodiscard]] Slab as_parts() const {
    const Index n = is_complex(type) ? 2 : 1;
    return {data, part_type(type), rows, n * columns, n * row_stride, n * matrix_stride};
  }

  /// The matrices from `first` on, in the algebra.
  template <class AnyMatrix>
  [[nodiscard]] KOKKOS_FUNCTION AnyMatrix as(Index first, Index count,
                                             bool transposed = false) const {
    using T = typename AnyMatrix::value_type;
    const Operand<T> operand{reinterpret_cast<T*>(data) + first * matrix_stride,
                             count,
                             rows,
                             columns,
                             matrix_stride,
                             row_stride,
                             1};
    return AnyMatrix(transposed ? operand.transposed() : operand);
  }

  /// The same memory, with a vector for each element. An odd number of them in a row spreads a
  /// column over all sets of a cache.
  template <class T>
  [[nodiscard]] KOKKOS_FUNCTION Operand<T> interleaved(Index lanes) const {
    return {reinterpret_cast<T*>(data), lanes, rows, columns, 1, (columns | 1) * lanes, lanes};
  }
};

}  // namespace kmuon::detail
