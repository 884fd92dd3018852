// Householder reflections on the rows of one matrix, and the orthonormalization made of them.
// A team takes a matrix, and every sum has a fixed order.
#pragma once

#include <cfloat>

#include <kmuon/algebra/factorization.hpp>
#include <kmuon/exec/elementwise.hpp>

namespace kmuon::detail {

/// Of a reflection's entry at its pivot, the sign that makes the expanded row point the way of the
/// one that it was made of.
template <class T>
KOKKOS_FUNCTION T sign_of_row(T height) {
  return height > 0 ? -1 : 1;
}

/// A reflection is I − uᵀ·u, and lies in a row as u. Its leading zeros are stored, so that all
/// loops are over whole rows, and a thread keeps its columns.
template <class Team, class T, bool Adjoin>
struct Reflections {
  const Team& team;
  T* data;
  Index rows, cols, row_stride, col_stride;

  KOKKOS_FUNCTION T& operator()(Index i, Index j) const {
    return data[i * row_stride + (Adjoin ? j : j * col_stride)];
  }

  [[nodiscard]] KOKKOS_FUNCTION double dot(Index a, Index b) const {
    return team.sum(cols, [m = *this, a, b](Index j) { return m(a, j) * m(b, j); });
  }

  /// What every thread may use, while others go on to change it.
  [[nodiscard]] KOKKOS_FUNCTION T read(Index i, Index j) const {
    team.barrier();
    const T value = (*this)(i, j);
    team.barrier();
    return value;
  }

  /// Replaces a row by the reflection that takes its part from `pivot` on to a multiple of that
  /// unit vector. Returns the multiple.
  KOKKOS_FUNCTION double make(Index row, Index pivot) const {
    const Reflections m = *this;
    team.for_each(cols, [=](Index j) { m(row, j) = j < pivot ? 0 : m(row, j); });
    const double first = read(row, pivot), sign = first < 0 ? -1 : 1;
    const double norm = sum_of_squares<T>([&](const auto& square) -> double {
                          return team.sum(cols, [=](Index j) { return square(m(row, j)); });
                        }).norm();
    const double inverse = norm < DBL_MIN ? 0 : 1 / norm;
    const double height = std::sqrt(1 + (norm < DBL_MIN ? 1 : sign * first * inverse));
    team.for_each(cols, [=, scale = inverse / height](Index j) {
      m(row, j) = static_cast<T>(j == pivot ? sign * height : m(row, j) * scale);
    });
    return -sign * norm;
  }

  /// Applies the reflection in one row to all rows from `first` on.
  KOKKOS_FUNCTION void apply(Index row, Index first) const {
    for (Index i = first; i < rows; ++i) {
      team.for_each(cols, [m = *this, i, row, share = static_cast<T>(dot(i, row))](Index j) {
        m(i, j) -= share * m(row, j);
      });
    }
  }

  /// Replaces the rows by their reflections. That in row i has the pivot i.
  KOKKOS_FUNCTION void factor() const {
    for (Index i = 0; i < rows; ++i) {
      make(i, i);
      apply(i, i + 1);
    }
  }

  /// Multiplies the reflections out.
  KOKKOS_FUNCTION void expand() const {
    const Reflections m = *this;
    for (Index i = rows - 1; i >= 0; --i) {
      apply(i, i + 1);
      const T height = read(i, i), sign = sign_of_row(height);
      team.for_each(cols, [=](Index j) { m(i, j) = sign * (T(i == j) - height * m(i, j)); });
    }
  }

  /// Rows that it lacks are zeros.
  KOKKOS_FUNCTION void copy(const Operand<const T>& from, Index matrix) const {
    for (Index i = 0; i < rows; ++i)
      team.for_each(cols,
                    [&, m = *this](Index j) { m(i, j) = i < from.rows ? from(matrix, i, j) : 0; });
  }
};

/// Calls body(reflections) on one matrix of a batch.
KMUON_ANY_EXECUTOR_TEMPLATE(class Team, class T, class Body)
void with_rows(const Team& team, const Operand<T>& of, Index matrix, const Body& body) {
  T* const data = of.data + matrix * of.batch_stride;
  if constexpr (std::is_same_v<Team, OneThread>) {
    const Reflections<Team, T, true> m{team, data, of.rows, of.cols, of.row_stride, 1};
    if (of.col_stride == 1) return with_widest_loops([&] { body(m); });
  }
  body(Reflections<Team, T, false>{team, data, of.rows, of.cols, of.row_stride, of.col_stride});
}

template <class T>
struct Householder {
  static constexpr const char* label = "kmuon::algebra::orthonormalize";
  static constexpr int factor = 1, expand = 2;

  Orthonormalization<T> task;  // in place, if it is of nothing
  int phases;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team, Index matrix) const {
    with_rows(team, task.rows, matrix, [&](const auto& m) {
      if (task.of.data != nullptr) m.copy(task.of, matrix);
      if ((phases & factor) != 0) m.factor();
      if ((phases & expand) != 0) m.expand();
    });
  }
};

KMUON_ANY_EXECUTOR_TEMPLATE(class Executor, class T)
void orthonormalize_in_teams(const Executor& executor, const Orthonormalization<T>& task) {
  executor.for_each(task.rows.batch,
                    Householder<T>{task, Householder<T>::factor | Householder<T>::expand});
}

}  // namespace kmuon::detail
