// The ending that leaves X as it is. With P = I − Vᵀ·V, the steps run on P·R·P/β². With their
// product Q′ and the schedule's image f, the result is (P·Q′·P/β + Vᵀ·diag(f(σ)/σ)·V)·X.
#pragma once

#include <kmuon/functions/deflation/leading_pairs.hpp>

namespace kmuon::detail::deflation {

/// Only in int16, whose matrices the host can read.
template <AnyMatrix R>
bool has_few_ties(const R& r) {
  const auto side = static_cast<double>(r.rows());
  for (Index sample = 0; sample < sampled_rows; ++sample) {
    const Index i = sample * (r.rows() / sampled_rows);
    double squares = 0, ties = 0;
    for (Index j = 0; j < r.cols(); ++j) squares += j == i ? 0 : double{r(i, j)} * r(i, j);
    if (!(squares > 0 && std::isfinite(squares))) continue;
    const double scale = ticks_per_norm / std::sqrt(squares);
    std::array<std::uint32_t, 2048> seen{};
    for (Index j = 0; j < r.cols(); ++j) {
      const auto tick = j == i ? 0 : static_cast<std::size_t>(std::abs(r(i, j)) * scale);
      if (tick != 0) ties += seen[tick % seen.size()]++;
    }
    if (2 * ties > most_tied_pairs * side * side) return false;
  }
  return true;
}

template <AnyEngine Engine>
void count_columns(const Matrices<Engine>& m) {
  using Note = typename Matrices<Engine>::Note;
  const auto exact = m.exact();
  const Arena::Scope scope(*exact.arena);
  auto sample = operand_in(m.x.row_range(0, sampled_rows));
  sample.row_stride *= m.x.rows() / sampled_rows;
  const auto c = axes::tensor<"bj">(exact.scratch(m.x.cols(), 1));
  const auto x = axes::tensor<"bij">(MatrixFor<Engine>(sample));
  exact.assign(c, axes::sum<"i">(axes::map(axes::Square{}, x)));
  exact.assign(axes::tensor<"b">(m.note(&Note::columns)), axes::sum<"j">(c));
  exact.assign(axes::tensor<"b">(m.note(&Note::columns_squared)),
               axes::sum<"j">(axes::map(axes::Square{}, c)));
  for (const auto field : {&Note::columns, &Note::columns_squared})
    Placement(m.ranks).sum(m.note(field));
}

/// Notes what `may_project` needs.
template <AnyEngine Engine>
void survey(const Matrices<Engine>& m) {
  m.exact().assign(m.note(&Matrices<Engine>::Note::trace), trace(m.gram.r));
  if constexpr (std::is_same_v<typename Engine::value_type, float>) {
    if (m.x.rows() < side_for_any_columns) count_columns(m);
  }
}

/// Whether one matrix can bear the rounding of a single run, beside its first k pairs.
template <AnyEngine Engine, class Real>
bool may_project(const Matrices<Engine>& m, const Notes<Real>& notes, Index k) {
  double rest = notes.trace;
  for (Index i = 0; i < k; ++i) rest -= notes.values.at(i);
  const bool has_enough_columns =
      std::is_same_v<Real, double> || m.x.rows() >= side_for_any_columns ||
      double{notes.columns} * notes.columns / notes.columns_squared >= least_columns;
  return rest >= least_rest && has_enough_columns &&
         (m.engine.gemm.precision != Precision::int16 || has_few_ties(m.gram.r));
}

template <class Real>
void plan_projection(std::span<const Step> steps, const RitzValues<Real>& ritz, Index k,
                     Notes<Real>& notes) {
  for (Index i = 0; i < k; ++i) {
    notes.weights.at(i) = 1;
    notes.images.at(i) = static_cast<Real>(image(steps, ritz.sigma(i)));
    notes.gains.at(i) = static_cast<Real>(notes.images.at(i) / ritz.sigma(i));
  }
}

/// S ← scale·P·S·P + share·Vᵀ·diag(gains)·V, where W = V·S.
template <AnyEngine Engine, AnyMatrix S>
void replace_pairs(const Matrices<Engine>& m, const S& s, double scale, double share) {
  const auto exact = m.exact();
  const Arena::Scope scope(*exact.arena);
  const Index k = m.v.rows();
  const auto inner = exact.scratch(k, k), vuv = exact.scratch(3 * k, m.v.cols());
  const auto gains = diagonal(m.note(&Matrices<Engine>::Note::gains));
  exact.assign(inner, m.w * transposed(m.v));
  exact.assign(vuv.row_range(0, k), m.v);
  exact.assign(vuv.row_range(k, k),
               scale * m.w - scale / 2 * inner * m.v - share / 2 * (gains * m.v));
  exact.assign(vuv.row_range(2 * k, k), m.v);
  // Vᵀ·U + Uᵀ·V, as one product.
  exact.among(m.ranks).assign(
      s, scale * s - symmetric(transposed(vuv.row_range(0, 2 * k)) * vuv.row_range(k, 2 * k)));
}

/// R ← P·R·P/β²
template <AnyEngine Engine>
void project(const Matrices<Engine>& m, double bound) {
  const auto counted = diagonal(m.note(&Matrices<Engine>::Note::weights));
  m.exact().assign(m.v, counted * m.v);
  m.exact().assign(m.w, counted * m.w);
  replace_pairs(m, m.gram.r, 1 / (bound * bound), 0);
}

/// A run never looks at X, and only predicts the Gram matrix of its result: H·R·H, with the last
/// step's H and R, and the pairs' own part. Rounding errors that line up show as a defect D, which
/// is Y·Yᵀ less that prediction. For k rows of random signs P, ‖P·D·Pᵀ‖ / k estimates ‖D‖, at the
/// price of one thin product, P·Y.
template <AnyEngine Engine, AnyMatrix A>
void note_defect(const Matrices<Engine>& m, const Step& last, const A& p, const A& py) {
  const auto exact = m.exact();
  const auto square = symmetric(exact.scratch(probe_rows, probe_rows));
  const auto defect = exact.scratch(probe_rows, probe_rows);
  const auto ph = exact.scratch(probe_rows, p.cols()), phr = exact.scratch(probe_rows, p.cols());
  const auto along = exact.scratch(probe_rows, m.v.rows());
  exact.assign(square, gram(py));
  Placement(m.ranks).sum(square);

  exact.assign(ph, last.coefficients.a * p + p * m.gram.z);
  exact.assign(phr, ph * m.gram.r);
  exact.assign(defect, square - phr * transposed(ph));
  exact.assign(along, p * transposed(m.v));
  exact.assign(along, along * diagonal(m.note(&Matrices<Engine>::Note::images)));
  exact.assign(defect, defect - gram(along));

  // The Schatten 4-norm, in which one bad direction stands out from the noise in all others.
  exact.assign(square, gram(defect));
  m.note_norm(square);
}

template <class Real>
bool passes_probe(const Notes<Real>& notes, int steps) {
  return std::sqrt(notes.norm) / probe_rows <= largest_defect(steps);
}

/// From the run's Q′ to the result in Y, which it probes.
template <AnyEngine Engine>
void end_projection(const Matrices<Engine>& m, double bound, const Step& last) {
  const auto exact = m.exact();
  // Along the pairs Q′'s rounding would meet X's largest values, so it is projected out first.
  exact.among(m.ranks).assign(m.w, m.v * m.gram.q);
  replace_pairs(m, m.gram.q, 1 / bound, 1);

  const Arena::Scope scope(*exact.arena);
  const auto p = random_signs(exact, probe_rows, m.x.rows(), 1U << 31);
  const auto py = exact.scratch(probe_rows, m.x.cols());
  // By strips, which the probe reads while they are in a cache.
  const Index strip = 8 * m.x.rows() * m.engine.executor.workers();
  for (Index first = 0; first < m.x.cols(); first += strip) {
    const Index count = lesser(strip, m.x.cols() - first);
    m.engine.assign(m.y.col_range(first, count), m.gram.q * m.x.col_range(first, count));
    exact.assign(py.col_range(first, count), p * m.y.col_range(first, count));
  }
  note_defect(m, last, p, py);
}

}  // namespace kmuon::detail::deflation
