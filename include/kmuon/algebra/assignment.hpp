// What an engine is asked to do, with structure and layout turned into plain values.
#pragma once

#include <cstdint>

#include <kmuon/core/scalar.hpp>
#include <kmuon/core/tensor.hpp>

namespace kmuon::detail {

/// A batch of strided matrices. A single matrix has batch_stride 0, and so serves any batch.
template <class T>
struct Operand {
  T* data = nullptr;
  Index batch = 1;
  Index rows = 0;
  Index cols = 0;
  Index batch_stride = 0;
  Index row_stride = 0;
  Index col_stride = 0;
  bool symmetric = false;   // of complex numbers, Hermitian
  bool conjugated = false;  // they are read as their conjugates

  KOKKOS_FUNCTION T& operator()(Index matrix, Index i, Index j) const {
    return data[matrix * batch_stride + i * row_stride + j * col_stride];
  }
  [[nodiscard]] KOKKOS_FUNCTION Arithmetic<T> value(Index matrix, Index i, Index j) const {
    return conjugate_if<Arithmetic<T>>(conjugated, (*this)(matrix, i, j));
  }
  [[nodiscard]] KOKKOS_FUNCTION bool is_empty() const { return batch * rows * cols == 0; }
  [[nodiscard]] KOKKOS_FUNCTION Operand transposed() const {
    return {data, batch, cols, rows, batch_stride, col_stride, row_stride, symmetric, conjugated};
  }
  [[nodiscard]] KOKKOS_FUNCTION Operand<const T> as_const() const {
    return {data, batch, rows, cols, batch_stride, row_stride, col_stride, symmetric, conjugated};
  }
  [[nodiscard]] Tensor tensor() const {
    return {const_cast<std::remove_const_t<T>*>(data),
            scalar_type<T>(),
            {batch, rows, cols},
            {batch_stride, row_stride, col_stride}};
  }
};

/// A batch of diagonal matrices. With a size of -1 it is the identity.
template <class R>
struct Factors {
  const R* data = nullptr;
  Index batch = 1;
  Index size = -1;
  Index batch_stride = 0;
  Index stride = 0;
  Index columns = 1;  // of the matrix that it was made of; any other number is refused

  KOKKOS_FUNCTION R operator()(Index matrix, Index i) const {
    return size < 0 ? 1 : data[matrix * batch_stride + i * stride];
  }
  [[nodiscard]] Operand<const R> as_column() const {
    return {data, batch, size, columns, batch_stride, stride};
  }
};

/// coefficient · diag(row_factors) · matrix · diag(col_factors)
template <class T>
struct Term {
  Arithmetic<T> coefficient = 0;
  Operand<const T> matrix{};
  Factors<Real<T>> row_factors{};
  Factors<Real<T>> col_factors{};
};

/// coefficient · left · right
template <class T>
struct Product {
  Arithmetic<T> coefficient = 0;
  Operand<const T> left{};
  Operand<const T> right{};

  /// One element of left · right, by a plain loop.
  [[nodiscard]] KOKKOS_FUNCTION Arithmetic<T> dot(Index matrix, Index i, Index j) const {
    Arithmetic<T> sum = 0;
    for (Index k = 0; k < left.cols; ++k)
      sum = multiply_add(left.value(matrix, i, k), right.value(matrix, k, j), sum);
    return sum;
  }
};

inline constexpr int max_terms = 4;

template <class T>
KOKKOS_INLINE_FUNCTION bool is_zero(const T& number) {
  return number == T(0);
}

/// product + terms + shift · I. As in BLAS, whatever has a coefficient of 0 is not read.
template <class T, int Capacity = max_terms>
struct Sum {
  Product<T> product{};
  Term<T> terms[Capacity > 0 ? Capacity : 1] = {};
  int term_count = 0;
  Arithmetic<T> shift = 0;

  [[nodiscard]] KOKKOS_FUNCTION bool has_product() const {
    return !is_zero(product.coefficient) && product.left.cols > 0;
  }
  [[nodiscard]] KOKKOS_FUNCTION bool is_product_alone() const {
    for (int t = 0; t < term_count; ++t) {
      if (!is_zero(terms[t].coefficient)) return false;
    }
    return is_zero(shift);
  }
};

/// For a symmetric result only the lower triangle of the sum is evaluated, and then mirrored.
template <class T>
struct Assignment {
  Operand<T> result{};
  Sum<T> sum{};

  /// The epilogue: element (i, j) of the sum, given that element of left · right.
  [[nodiscard]] KOKKOS_FUNCTION Arithmetic<T> value_at(Index matrix, Index i, Index j,
                                                       Arithmetic<T> product) const {
    Arithmetic<T> value = sum.product.coefficient * product;
    for (int t = 0; t < sum.term_count; ++t) {
      const Term<T>& term = sum.terms[t];
      if (is_zero(term.coefficient)) continue;
      const Real<T> scale = term.row_factors(matrix, i) * term.col_factors(matrix, j);
      value = multiply_add(term.coefficient * scale, term.matrix.value(matrix, i, j), value);
    }
    if (i != j) return value;
    value += sum.shift;
    if constexpr (Complex<T>) value.imag() = result.symmetric ? 0 : value.imag();
    return value;
  }

  /// The same with a plain loop for the product.
  [[nodiscard]] KOKKOS_FUNCTION Arithmetic<T> value_at(Index matrix, Index i, Index j) const {
    return value_at(matrix, i, j, sum.has_product() ? sum.product.dot(matrix, i, j) : 0);
  }
};

enum class Measure : std::uint8_t { trace, frobenius_norm, infinity_norm, row_norms, row_abs_sums };

KOKKOS_INLINE_FUNCTION constexpr bool is_by_rows(Measure measure) {
  return measure == Measure::row_norms || measure == Measure::row_abs_sums;
}

/// `values` is a batch of columns: one number a matrix, or one a row.
template <class T>
struct Measurement {
  Operand<Real<T>> values{};
  Assignment<T> of{};  // whose result has extents, but no memory
  Measure measure = Measure::trace;
  bool has_complex_values = false;  // each imaginary part follows its real one
};

}  // namespace kmuon::detail
