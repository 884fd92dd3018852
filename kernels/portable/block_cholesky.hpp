// Cholesky's factorization and its solves, by halves. Teams take the smallest blocks, and all else
// is matrix products. It works on U = Lᵀ, whose rows lie along the memory.
#pragma once

#include <kmuon/algebra/engine_concept.hpp>
#include <kmuon/kernels/arena.hpp>

namespace kmuon::detail {

/// Leaves the diagonal's NaNs from the first bad pivot on, and zeros below the diagonal.
template <class T>
struct FactorBlock {
  static constexpr const char* label = "kmuon::algebra::cholesky";

  Operand<T> block;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team, Index matrix) const {
    const Index n = block.rows, stride = block.row_stride;
    T* const a = &block(matrix, 0, 0);
    for (Index k = 0; k < n; ++k) {
      T* const row = a + k * stride;
      const T root = row[k] > 0 && std::isfinite(row[k]) ? std::sqrt(row[k]) : T(NAN);
      team.barrier();
      team.for_each(n, [=](Index j) { row[j] = j < k ? 0 : j == k ? root : row[j] / root; });
      team.barrier();
      for (Index i = k + 1; i < n; ++i)
        team.for_each(n - i, [=, to = a + i * stride + i, from = row + i, s = row[i]](Index j) {
          to[j] -= s * from[j];
        });
      team.barrier();
    }
  }
};

/// X ← U⁻ᵀ·X, or backwards U⁻¹·X. A thread keeps to its own columns, and so needs no barrier.
template <class T>
struct Substitute {
  static constexpr const char* label = "kmuon::algebra::substitute";
  static constexpr Index width = gpu_team_size;

  Operand<T> u, x;
  bool backwards;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team, Index task) const {
    const Index across = ceil_div(x.cols, width), matrix = task / across,
                first = task % across * width;
    const Index n = x.rows, cols = lesser(Index{width}, x.cols - first),
                own = u.batch == 1 ? 0 : matrix;
    for (Index step = 0; step < n; ++step) {
      const Index i = backwards ? n - 1 - step : step;
      T* const row = &x(matrix, i, first);
      for (Index k = backwards ? i + 1 : 0; k < (backwards ? n : i); ++k) {
        const T s = backwards ? u(own, i, k) : u(own, k, i);
        team.for_each(cols, [=, from = &x(matrix, k, first)](Index j) { row[j] -= s * from[j]; });
      }
      team.for_each(cols, [=, pivot = u(own, i, i)](Index j) { row[j] /= pivot; });
    }
  }
};

template <class Engine>
class BlockCholesky {
 public:
  using T = typename Engine::value_type;
  using General = MatrixFor<Engine>;

  explicit BlockCholesky(const Engine& engine) : engine_(engine) {}

  void run(const CholeskySolution<T>& task) const {
    const Arena::Scope scope(*engine_.arena);
    const General u = copy_of(task.of, task.of.batch);
    factor(u);
    require_positive(u);
    if (!task.solves) return engine_.assign(General(task.result), transposed(u));
    if (task.result.is_empty()) return;
    const General x = copy_of(task.right_side, task.result.batch);
    substitute(u, x, false);
    substitute(u, x, true);
    engine_.assign(General(task.result), x);
  }

 private:
  static constexpr Index largest_block = 32;

  static Index half_of(Index n) { return round_up(n / 2, largest_block / 2); }
  static General square_at(const General& a, Index first, Index count) {
    return a.row_range(first, count).col_range(first, count);
  }

  [[nodiscard]] General copy_of(const Operand<const T>& a, Index batch) const {
    const General copy = engine_.for_batch(batch).scratch(a.rows, a.cols);
    engine_.assign(copy, MatrixFor<Engine, Structure::general, const T>(a));
    return copy;
  }

  void factor(const General& a) const {
    const Index n = a.rows(), half = half_of(n);
    if (n <= largest_block)
      return engine_.for_each(n == 0 ? 0 : a.batch(), FactorBlock<T>{operand_in(a)});
    const General beside = a.row_range(0, half).col_range(half, n - half),
                  below = a.row_range(half, n - half).col_range(0, half);
    const auto rest = symmetric(square_at(a, half, n - half));
    factor(square_at(a, 0, half));
    substitute(square_at(a, 0, half), beside, false);
    engine_.assign(below, 0 * below);
    engine_.assign(rest, rest - gram(transposed(beside)));
    factor(general(rest));
  }

  void substitute(const General& u, const General& x, bool backwards) const {
    const Index n = u.rows(), half = half_of(n);
    if (n <= largest_block) {
      return engine_.for_each(x.batch() * ceil_div(x.cols(), Substitute<T>::width),
                              Substitute<T>{operand_in(u), operand_in(x), backwards});
    }
    const General beside = u.row_range(0, half).col_range(half, n - half);
    const General top = x.row_range(0, half), bottom = x.row_range(half, n - half);
    if (backwards) {
      substitute(square_at(u, half, n - half), bottom, true);
      engine_.assign(top, top - beside * bottom);
      substitute(square_at(u, 0, half), top, true);
    } else {
      substitute(square_at(u, 0, half), top, false);
      engine_.assign(bottom, bottom - transposed(beside) * top);
      substitute(square_at(u, half, n - half), bottom, false);
    }
  }

  /// The sum of all diagonals tells whether they are worth fetching.
  void require_positive(const General& u) const {
    Operand<T> entries = operand_in(u);
    entries.cols = 1;
    entries.row_stride += 1;
    const auto diagonals = axes::tensor<"bi">(General(entries));
    if (!std::isnan(engine_.value(axes::sum<"bi">(diagonals))) || engine_.rehearses()) return;
    std::vector<T> pivots(u.batch() * u.rows());
    auto* const dense =
        reinterpret_cast<T*>(engine_.arena->take(std::ssize(pivots) * Index{sizeof(T)}));
    engine_.assign(axes::tensor<"bi">(General({dense, u.batch(), u.rows(), 1, u.rows(), 1, 1})),
                   diagonals);
    engine_.fetch(dense, std::span(pivots));
    const Index first =
        std::ranges::find_if(pivots, [](T pivot) { return std::isnan(pivot); }) - pivots.begin();
    throw NotPositiveDefinite(first / u.rows(), first % u.rows());
  }

  const Engine& engine_;
};

}  // namespace kmuon::detail
