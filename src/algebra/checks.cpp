#include <kmuon/algebra/checks.hpp>

namespace kmuon::detail {

void require_same_or_apart(const Tensor& result, const Tensor& term) {
  require(coincides(result, term) || !overlaps(result, term),
          "the result overlaps a term without being that very matrix");
}

template <class T>
void check(const Assignment<T>& assignment) {
  const auto& [result, sum] = assignment;
  const Tensor written = result.tensor();
  require_extents("the result", result, result.batch, result.rows, result.cols);
  require(is_zero(sum.shift) || result.rows == result.cols, "the identity is added to a ",
          result.rows, " x ", result.cols, " matrix; expected a square one");
  if (const auto& [coefficient, left, right] = sum.product; !is_zero(coefficient)) {
    require_extents("the left factor", left, result.batch, result.rows, left.cols);
    require_extents("the right factor", right, result.batch, left.cols, result.cols);
    require(!overlaps(written, left.tensor()) && !overlaps(written, right.tensor()),
            "the result overlaps a factor of its product; assign it to another matrix");
  }
  const auto check_diagonal = [&](const Factors<Real<T>>& factors, Index size) {
    if (factors.size < 0) return;
    require_extents("a diagonal", factors.as_column(), assignment.result.batch, size, 1);
    require(!overlaps(written, factors.as_column().tensor()), "the result overlaps a diagonal");
  };
  for (int t = 0; t < sum.term_count; ++t) {
    const auto& [coefficient, matrix, row_factors, col_factors] = sum.terms[t];
    require_extents("a term", matrix, result.batch, result.rows, result.cols);
    require_same_or_apart(written, matrix.tensor());
    check_diagonal(row_factors, result.rows);
    check_diagonal(col_factors, result.cols);
  }
}

template <class T>
void check(const Measurement<T>& measurement) {
  const auto& [values, of, measure, has_complex_values] = measurement;
  check(of);
  const Operand<T>& matrix = of.result;
  const Index per_matrix = is_by_rows(measure) ? matrix.rows : 1;
  require(values.cols == 1, "a norm or trace goes into ", values.cols, " columns; expected 1");
  require(values.batch == matrix.batch && values.rows == per_matrix, "the view holds ",
          values.batch, " x ", values.rows, " numbers; expected ", matrix.batch, " x ", per_matrix);
  require(measure != Measure::trace || matrix.rows == matrix.cols, "the trace of a ", matrix.rows,
          " x ", matrix.cols, " matrix is not defined");
  const auto require_apart = [&](const auto& read) {
    require(read.data == nullptr || !overlaps(values.tensor(), read.tensor()),
            "the view overlaps a matrix that it measures");
  };
  require_apart(of.sum.product.left);
  require_apart(of.sum.product.right);
  for (const Term<T>& term : std::span(of.sum.terms, of.sum.term_count)) {
    require_apart(term.matrix);
    require_apart(term.row_factors.as_column());
    require_apart(term.col_factors.as_column());
  }
}

template <class T>
void check(const Orthonormalization<T>& task) {
  const auto& [rows, of] = task;
  Operand<T> first = rows;
  first.rows = lesser(rows.rows, of.rows);
  require_extents("the matrix", of, rows.batch, first.rows, rows.cols);
  require(rows.rows <= of.cols, rows.rows, " rows of length ", of.cols, " cannot be orthonormal");
  if (!coincides(first.tensor(), of.tensor())) require_same_or_apart(rows.tensor(), of.tensor());
}

template <class T>
void check(const RowSort<T>& task) {
  const auto& [rows, of, keys] = task;
  require_extents("the matrix", of, rows.batch, rows.rows, rows.cols);
  require_extents("the column of keys", keys, rows.batch, rows.rows, 1);
  require(!overlaps(rows.tensor(), of.tensor()) && !overlaps(rows.tensor(), keys.tensor()),
          "the sorted rows overlap the matrix or its keys");
}

template <class T>
void check(const Diagonalization<T>& task) {
  const auto& [values, vectors, of] = task;
  require_extents("the matrix", of, vectors.batch, of.rows, of.rows);
  require_extents("the matrix of eigenvectors", vectors, vectors.batch, of.rows, of.rows);
  require_extents("the column of eigenvalues", values, vectors.batch, of.rows, 1);
  require(values.batch == vectors.batch, "the eigenvalues are a batch of ", values.batch,
          "; expected ", vectors.batch);
  require_same_or_apart(vectors.tensor(), of.tensor());
  require(!overlaps(values.tensor(), vectors.tensor()) && !overlaps(values.tensor(), of.tensor()),
          "the eigenvalues overlap the matrix or its eigenvectors");
}

template <class T>
void check(const CholeskyInversion<T>& task) {
  const auto& [inverse, of, shift, least_pivot] = task;
  require(of.rows <= task.largest_side, "the matrix has ", of.rows, " rows; expected at most ",
          task.largest_side);
  require_extents("the matrix", of, inverse.batch, inverse.rows, inverse.cols);
  require_same_or_apart(inverse.tensor(), of.tensor());
}

template <class T>
void check(const CholeskySolution<T>& task) {
  const auto& [result, of, right_side, solves] = task;
  require_extents("the matrix", of, result.batch, result.rows, result.rows);
  if (solves) {
    require_extents("the right-hand side", right_side, result.batch, result.rows, result.cols);
  } else {
    require_extents("the factor", result, result.batch, of.rows, of.rows);
  }
}

#define KMUON_FACTORIZATION_CHECKS(T)                \
  template void check(const CholeskySolution<T>&);   \
  template void check(const Orthonormalization<T>&); \
  template void check(const RowSort<T>&);            \
  template void check(const Diagonalization<T>&);    \
  template void check(const CholeskyInversion<T>&);
KMUON_FACTORIZATION_CHECKS(float)
KMUON_FACTORIZATION_CHECKS(double)

#define KMUON_CHECKS(T)                      \
  template void check(const Assignment<T>&); \
  template void check(const Measurement<T>&);
KMUON_CHECKS(BFloat16)
KMUON_CHECKS(Float16)
KMUON_CHECKS(float)
KMUON_CHECKS(double)
KMUON_CHECKS(Kokkos::complex<float>)
KMUON_CHECKS(Kokkos::complex<double>)

}  // namespace kmuon::detail

kmuon::NotPositiveDefinite::NotPositiveDefinite(Index which, Index first_row)
    : InvalidArgument(detail::concat("matrix ", which,
                                     " is not positive definite: the pivot of its row ", first_row,
                                     " is not a positive, finite number")),
      matrix(which),
      row(first_row) {}
