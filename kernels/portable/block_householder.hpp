// Householder's orthonormalization of many rows. One team reflects a panel of them, and matrix
// products apply all of the panel's reflections to the rows below it.
// R. Schreiber and C. Van Loan, "A storage-efficient WY representation for products of Householder
// transformations" (1989).
#pragma once

#include <kmuon/kernels/arena.hpp>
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

template <class Engine>
class BlockReflections {
 public:
  using T = typename Engine::value_type;
  using General = MatrixFor<Engine>;

  BlockReflections(const Engine& engine, const Operand<T>& rows)
      : engine_(engine), rows_(rows), panel_rows_(rows.rows <= 512 ? 32 : 64) {}

  /// Only the first `given` rows count. Whole panels beyond them need no reflections of their own,
  /// so completing a few rows to a basis costs little.
  void orthonormalize(Index given) const {
    const Index all = rows_.rows();
    const Index reflected = lesser(all, round_up(greater<Index>(given, 1), panel_rows_));
    const General rest = rows_.row_range(given, all - given);
    engine_.assign(rest, 0 * rest);
    engine_.assign(from_diagonal(reflected, 0, all - reflected).col_range(0, all - reflected),
                   identity());
    for (Index first = 0; first < reflected; first += panel_rows_) {
      in_one_team(first, Householder<T>::factor);
      apply(first, reflected, false);
    }
    expand(reflected);
  }

  /// Multiplies out the reflections in the first rows. Any rows after them are the identity's.
  void expand(Index reflected) const {
    for (Index first = (reflected - 1) / panel_rows_ * panel_rows_; first >= 0;
         first -= panel_rows_) {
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
    return from_diagonal(first, 0, lesser(panel_rows_, rows_.rows() - first));
  }
  [[nodiscard]] General below(Index first, Index end) const {
    const Index skipped = panel(first).rows();
    return from_diagonal(first, skipped, end - first - skipped);
  }

  void in_one_team(Index first, int phases) const {
    engine_.for_each(rows_.batch(), Householder<T>{{operand_in(panel(first))}, phases});
  }

  void apply(Index first, Index end, bool last_first) const {
    const General u = panel(first), rest = below(first, end);
    if (rest.rows() == 0) return;
    const Arena::Scope scope(*engine_.arena);
    const General products = engine_.scratch(panel_rows_, panel_rows_);
    const General triangle = engine_.scratch(panel_rows_, panel_rows_);
    const General combined = engine_.scratch(panel_rows_, u.cols());
    const General shares = engine_.scratch(rest.rows(), panel_rows_);
    engine_.assign(products, u * transposed(u));
    engine_.for_each(u.batch(), CombineReflections<T>{operand_in(products), operand_in(triangle)});
    engine_.assign(combined, (last_first ? transposed(triangle) : triangle) * u);
    engine_.assign(shares, rest * transposed(u));
    engine_.assign(rest, rest - shares * combined);
  }

  const Engine& engine_;
  General rows_;
  Index panel_rows_;
};

template <class Engine, class T>
void orthonormalize(const Engine& engine, const Orthonormalization<T>& task) {
  if (task.rows.rows <= most_rows_for_one_team) return orthonormalize_in_teams(engine, task);
  Operand<T> given = task.rows;
  given.rows = task.of.rows;
  if (task.of.data != given.data) engine.evaluate(Assignment<T>{given, {{}, {{1, task.of}}, 1}});
  BlockReflections(engine, task.rows).orthonormalize(given.rows);
}

}  // namespace kmuon::detail
