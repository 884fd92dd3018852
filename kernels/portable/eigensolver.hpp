// The eigenpairs of a symmetric matrix: reflections make it tridiagonal, and rotations diagonal.
// One team takes a small matrix through all of that. For a large one each phase is a launch, whose
// tasks are strips of columns. The host never waits.
#pragma once

#include <kmuon/kernels/portable/block_householder.hpp>
#include <kmuon/kernels/portable/jacobi.hpp>
#include <kmuon/kernels/portable/tridiagonal_qr.hpp>

namespace kmuon::detail {

/// Some matrices of a batch, and the scratch of all.
template <class T>
struct Eigenproblems {
  struct Progress {
    double unit;      // of the tridiagonal matrix
    Index end;        // of its rows that are not diagonal yet; 0 once they are sorted too
    Index rotations;  // that wait to be applied
  };
  struct Notes {
    Progress* progress;
    Tridiagonal<T> tridiagonal;
    Rotation<T>* rotations;
    T* p;     // the last reflection u takes A to A − uᵀ·p − pᵀ·u
    T* next;  // the next one times A
  };

  Diagonalization<T> task;
  std::byte* scratch;
  Index first, count;
  Index width;  // of a strip

  /// So many rotations are applied at a time.
  KOKKOS_FUNCTION static Index capacity(Index n) { return n * lesser<Index>(n + 1, 32); }
  KOKKOS_FUNCTION static Index bytes(Index n) {
    const auto all =
        sizeof(Progress) + 2 * n * (sizeof(double) + sizeof(T)) + capacity(n) * sizeof(Rotation<T>);
    return round_up(static_cast<Index>(all), cache_line);
  }

  [[nodiscard]] KOKKOS_FUNCTION Index side() const { return task.vectors.rows; }
  [[nodiscard]] KOKKOS_FUNCTION Index strips() const { return ceil_div(side(), width); }

  [[nodiscard]] KOKKOS_FUNCTION Notes notes(Index matrix) const {
    const Index n = side();
    auto* const progress = reinterpret_cast<Progress*>(scratch + matrix * bytes(n));
    auto* const diagonal = reinterpret_cast<double*>(progress + 1);
    auto* const rotations = reinterpret_cast<Rotation<T>*>(diagonal + 2 * n);
    auto* const p = reinterpret_cast<T*>(rotations + capacity(n));
    return {progress, {diagonal, diagonal + n}, rotations, p, p + n};
  }

  /// The matrices, from a column to the end of its strip.
  [[nodiscard]] KOKKOS_FUNCTION Operand<T> strip_from(Index column) const {
    Operand<T> strip = task.vectors;
    strip.data += column * strip.col_stride;
    strip.cols = lesser(side(), (column / width + 1) * width) - column;
    return strip;
  }

  /// The reflection in row k gives vector k + 1 of the new basis. Vector 0 is a unit vector, and
  /// lies in the last row.
  [[nodiscard]] KOKKOS_FUNCTION Operand<T> reflections() const {
    Operand<T> some = task.vectors;
    some.data += some.col_stride;
    some.rows = some.cols = side() - 1;
    return some;
  }
  [[nodiscard]] KOKKOS_FUNCTION int row_of(Index vector) const {
    return static_cast<int>(vector == 0 ? side() - 1 : vector - 1);
  }
};

/// Brings row k up to date, and replaces it by its reflection.
template <class T>
struct ReflectRow {
  static constexpr const char* label = "kmuon::algebra::reflect_row";

  Eigenproblems<T> all;
  Index k;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team, Index index) const {
    const Index matrix = all.first + index, n = all.side(), row = k;
    const auto notes = all.notes(matrix);
    T* const p = notes.p;
    T* const next = notes.next;
    with_rows(team, all.task.vectors, matrix, [&](const auto& m) {
      if (row == 0) {
        m.copy(all.task.of, matrix);
        team.for_each(n, [=](Index j) { p[j] = next[j] = 0; });
      } else {
        const auto share = T(team.sum(n, [=](Index j) { return next[j] * m(row - 1, j); }) / 2);
        team.for_each(n, [=](Index j) { p[j] = next[j] - share * m(row - 1, j); });
        team.barrier();
        team.for_each(n, [=, u = m(row - 1, row), q = p[row]](Index j) {
          m(row, j) -= u * p[j] + q * m(row - 1, j);
        });
      }
      const double diagonal = m.read(row, row), beside = row + 1 < n ? m.make(row, row + 1) : 0;
      if (row + 1 == n) team.for_each(n, [=](Index j) { m(row, j) = T(j == 0); });
      team.once([&] {
        notes.tridiagonal.diagonal[row] = diagonal;
        notes.tridiagonal.beside[row] = beside;
      });
    });
  }
};

/// Applies reflection k − 1 to the rows below k, and multiplies them by reflection k on the way.
template <class T>
struct ReflectRest {
  static constexpr const char* label = "kmuon::algebra::reflect_rest";

  Eigenproblems<T> all;
  Index k;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team, Index index) const {
    const Index matrix = all.first + index / all.strips(), strip = index % all.strips();
    const Index column = greater(strip * all.width, k / 16 * 16);  // earlier ones are done with
    if (column / all.width != strip) return;
    const auto notes = all.notes(matrix);
    const T* const p = notes.p + column;
    T* const next = notes.next + column;
    const Index last = greater<Index>(k - 1, 0);  // p starts as zeros
    with_rows(team, all.strip_from(column), matrix, [&](const auto& m) {
      team.for_each(m.cols, [=](Index j) { next[j] = 0; });
      for (Index i = k + 1; i < m.rows; ++i) {
        const T u = all.task.vectors(matrix, last, i), v = all.task.vectors(matrix, k, i);
        team.for_each(m.cols, [=, q = notes.p[i]](Index j) {
          next[j] += v * (m(i, j) -= u * p[j] + q * m(last, j));
        });
      }
    });
  }
};

