// What deflation works on: some neighbours of a batch, which share their launches.
#pragma once

#include <kmuon/functions/deflation/ritz_values.hpp>
#include <kmuon/functions/polar/runs.hpp>

namespace kmuon::detail::deflation {

template <AnyEngine Engine>
struct Matrices : PolarMatrices<Engine> {
  using T = typename Engine::value_type;
  using Exact = decltype(std::declval<Engine>().in_full_precision());
  using Full = MatrixFor<Exact>;
  using Note = Notes<Real<T>>;

  /// Whether X and R have 16 bits.
  static constexpr bool is_narrow = sizeof(T) == 2;

  Engine engine;  // the iteration's
  Collectives* ranks;
  Full v, w;    // the pairs' vectors in rows; V·R, which the endings then use as scratch
  Note* notes;  // in the engine's memory

  /// With only the first `pairs` vectors.
  [[nodiscard]] Matrices range(Index first, Index count, Index pairs) const {
    return {PolarMatrices<Engine>::range(first, count),
            engine.for_batch(count),
            ranks,
            v.batch_range(first, count).row_range(0, pairs),
            w.batch_range(first, count).row_range(0, pairs),
            notes + first};
  }

  /// For the thin matrices, in fp32 or fp64.
  [[nodiscard]] Exact exact() const { return engine.in_full_precision(); }
  /// For their products with R and X: in those matrices' type, but never in int16.
  [[nodiscard]] Engine mixed() const {
    if constexpr (is_narrow) {
      return engine;
    } else {
      return exact();
    }
  }

  /// A field of the notes, as a column with a number for each pair, or with just one.
  template <class Field>
  [[nodiscard]] Full note(Field Note::* field) const {
    constexpr Index stride = sizeof(Note) / sizeof(Real<T>);
    const Index rows = std::is_floating_point_v<Field> ? 1 : v.rows();
    auto* const first = reinterpret_cast<Real<T>*>(&(notes->*field));
    return Full({first, v.batch(), rows, 1, stride, 1, 1}).batch_range(0, v.batch());
  }

  /// In the type of X: the matrix itself, or a copy in scratch.
  [[nodiscard]] MatrixFor<Engine> narrowed(const Full& a) const {
    if constexpr (is_narrow) {
      const auto copy = engine.scratch(a.rows(), a.cols());
      exact().assign(copy, axes::map(Unchanged{}, a));
      return copy;
    } else {
      return a;
    }
  }

  /// to ← a product with R or X. The `sharers` split it.
  void multiply(const Full& to, const auto& product, Collectives* sharers) const {
    if constexpr (is_narrow) {
      const Arena::Scope scope(*engine.arena);
      const auto lifted = engine.scratch(to.rows(), to.cols());
      engine.among(sharers).assign(lifted, lift * product);
      exact().assign(to, axes::map(Unchanged{}, lifted) / lift);
    } else {
      exact().among(sharers).assign(to, product);
    }
  }

  /// Every rank must take the same way, though a vendor's products may round differently on each.
  void agree(const Full& a) const {
    if (ranks != nullptr) ranks->broadcast(operand_in(a).tensor());
  }

  /// The Frobenius norm, by rows, which threads can share.
  template <AnyMatrix A>
  void note_norm(const A& a) const {
    const auto norms = this->column.row_range(0, a.rows());
    engine.assign(norms, row_norms(a));
    exact().assign(note(&Note::norm), frobenius_norm(norms));
  }
};

}  // namespace kmuon::detail::deflation
