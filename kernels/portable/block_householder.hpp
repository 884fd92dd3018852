// Householder's orthonormalization of many rows. One team reflects a panel of them, and matrix
// products apply all of the panel's reflections to the rows below it.
// R. Schreiber and C. Van Loan, "A storage-efficient WY representation for products of Householder
// transformations" (1989).
#pragma once

#include <kmuon/algebra/engine_concept.hpp>
#include <kmuon/exec/executor.hpp>
#include <kmuon/kernels/gemm.hpp>
#include <kmuon/kernels/portable/householder.hpp>

namespace kmuon::detail {

/// Up to here, one team is done sooner than the launches of the products would be.
inline constexpr Index most_rows_for_one_team = 96;

/// Of S = U·Uᵀ, the triangle C for which the product of U's reflections is I − Uᵀ·C·U. It is the
/// inverse of I plus the part of S above the diagonal.
template <class T>
struct CombineReflections {
  static constexpr const char* label = "kmuon::algebra::combine_reflections";

  Operand<T> gram, triangle;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team, Index matrix) const {
    with_rows(team, triangle, matrix, [&](const auto& c) {
      for (Index i = c.rows - 1; i >= 0; --i) {
        team.for_each(c.cols, [=](Index j) { c(i, j) = T(i == j); });
        for (Index k = i + 1; k < c.rows; ++k)
          team.for_each(c.cols, [=, s = gram(matrix, i, k)](Index j) { c(i, j) -= s * c(k, j); });
      }
    });
  }
};

/// How the rows are cut, and the thin matrices that applying one panel takes.
template <class T>
struct Panels {
  /// From a null start, only `bytes` counts.
  Panels(std::byte* start, Index batch, Index rows, Index cols) : size(rows <= 512 ? 32 : 64) {
    const auto take = [&](Index height, Index width) {
      const Index stride = round_up(width, cache_line / Index{sizeof(T)});
      T* const data = start == nullptr ? nullptr : reinterpret_cast<T*>(start + bytes);
      bytes += batch * height * stride * Index{sizeof(T)};
      return Operand<T>{data, batch, height, width, batch == 1 ? 0 : height * stride, stride, 1};
    };
    gram = take(size, size);
    triangle = take(size, size);
    combined = take(size, cols);
    shares = take(rows, size);
  }

  Index size;
  Index bytes = 0;
  Operand<T> gram, triangle, combined, shares;
};

template <class Engine>
class BlockReflections {
 public:
  using T = typename Engine::value_type;
  using General = MatrixFor<Engine>;

  /// The panels' matrices take the start of the engine's scratch.
  BlockReflections(const Engine& engine, const Operand<T>& rows)
      : rows_(rows),
        panels_(engine.scratch.data, rows.batch, rows.rows, rows.cols),
        engine_{engine.executor, engine.gemm, {engine.scratch.data + panels_.bytes}} {}

  /// Only the first `given` rows count. Whole panels beyond them need no reflections of their own,
  /// so completing a few rows to a basis costs little.
  void orthonormalize(Index given) const {
    const Index all = rows_.rows();
    const Index reflected = lesser(all, round_up(greater<Index>(given, 1), panels_.size));
    const General rest = rows_.row_range(given, all - given);
    engine_.assign(rest, 0 * rest);
    engine_.assign(from_diagonal(reflected, 0, all - reflected).col_range(0, all - reflected),
                   identity());
    for (Index first = 0; first < reflected; first += panels_.size) {
      in_one_team(first, Householder<T>::factor);
      apply(first, reflected, false);
    }
    expand(reflected);
  }

  /// Multiplies out the reflections in the first rows. Any rows after them are the identity's.
  void expand(Index reflected) const {
    for (Index first = (reflected - 1) / panels_.size * panels_.size; first >= 0;
         first -= panels_.size) {
      const General beside = below(first, reflected).col_range(0, panel(first).rows());
      engine_.assign(beside, 0 * beside);
      apply(first, rows_.rows(), true);
      in_one_team(first, Householder<T>::expand);
    }
  }

 private:
  [[nodiscard]] General from_diagonal(Index first, Index skipped, Index count) const {
    return rows_.row_range(first + skipped, count).col_range(first, rows_.cols() - first);
  }
  [[nodiscard]] General panel(Index first) const {
    return from_diagonal(first, 0, lesser(panels_.size, rows_.rows() - first));
  }
  [[nodiscard]] General below(Index first, Index end) const {
    const Index skipped = panel(first).rows();
    return from_diagonal(first, skipped, end - first - skipped);
  }

  void in_one_team(Index first, int phases) const {
    engine_.executor.for_each(rows_.batch(), Householder<T>{{operand_in(panel(first))}, phases});
  }

  void apply(Index first, Index end, bool last_first) const {
    const General u = panel(first), rest = below(first, end), triangle(panels_.triangle);
    if (rest.rows() == 0) return;
    const General combined = General(panels_.combined).col_range(0, u.cols());
    const General shares = General(panels_.shares).row_range(0, rest.rows());
    engine_.assign(General(panels_.gram), u * transposed(u));
    engine_.executor.for_each(u.batch(), CombineReflections<T>{panels_.gram, panels_.triangle});
    engine_.assign(combined, (last_first ? transposed(triangle) : triangle) * u);
    engine_.assign(shares, rest * transposed(u));
    engine_.assign(rest, rest - shares * combined);
  }

  General rows_;
  Panels<T> panels_;
  Engine engine_;
};

/// The scratch that an engine needs for `BlockReflections`.
template <class Gemm>
Index panel_bytes(const Gemm& gemm, Index batch, Index rows, Index cols, int workers) {
  if (rows <= most_rows_for_one_team) return 0;
  const Panels<typename Gemm::value_type> panels(nullptr, batch, rows, cols);
  return panels.bytes +
         greater(gemm.scratch_bytes({batch, rows, panels.size, cols, true}, workers),
                 gemm.scratch_bytes({batch, rows, cols, panels.size, true}, workers));
}

KMUON_ANY_EXECUTOR_TEMPLATE(class Engine, class T)
void orthonormalize(const Engine& engine, const Orthonormalization<T>& task) {
  if constexpr (DrivenByHost<decltype(Engine::executor)>) {
    if (task.rows.rows > most_rows_for_one_team) {
      Operand<T> given = task.rows;
      given.rows = task.of.rows;
      if (task.of.data != given.data)
        engine.evaluate(Assignment<T>{given, {{}, {{1, task.of}}, 1}});
      return BlockReflections(engine, task.rows).orthonormalize(given.rows);
    }
  }
  engine.executor.for_each(task.rows.batch,
                           Householder<T>{task, Householder<T>::factor | Householder<T>::expand});
}

}  // namespace kmuon::detail
