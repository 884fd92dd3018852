// SOAP's two Gram matrices, and the bases of their eigenvectors.
#pragma once

#include <kmuon/optim/rule.hpp>

namespace kmuon::detail {

/// The rows or the columns of a batch's matrices. A basis has an eigenvector in each row.
template <class General>
struct BasisSide {
  bool is_right;
  bool is_rotated;  // else it has no Gram matrix and no basis
  General gram, basis;
  std::optional<General> eigenvalues;  // a column, which only KL-SOAP keeps

  /// With this side as its rows.
  [[nodiscard]] General of(const General& a) const { return is_right ? transposed(a) : a; }
};

template <class Engine, class General>
class Eigenbases {
 public:
  /// After Adam's two states, each rotated side has two. Any others are the sides' eigenvalues.
  Eigenbases(const Engine& own, const RuleMatrices<General>& m, bool left, bool right)
      : engine(own),
        sides{side_of(m, false, left, left + right), side_of(m, true, right, left + right)} {
    if (right && (!left || m.outputs > m.inputs)) std::swap(sides[0], sides[1]);
  }

  [[nodiscard]] std::span<const BasisSide<General>> rotated_sides() const {
    return std::span(sides).first(sides[0].is_rotated + sides[1].is_rotated);
  }

  void accumulate(const General& g, double beta) const {
    for (const auto& side : rotated_sides()) {
      const auto mean = symmetric(side.gram);
      engine.assign(mean, beta * mean + (1 - beta) * gram(side.of(g)));
    }
  }

  /// One for each matrix, which is 0 until it has had a gradient. This waits for a GPU.
  [[nodiscard]] std::vector<double> traces() const {
    if (!sides[0].is_rotated) return {};
    return engine.values(trace(symmetric(sides[0].gram)));
  }

  /// Those of one matrix of the batch.
  Eigenbases operator[](Index matrix) const {
    Eigenbases one = *this;
    for (auto& side : one.sides) {
      side.gram = side.gram[matrix];
      side.basis = side.basis[matrix];
      if (side.eigenvalues) side.eigenvalues = (*side.eigenvalues)[matrix];
    }
    one.engine = engine.for_batch(1);
    return one;
  }

  /// After the first gradient. That takes the short side's eigenvectors to the long side's, whose
  /// other eigenvalues are 0. Above a short side of 96, a GPU takes two launches for each row.
  void start(const General& g) const {
    const auto& [first, last] = sides;
    if (!first.is_rotated) return;
    if (first.of(g).cols() == 1)
      return engine.assign(first.basis, orthonormal_rows(transposed(first.of(g))));
    const Arena::Scope scope(*engine.arena);
    engine.assign(Eigenpairs(engine.scratch(first.basis.rows(), 1), first.basis),
                  eigenpairs(symmetric(first.gram)));
    if (!last.is_rotated) return;
    const General images = last.basis.row_range(0, first.basis.rows());
    engine.assign(images, first.basis * first.of(g));
    engine.assign(last.basis, orthonormal_rows(images));
  }

  /// One sweep of subspace iteration. It needs the vectors in the order of their eigenvalues, or
  /// one with little weight would take the place of another. What is kept of each goes with it.
  void refresh(const General& second_moment, const General& spare) const {
    using axes::sum, axes::tensor;
    for (const auto& side : rotated_sides()) {
      const Arena::Scope scope(*engine.arena);
      const Index n = side.basis.rows();
      const General images = engine.scratch(n, n), quotients = engine.scratch(n, 1);
      const auto sort = [&](const General& rows, const General& copy) {
        engine.assign(copy, rows);
        engine.assign(rows, sorted_rows(copy, quotients));
      };
      engine.assign(images, side.basis * symmetric(side.gram));
      engine.assign(tensor<"bi">(quotients),
                    sum<"j">(tensor<"bij">(side.basis) * tensor<"bij">(images)));
      engine.assign(side.basis, sorted_rows(images, quotients));
      engine.assign(side.basis, orthonormal_rows(side.basis));
      sort(side.of(second_moment), side.of(spare));
      if (side.eigenvalues) sort(*side.eigenvalues, engine.scratch(n, 1));
    }
  }

  // In both, the two handles trade places once for each side.
  void rotate(General& a, General& spare) const { apply(a, spare, false); }
  void rotate_back(General& a, General& spare) const { apply(a, spare, true); }

  Engine engine;
  std::array<BasisSide<General>, 2> sides;  // a rotated one first, and of two the short one

 private:
  static BasisSide<General> side_of(const RuleMatrices<General>& m, bool is_right, bool is_rotated,
                                    std::size_t rotated) {
    const std::size_t end = 2 + 2 * rotated, own = !is_rotated ? 0 : is_right ? end - 2 : 2;
    return {is_right, is_rotated, m.state[own], m.state[own + 1],
            m.state.size() > end ? std::optional(m.state[end + is_right]) : std::nullopt};
  }

  void apply(General& a, General& spare, bool back) const {
    for (const auto& side : rotated_sides()) {
      engine.assign(side.of(spare), (back ? transposed(side.basis) : side.basis) * side.of(a));
      std::swap(a, spare);
    }
  }
};

}  // namespace kmuon::detail
