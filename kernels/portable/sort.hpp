// Sorts rows by their keys. Each row counts those that go before it, and so needs no other task.
#pragma once

#include <cmath>

#include <kmuon/algebra/factorization.hpp>

namespace kmuon::detail {

template <class T>
struct PlaceRow {
  static constexpr const char* label = "kmuon::algebra::sort_rows";

  RowSort<T> task;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team, Index index) const {
    const RowSort<T> all = task;
    const Index matrix = index / all.rows.rows, row = index % all.rows.rows;
    const T own = key(matrix, row);
    const auto place = static_cast<Index>(team.sum(all.rows.rows, [&](Index i) {
      const T other = key(matrix, i);
      return double(other > own || (other == own && i < row));
    }));
    team.for_each(all.rows.cols,
                  [=](Index j) { all.rows(matrix, place, j) = all.of(matrix, row, j); });
  }

 private:
  [[nodiscard]] KOKKOS_FUNCTION T key(Index matrix, Index row) const {
    const T value = task.keys(matrix, row, 0);
    return std::isnan(value) ? T(-INFINITY) : value;
  }
};

KMUON_ANY_EXECUTOR_TEMPLATE(class Executor, class T)
void sort_rows(const Executor& executor, const RowSort<T>& task) {
  executor.for_each(task.rows.batch * task.rows.rows, PlaceRow<T>{task});
}

}  // namespace kmuon::detail
