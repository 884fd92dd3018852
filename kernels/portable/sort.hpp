// Sorts rows by their keys. Each row counts those that go before it, and so needs no other task.
#pragma once

#include <cmath>

#include <kmuon/algebra/factorization.hpp>

namespace kmuon::detail {

template <class T>
struct PlaceRows {
  static constexpr const char* label = "kmuon::algebra::sort_rows";
  static constexpr int together =
      16;  // so that rows which lie side by side share their cache lines

  RowSort<T> task;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team, Index index) const {
    const RowSort<T> all = task;
    const Index tasks = ceil_div(all.rows.rows, together);
    const Index matrix = index / tasks, first = index % tasks * together;
    const Index count = lesser<Index>(together, all.rows.rows - first);
    Index places[together];
    for (Index r = 0; r < count; ++r) places[r] = place_of(team, matrix, first + r);
    const auto copy = [&](Index r, Index j) {
      all.rows(matrix, places[r], j) = all.of(matrix, first + r, j);
    };
    if (all.rows.row_stride < all.rows.col_stride) {
      team.for_each(all.rows.cols, [&](Index j) {
        for (Index r = 0; r < count; ++r) copy(r, j);
      });
    } else {
      for (Index r = 0; r < count; ++r) team.for_each(all.rows.cols, [&](Index j) { copy(r, j); });
    }
  }

 private:
  KOKKOS_FUNCTION static T nan_last(T key) { return key > T(-INFINITY) ? key : T(-INFINITY); }

  template <class Team>
  [[nodiscard]] KOKKOS_FUNCTION Index place_of(const Team& team, Index matrix, Index row) const {
    const T* const keys = &task.keys(matrix, 0, 0);
    const T own = nan_last(keys[row * task.keys.row_stride]);
    const auto count = [&](Index stride) {
      return team.template sum<int>(row, [=](Index i) {
        return nan_last(keys[i * stride]) >= own;
      }) + team.template sum<int>(task.rows.rows - row, [=](Index i) {
        return keys[(row + i) * stride] > own;
      });
    };
    return task.keys.row_stride == 1 ? count(1) : count(task.keys.row_stride);
  }
};

KMUON_ANY_EXECUTOR_TEMPLATE(class Executor, class T)
void sort_rows(const Executor& executor, const RowSort<T>& task) {
  if (task.rows.is_empty()) return;
  executor.for_each(task.rows.batch * ceil_div(task.rows.rows, PlaceRows<T>::together),
                    PlaceRows<T>{task});
}

}  // namespace kmuon::detail
