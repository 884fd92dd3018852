// The leading eigenpairs of one Gram matrix, by subspace iteration from a fixed start.
#pragma once

#include <bitset>
#include <cmath>

#include <kmuon/functions/deflation/deflation_memory.hpp>
#include <kmuon/functions/polar/runs.hpp>
#include <kmuon/kernels/portable/tabulate.hpp>

namespace kmuon::detail {

/// The same on every rank, and in every step.
struct RandomSign {
  std::uint32_t seed;

  KOKKOS_FUNCTION int operator()(Index i, Index j) const {
    auto bits = (static_cast<std::uint32_t>(i << 20 | j) + seed) * 0x9e3779b9U;
    bits = (bits ^ bits >> 15) * 0x85ebca6bU;
    return (bits ^ bits >> 13) * 0xc2b2ae35U >> 31 == 0 ? 1 : -1;
  }
};

/// A number for each vector, which travels between the host and an engine's memory.
template <class T>
struct Column {
  T at[largest_block];

  KOKKOS_FUNCTION T operator()(Index i, Index) const { return at[i]; }
};

/// On a CPU. The engine multiplies in fp32 or fp64.
template <AnyEngine Engine>
class LeadingPairs {
 public:
  using T = typename Engine::value_type;
  using General = MatrixFor<Engine>;
  using Symmetric = MatrixFor<Engine, Structure::symmetric>;

  LeadingPairs(const Engine& engine, const DeflationMemory<Engine>& m, Collectives* ranks)
      : engine_(engine),
        short_side_(engine.among(ranks)),
        ranks_(ranks),
        v_(m.v),
        w_(m.w),
        spare_(m.spare),
        square_(m.square),
        column_(m.column) {}

  void start(const Symmetric& r) {
    constexpr double weak = 1e-4;  // of the mean, as squares
    const double mean = engine_.value(trace(r)) / static_cast<double>(r.rows());
    for (Index j = 0; j < size(); ++j) is_weak_[j] = r(j, j) < weak * mean;
    fill(engine_, v_, RandomSign{0});
    short_side_.assign(w_, v_ * r);
  }

  /// Goes on to better Ritz pairs, the largest first. Returns the norms of their residuals.
  Column<T> sweep(const Symmetric& r, int times) {
    for (int i = 0; i < times; ++i) {
      engine_.assign(v_, orthonormal_rows(w_));
      agree(v_);
      short_side_.assign(w_, v_ * r);
    }
    rotate_to_ritz_vectors();
    engine_.assign(spare(), w_ - diagonal(column()) * v_);
    engine_.assign(column(), row_norms(spare()));
    return fetch_column();
  }

  /// Drops the pairs after these.
  void keep(Index count) {
    v_ = v_.row_range(0, count);
    w_ = w_.row_range(0, count);
    mend_weak_rows();
  }

  [[nodiscard]] Index size() const { return v_.rows(); }
  [[nodiscard]] const Column<T>& values() const { return values_; }
  [[nodiscard]] double value(Index i) const { return values_.at[i]; }
  [[nodiscard]] double sigma(Index i) const { return std::sqrt(greater(value(i), 0.0)); }
  [[nodiscard]] const General& vectors() const { return v_; }

  /// The diagonal matrix of factor(i), until the next call of anything here.
  template <class Factor>
  [[nodiscard]] auto diagonal_of(const Factor& factor) const {
    Column<T> factors{};
    for (Index i = 0; i < size(); ++i) factors.at[i] = static_cast<T>(factor(i));
    fill(engine_, column(), factors);
    return diagonal(column());
  }

  /// S ← scale · P·S·P + Vᵀ·diag(value(i))·V, where P = I − Vᵀ·V. With `is_r`, S is the matrix
  /// that was swept, and V·S is known.
  template <class Value>
  void replace_in(const Symmetric& s, bool is_r, double scale, const Value& value) const {
    const Index k = size();
    const General u = spare(1), m = square();
    if (!is_r) short_side_.assign(w_, v_ * s);
    engine_.assign(m, w_ * transposed(v_));
    engine_.assign(u, scale * w_ - scale / 2 * m * v_ - 0.5 * (diagonal_of(value) * v_));
    engine_.assign(spare(0), v_);
    engine_.assign(spare(2), v_);
    // Vᵀ·U + Uᵀ·V, as one product.
    short_side_.assign(s, scale * s - symmetric(transposed(spare_.row_range(0, 2 * k)) *
                                                spare_.row_range(k, 2 * k)));
  }

  /// One more sweep, on X itself, which has none of R's rounding. `top` is scratch for V·X.
  void refine(const General& x, const General& top) {
    const auto multiply = [&] {
      agree(v_);
      engine_.assign(top, v_ * x);
      engine_.assign(w_, top * transposed(x));
      Placement(ranks_).sum(w_);
    };
    multiply();
    engine_.assign(v_, orthonormal_rows(w_));
    multiply();
    rotate_to_ritz_vectors();
    mend_weak_rows();
  }

  /// The Frobenius norm, the same on every rank. It goes by rows, which threads can share.
  template <class Measuring, AnyMatrix A>
  [[nodiscard]] double agreed_norm(const Measuring& engine, const A& a) const {
    const General norms(Operand<T>{operand_in(spare_).data, 1, a.rows(), 1, 0, 1, 1});
    engine.assign(norms, row_norms(a));
    engine_.assign(column_.row_range(0, 1), frobenius_norm(norms));
    return fetch_column().at[0];
  }

  /// Scratch of V's shape, three of them.
  [[nodiscard]] General spare(Index i = 0) const { return spare_.row_range(i * size(), size()); }

 private:
  [[nodiscard]] General square() const { return square_.row_range(0, size()).col_range(0, size()); }
  [[nodiscard]] General column() const { return column_.row_range(0, size()); }
  [[nodiscard]] Column<T> fetch_column() const {
    agree(column_.row_range(0, greater<Index>(size(), 1)));
    Column<T> numbers{};
    engine_.fetch(operand_in(column_).data, std::span<T>(numbers.at));
    return numbers;
  }

  /// Every rank must take the same way, though a vendor's products may round differently on each.
  void agree(const General& matrix) const {
    if (ranks_ != nullptr) ranks_->broadcast(operand_in(matrix).tensor());
  }

  /// Reflections leave their rounding in the first entries of V, on which they pivot. That would
  /// swamp a weak row of X. W = V·R has the same entries times λ, and those scale with the row.
  void mend_weak_rows() const {
    for (Index j = 0; j < largest_block; ++j) {
      for (Index i = 0; is_weak_[j] && i < size() && value(i) > 0; ++i)
        v_(i, j) = w_(i, j) / values_.at[i];
    }
  }

  /// W = V·R before and after.
  void rotate_to_ritz_vectors() {
    const General rotation = square();
    engine_.assign(symmetric(rotation), symmetric(w_ * transposed(v_)));
    engine_.assign(Eigenpairs(column(), rotation), eigenpairs(symmetric(rotation)));
    agree(rotation);
    for (const General& rows : {v_, w_}) {
      engine_.assign(spare(), rotation * rows);
      engine_.assign(rows, spare());
    }
    values_ = fetch_column();
  }

  const Engine& engine_;
  Engine short_side_;
  Collectives* ranks_;
  General v_, w_, spare_, square_, column_;
  Column<T> values_{};
  std::bitset<largest_block> is_weak_;  // of the first rows of X
};

}  // namespace kmuon::detail
