#pragma once

#include <kmuon/algebra/engine_concept.hpp>

namespace kmuon::detail {

/// Sets each element to entry(i, j).
template <class T, class Entry>
struct Tabulate {
  static constexpr const char* label = "kmuon::ns::tabulate";

  Operand<T> result;
  Entry entry;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team, Index i) const {
    team.for_each(result.cols,
                  [row = &result(0, i, 0), i, this](Index j) { row[j] = T(entry(i, j)); });
  }
};

template <AnyEngine Engine, class Entry>
void fill(const Engine& engine, const MatrixFor<Engine>& matrix, const Entry& entry) {
  engine.for_each(matrix.rows(),
                  Tabulate<typename Engine::value_type, Entry>{operand_in(matrix), entry});
}

}  // namespace kmuon::detail
