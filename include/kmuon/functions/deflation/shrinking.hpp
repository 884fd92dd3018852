// The ending that changes X. Each singular value above β gives way to one below it that has the
// same image, R is formed again, and the steps run on that.
#pragma once

#include <kmuon/functions/deflation/matrices.hpp>

namespace kmuon::detail::deflation {

/// Returns false if one of the first k singular values has no small one with its image.
template <class Real>
bool plan_shrinking(std::span<const Step> steps, const RitzValues<Real>& ritz, Index k,
                    double bound, Notes<Real>& notes) {
  std::array<double, largest_block> small{};
  for (Index i = 0; i < k; ++i) small.at(i) = ritz.sigma(i);
  if (!replace_by_preimages(steps, bound, small)) return false;
  for (Index i = 0; i < k; ++i) {
    notes.weights.at(i) = static_cast<Real>((1 - small.at(i) / ritz.sigma(i)) / bound);
    notes.images.at(i) = static_cast<Real>(std::pow(small.at(i) / bound, 2));
  }
  return true;
}

/// Where the changed X lies. In 16 bits that is X itself, since a product must cancel its large
/// values before anything is rounded. Otherwise X stays, in case a check fails.
template <AnyEngine Engine>
const MatrixFor<Engine>& shrunken(const Matrices<Engine>& m) {
  return Matrices<Engine>::is_narrow ? m.x : m.y;
}

/// X/β − Vᵀ·diag(weights)·V·X, and its R. With `has_lost`, Y has what rounding X has lost.
template <AnyEngine Engine>
void shrink(const Matrices<Engine>& m, double bound, bool has_lost) {
  using Note = typename Matrices<Engine>::Note;
  const auto exact = m.exact();
  const Arena::Scope scope(*exact.arena);
  const auto v = m.narrowed(m.v), top = m.engine.scratch(m.v.rows(), m.x.cols());
  m.mixed().assign(top, v * m.x);
  exact.assign(m.w, diagonal(m.note(&Note::weights)) * m.v);
  m.mixed().assign(shrunken(m), m.x / bound - transposed(m.narrowed(m.w)) * top);
  if (has_lost) m.engine.assign(m.x, m.x + unit_of_lost / bound * m.y);
  form_gram(m.engine, m.gram.r, shrunken(m), m.ranks);
  if constexpr (Matrices<Engine>::is_narrow) {  // for `came_out_as_planned`
    m.multiply(m.w, v * m.gram.r, m.ranks);
    exact.assign(m.note(&Note::values), row_norms(m.w));
    exact.assign(m.note(&Note::residuals), row_norms(m.w - diagonal(m.note(&Note::images)) * m.v));
  }
}

/// Whether each shrunken pair is near its plan. In 16 bits, the rounding errors of R or of the
/// shrinking can line up and move one. `rounding` is the format's over fp16's.
template <class Real>
bool came_out_as_planned(const Notes<Real>& notes, Index k, double rounding) {
  double turns = 0;  // in the 4-norm, where one bad pair stands out from the noise in all others
  for (Index i = 0; i < k; ++i) {
    const double planned = notes.images.at(i);
    if (!(std::abs(notes.values.at(i) - planned) <= rounding * largest_move * planned))
      return false;
    turns += std::pow(notes.residuals.at(i) / planned, 4);
  }
  return std::pow(turns, 0.25) <= rounding * largest_turn;
}

}  // namespace kmuon::detail::deflation
