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

  /// Replaces the rows by their reflections.
  void factor() const {
    for (Index first = 0; first < rows_.rows(); first += panels_.size) {
      in_one_team(first, Householder<T>::factor);
      apply(first, false);
    }
  }

  /// Multiplies the reflections out.
  void expand() const {
    for (Index first = (rows_.rows() - 1) / panels_.size * panels_.size; first >= 0;
         first -= panels_.size) {
      const General beside = below(first).col_range(0, panel(first).rows());
      engine_.assign(beside, 0 * beside);
      apply(first, true);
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
  [[nodiscard]] General below(Index first) const {
    const Index skipped = panel(first).rows();
    return from_diagonal(first, skipped, rows_.rows() - first - skipped);
  }

  void in_one_team(Index first, int phases) const {
    engine_.executor.for_each(rows_.batch(), Householder<T>{{operand_in(panel(first))}, phases});
  }

  void apply(Index first, bool last_first) const {
    const General u = panel(first), rest = below(first), triangle(panels_.triangle);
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
      if (task.of.data != task.rows.data)
        engine.evaluate(Assignment<T>{task.rows, {{}, {{1, task.of}}, 1}});
      const BlockReflections reflections(engine, task.rows);
      reflections.factor();
      return reflections.expand();
    }
  }
  engine.executor.for_each(task.rows.batch,
                           Householder<T>{task, Householder<T>::factor | Householder<T>::expand});
}

}  // namespace kmuon::detail