/// Takes as many QR steps as there is room for. The last rotations sort the pairs.
template <class T>
struct FindRotations {
  static constexpr const char* label = "kmuon::algebra::find_rotations";

  Eigenproblems<T> all;
  bool is_first, is_last;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team, Index index) const {
    team.once([&] { advance(all.first + index); });
  }

 private:
  KOKKOS_FUNCTION void advance(Index matrix) const {
    const Index n = all.side();
    const auto notes = all.notes(matrix);
    auto& progress = *notes.progress;
    if (is_first) {
      // Expanding turns each vector the way of its row, and so changes these signs.
      double* const beside = notes.tridiagonal.beside;
      for (Index i = n - 1; i >= 0; --i)
        beside[i] = std::copysign(beside[i], i == 0 ? 1 : beside[i - 1]);
      progress = {notes.tridiagonal.rescale(n), n, 0};
    }
    Index count = 0;
    const auto has_room = [&] { return count + n <= all.capacity(n); };
    const auto note = [&](Index i, T cosine, T sine) {
      notes.rotations[count++] = {all.row_of(i), all.row_of(i + 1), cosine, sine};
    };
    while (progress.end > 1 && has_room() && !is_last)
      progress.end = notes.tridiagonal.step(progress.end, note);
    if (progress.end > 1 && is_last) progress = {NAN, 1, 0};
    if (progress.end == 1 && has_room()) {
      const auto value = [&](Index row) -> T& { return all.task.values(matrix, row, 0); };
      for (Index i = 0; i < n; ++i)
        value(all.row_of(i)) = static_cast<T>(notes.tridiagonal.diagonal[i] * progress.unit);
      for (int i = 0; i < n; ++i) {
        int largest = i;
        for (int j = i; j < n; ++j) largest = value(j) > value(largest) ? j : largest;
        if (largest != i) notes.rotations[count++] = {i, largest, 0, 1};
        swap_values(value(i), value(largest));
      }
      progress.end = 0;
    }
    progress.rotations = count;
  }
};

template <class T>
struct ApplyRotations {
  static constexpr const char* label = "kmuon::algebra::apply_rotations";

  Eigenproblems<T> all;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team, Index index) const {
    const Index matrix = all.first + index / all.strips();
    const auto notes = all.notes(matrix);
    with_rows(team, all.strip_from(index % all.strips() * all.width), matrix, [&](const auto& m) {
      for (Index i = 0; i < notes.progress->rotations; ++i) {
        team.for_each(m.cols, [m, r = notes.rotations[i]](Index j) {
          const T x = m(r.first, j), y = m(r.second, j);
          m(r.first, j) = r.cosine * x + r.sine * y;
          m(r.second, j) = r.cosine * y - r.sine * x;
        });
      }
    });
  }
};

KMUON_ANY_EXECUTOR_TEMPLATE(class Executor, class T)
void tridiagonalize(const Executor& executor, const Eigenproblems<T>& all) {
  for (Index k = 0; k < all.side(); ++k) {
    executor.for_each(all.count, ReflectRow<T>{all, k});
    if (k + 1 < all.side()) executor.for_each(all.count * all.strips(), ReflectRest<T>{all, k});
  }
}

KMUON_ANY_EXECUTOR_TEMPLATE(class Executor, class T)
void rotate_to_eigenvectors(const Executor& executor, const Eigenproblems<T>& all) {
  // About n² rotations are usual, and the shift is proven to converge. Idle rounds cost little.
  const Index n = all.side(), rounds = ceil_div(6 * n * n + 30, all.capacity(n) - n + 1);
  for (Index round = 0; round <= rounds; ++round) {
    executor.for_each(all.count, FindRotations<T>{all, round == 0, round == rounds});
    executor.for_each(all.count * all.strips(), ApplyRotations<T>{all});
  }
}

template <class T>
struct DiagonalizeInTeams {
  static constexpr const char* label = "kmuon::algebra::diagonalize";

  Diagonalization<T> task;
  std::byte* scratch;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team, Index matrix) const {
    const Eigenproblems<T> one{task, scratch, matrix, 1, task.vectors.rows};
    const TeamExecutor<Team> executor{team};
    tridiagonalize(executor, one);
    Householder<T>{{one.reflections()}, Householder<T>::expand}(team, matrix);
    rotate_to_eigenvectors(executor, one);
  }
};

template <class Engine, class T>
void diagonalize(const Engine& engine, const Diagonalization<T>& task) {
  const Index batch = task.vectors.batch, n = task.vectors.rows;
  if (n == 0 || batch == 0) return;
  if constexpr (decltype(Engine::executor)::processor == Processor::gpu && sizeof(T) == 4) {
    if (n % 2 == 0 && n <= largest_jacobi_side) return engine.for_each(batch, Jacobi{task});
  }
  const Arena::Scope scope(*engine.arena);
  std::byte* const scratch = engine.arena->take(batch * Eigenproblems<T>::bytes(n));
  if (n <= most_rows_for_one_team)
    return engine.for_each(batch, DiagonalizeInTeams<T>{task, scratch});
  const Eigenproblems<T> all{task, scratch, 0, batch, gpu_team_size};
  tridiagonalize(engine, all);
  BlockReflections(engine, all.reflections()).expand();
  rotate_to_eigenvectors(engine, all);
}

}  // namespace kmuon::detail
