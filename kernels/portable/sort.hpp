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
    const Index matrix = index / task.rows.rows, row = index % task.rows.rows;
    // Plain pointers and no branches, so that a CPU's loops vectorize.
    const T* const keys = &task.keys(matrix, 0, 0);
    const Index key_stride = task.keys.row_stride;
    const T own = nan_last(keys[row * key_stride]);
    const auto place = static_cast<Index>(team.sum(task.rows.rows, [=](Index i) {
      const T other = nan_last(keys[i * key_stride]);
      return static_cast<double>(int{other > own} | (int{other == own} & int{i < row}));
    }));
    const T* const from = &task.of(matrix, row, 0);
    T* const to = &task.rows(matrix, place, 0);
    const Index from_stride = task.of.col_stride, to_stride = task.rows.col_stride;
    team.for_each(task.rows.cols, [=](Index j) { to[j * to_stride] = from[j * from_stride]; });
  }

 private:
  KOKKOS_FUNCTION static T nan_last(T key) { return key > T(-INFINITY) ? key : T(-INFINITY); }
};

KMUON_ANY_EXECUTOR_TEMPLATE(class Executor, class T)
void sort_rows(const Executor& executor, const RowSort<T>& task) {
  if (!task.rows.is_empty()) executor.for_each(task.rows.batch * task.rows.rows, PlaceRow<T>{task});
}

}  // namespace kmuon::detail
