// Householder reflections on the rows of one matrix, and the orthonormalization made of them.
// A team takes a matrix, and every sum has a fixed order.
#pragma once

#include <cfloat>

#include <kmuon/algebra/factorization.hpp>
#include <kmuon/exec/elementwise.hpp>

namespace kmuon::detail {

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

  /// Multiplies the reflections out. That in row i has the pivot i + offset, and gives that row.
  /// With no offset, the row points the way of the one that it was made of.
  KOKKOS_FUNCTION void expand(Index offset) const {
    const Reflections m = *this;
    for (Index i = rows - 1; i >= offset; --i) {
      apply(i - offset, i + 1);
      const T height = read(i - offset, i), sign = offset == 0 && height > 0 ? -1 : 1;
      team.for_each(cols,
                    [=](Index j) { m(i, j) = sign * (T(i == j) - height * m(i - offset, j)); });
    }
  }
};

/// Copies one matrix of `from` to `to`, and calls body(reflections) on the copy.
KMUON_ANY_EXECUTOR_TEMPLATE(class Team, class T, class Body)
void with_reflections(const Team& team, const Operand<const T>& from, const Operand<T>& to,
                      Index matrix, const Body& body) {
  const auto on = [&](const auto& m) {
    for (Index i = 0; i < to.rows; ++i)
      team.for_each(to.cols, [&](Index j) { m(i, j) = from(matrix, i, j); });
    body(m);
  };
  T* const data = to.data + matrix * to.batch_stride;
  if constexpr (std::is_same_v<Team, OneThread>) {
    const Reflections<Team, T, true> m{team, data, to.rows, to.cols, to.row_stride, 1};
    if (to.col_stride == 1) return with_widest_loops([&] { on(m); });
  }
  on(Reflections<Team, T, false>{team, data, to.rows, to.cols, to.row_stride, to.col_stride});
}

template <class T>
struct Orthonormalize {
  static constexpr const char* label = "kmuon::algebra::orthonormalize";

  Orthonormalization<T> task;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team, Index matrix) const {
    with_reflections(team, task.of, task.rows, matrix, [](const auto& m) {
      for (Index i = 0; i < m.rows; ++i) {
        m.make(i, i);
        m.apply(i, i + 1);
      }
      m.expand(0);
    });
  }
};

}  // namespace kmuon::detail
