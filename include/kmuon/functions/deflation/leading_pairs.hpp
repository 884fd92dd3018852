// The leading eigenpairs of each R, by subspace iteration from a fixed start.
#pragma once

#include <kmuon/functions/deflation/matrices.hpp>
#include <kmuon/kernels/portable/tabulate.hpp>

namespace kmuon::detail::deflation {

/// The same on every rank, and in every step.
struct RandomSign {
  std::uint32_t seed;

  KOKKOS_FUNCTION int operator()(Index i, Index j) const {
    auto bits = (static_cast<std::uint32_t>(i << 20 | j) + seed) * 0x9e3779b9U;
    bits = (bits ^ bits >> 15) * 0x85ebca6bU;
    return (bits ^ bits >> 13) * 0xc2b2ae35U >> 31 == 0 ? 1 : -1;
  }
};

/// One matrix in scratch, which serves a whole batch.
template <AnyEngine Engine>
MatrixFor<Engine> random_signs(const Engine& engine, Index rows, Index cols, std::uint32_t seed) {
  const auto signs = engine.for_batch(1).scratch(rows, cols);
  fill(engine, signs, RandomSign{seed});
  return signs;
}

template <AnyEngine Engine>
void start_sweeps(const Matrices<Engine>& m) {
  const Arena::Scope scope(*m.engine.arena);
  const auto signs = random_signs(m.engine, m.v.rows(), m.v.cols(), 0);
  m.multiply(m.w, signs * m.gram.r / std::sqrt(m.v.cols()), m.ranks);
}

/// One pass of Cholesky QR. Unlike reflections, it keeps a weak column as accurate as it was.
template <AnyEngine Engine, AnyMatrix A>
void cholesky_qr(const Engine& engine, const A& q, const A& a, float shift, float least_pivot) {
  const Arena::Scope scope(*engine.arena);
  const auto square = engine.scratch(a.rows(), a.rows());
  engine.assign(square, a * transposed(a));
  engine.assign(square, inverse_cholesky(symmetric(square), shift, least_pivot));
  engine.assign(q, square * a);
}

/// R's own rounding can hide a weak pair, which X·Xᵀ still has.
enum class Sweep : std::uint8_t { on_r, on_x };

/// From W = V·R to better Ritz pairs, the largest first. It notes their values and residuals.
template <AnyEngine Engine>
void sweep(const Matrices<Engine>& m, int times, Sweep on = Sweep::on_r) {
  using Note = typename Matrices<Engine>::Note;
  const auto exact = m.exact();
  const Arena::Scope scope(*exact.arena);
  const Index k = m.v.rows(), s = m.v.cols();
  const auto basis = exact.scratch(k, s), image = exact.scratch(k, s);
  const auto multiply = [&](const auto& product) {
    const Arena::Scope inner(*exact.arena);
    m.agree(basis);
    const auto rows = m.narrowed(basis);
    if (on == Sweep::on_r) return m.multiply(product, rows * m.gram.r, m.ranks);
    const auto top = m.engine.scratch(k, m.x.cols());
    m.mixed().assign(top, rows * m.x);
    m.multiply(product, top * transposed(m.x), nullptr);
    Placement(m.ranks).sum(product);
  };

  for (int i = 1; i < times; ++i) {
    cholesky_qr(exact, basis, m.w, cholesky_shift, cholesky_shift / 4);
    multiply(m.w);
  }
  cholesky_qr(exact, image, m.w, cholesky_shift, cholesky_shift / 4);
  cholesky_qr(exact, basis, image, 0, least_last_pivot);
  multiply(image);

  // Rayleigh–Ritz. In the lower triangle, each entry has the rounding of the weaker of its rows.
  const auto rotation = exact.scratch(k, k);
  const auto values = m.note(&Note::values);
  exact.assign(symmetric(rotation), symmetric(image * transposed(basis)));
  exact.assign(Eigenpairs(values, rotation), eigenpairs(symmetric(rotation)));
  m.agree(rotation);
  exact.assign(m.v, rotation * basis);
  exact.assign(m.w, rotation * image);
  exact.assign(m.note(&Note::residuals), row_norms(m.w - diagonal(values) * m.v));
}

}  // namespace kmuon::detail::deflation
