// Factorizations of floats or doubles, for one matrix or each of a batch.
#pragma once

#include <kmuon/algebra/expression.hpp>
#include <kmuon/core/error.hpp>

namespace kmuon {

template <AnyMatrix A>
struct OrthonormalRows {
  A of;
};

/// Row i of the result is the unit vector that row i of A adds to the span of those above it. If it
/// adds none, or if A has no such row, it is some other one at right angles to them. The result has
/// at least A's rows, and no more rows than columns. It may overwrite A.
template <AnyMatrix A>
KOKKOS_FUNCTION OrthonormalRows<A> orthonormal_rows(const A& a) {
  return {a};
}

template <AnyMatrix A, AnyMatrix Keys>
struct SortedRows {
  A of;
  Keys keys;
};

/// By a column of keys: the largest first, equal ones as they were, and NaNs last. It cannot
/// overwrite A.
template <AnyMatrix A, AnyMatrix Keys>
KOKKOS_FUNCTION SortedRows<A, Keys> sorted_rows(const A& a, const Keys& keys) {
  return {a, keys};
}

template <AnyMatrix S>
struct EigenpairsOf {
  S of;
};

/// Assigned to an `Eigenpairs`, so that S = vectorsᵀ · diagonal(values) · vectors.
template <AnyMatrix S>
KOKKOS_FUNCTION EigenpairsOf<S> eigenpairs(const S& s) {
  static_assert(S::structure == Structure::symmetric,
                "kmuon: eigenpairs() takes a symmetric matrix.");
  return {s};
}

/// Where the result goes. The vectors may overwrite S.
template <AnyMatrix Values, AnyMatrix Vectors>
struct Eigenpairs {
  KOKKOS_FUNCTION Eigenpairs(const Values& column, const Vectors& rows)
      : values(column), vectors(rows) {}

  Values values;    ///< a column, the largest first
  Vectors vectors;  ///< one in each row
};

template <AnyMatrix S>
struct CholeskyOf {
  S of;
};

/// The lower triangle L for which S = L·Lᵀ, with zeros above it. It may overwrite S.
template <AnyMatrix S>
KOKKOS_FUNCTION CholeskyOf<S> cholesky(const S& s) {
  static_assert(S::structure == Structure::symmetric,
                "kmuon: cholesky() takes a symmetric matrix.");
  return {s};
}

template <AnyMatrix S, AnyMatrix B>
struct SolutionOf {
  S of;
  B right_side;
};

/// The X for which S·X = B, by Cholesky's factor. It may overwrite either.
template <AnyMatrix S, AnyMatrix B>
KOKKOS_FUNCTION SolutionOf<S, B> solve(const S& s, const B& b) {
  static_assert(S::structure == Structure::symmetric, "kmuon: solve() takes a symmetric matrix.");
  return {s, b};
}

/// What those two throw, before they write their result. They wait for a GPU to learn of it.
struct NotPositiveDefinite : InvalidArgument {
  NotPositiveDefinite(Index which, Index first_row);

  Index matrix;  ///< the first such one of the batch
  Index row;     ///< the first whose pivot is not a positive, finite number
};

namespace detail {

template <class T>
struct CholeskySolution {
  Operand<T> result;
  Operand<const T> of, right_side{};
  bool solves = false;  // or else the result is the factor
};

template <AnyMatrix S>
struct InverseCholesky {
  S of;
  float shift, least_pivot;
};

/// Of S = W·Wᵀ, the lower triangle whose product with W has orthonormal rows, to fp32's accuracy.
/// Pivots are those of W with rows of norm 1. None is below the `shift`, and the rows are
/// orthogonal only to about that. A row whose pivot is below `least_pivot` becomes zeros.
template <AnyMatrix S>
InverseCholesky<S> inverse_cholesky(const S& s, float shift, float least_pivot) {
  return {s, shift, least_pivot};
}

template <class T>
struct CholeskyInversion {
  static constexpr int largest_side = 96;

  Operand<T> inverse;
  Operand<const T> of;
  float shift, least_pivot;
};

template <class T>
struct Orthonormalization {
  Operand<T> rows;
  Operand<const T> of{};
};

template <class T>
struct RowSort {
  Operand<T> rows;
  Operand<const T> of, keys;
};

template <class T>
struct Diagonalization {
  Operand<T> values, vectors;
  Operand<const T> of;
};

}  // namespace detail
}  // namespace kmuon
