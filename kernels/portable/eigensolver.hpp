// The eigenpairs of a symmetric matrix: reflections make it tridiagonal, and implicit QR steps with
// Wilkinson's shift make it diagonal.
#pragma once

#include <kmuon/kernels/portable/householder.hpp>

namespace kmuon::detail {

template <class T>
struct Diagonalize {
  static constexpr const char* label = "kmuon::algebra::diagonalize";

  struct Shared {
    double diagonal[max_eigenpairs], beside[max_eigenpairs];
    T cosines[max_eigenpairs], sines[max_eigenpairs];
    double unit;       // of the tridiagonal matrix, whose squares then stay in range
    Index first, end;  // the rows of the last QR step
  };

  Diagonalization<T> task;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team, Index matrix, Shared& s) const {
    with_reflections(team, task.of, task.vectors, matrix, [&](const auto& m) {
      tridiagonalize(m, s);
      team.once([&] { rescale(s, m.rows); });
      // Two steps for an eigenvalue are usual, and the shift is proven to converge.
      for (Index step = 0; step < 30 * m.rows; ++step) {
        team.barrier();
        team.once([&] { qr_step(s); });
        team.barrier();
        if (s.end <= 1) break;
        for (Index i = s.first; i + 1 < s.end; ++i) mix(m, i, i + 1, s.cosines[i], s.sines[i]);
      }
      sort(m, s);
      team.for_each(m.rows, [&](Index i) {
        task.values(matrix, i, 0) = static_cast<T>(s.diagonal[i] * s.unit);
      });
    });
  }

 private:
  /// Leaves the new basis in the rows.
  template <class Rows>
  KOKKOS_FUNCTION static void tridiagonalize(const Rows& m, Shared& s) {
    const Index n = m.rows;
    T* const p = s.cosines;
    for (Index k = 0; k < n; ++k) {
      const double diagonal = m.read(k, k), beside = k + 1 < n ? m.make(k, k + 1) : 0;
      m.team.once([&] {
        s.diagonal[k] = diagonal;
        s.beside[k] = beside;
      });
      // A ← A − uᵀ·p − pᵀ·u, with p = u·A − ½(u·A·uᵀ)·u.
      m.team.for_each(n, [=](Index j) { p[j] = 0; });
      m.team.barrier();
      for (Index i = k + 1; i < n; ++i)
        m.team.for_each(n, [=, u = m(k, i)](Index j) { p[j] += u * m(i, j); });
      const auto half = static_cast<T>(m.team.sum(n, [=](Index j) { return p[j] * m(k, j); }) / 2);
      m.team.for_each(n, [=](Index j) { p[j] -= half * m(k, j); });
      m.team.barrier();
      for (Index i = k + 1; i < n; ++i)
        m.team.for_each(n,
                        [=, u = m(k, i), q = p[i]](Index j) { m(i, j) -= u * p[j] + q * m(k, j); });
    }
    m.expand(1);
    m.team.for_each(n, [=](Index j) { m(0, j) = T(j == 0); });
  }

  KOKKOS_FUNCTION static void rescale(Shared& s, Index n) {
    s.end = n;
    s.unit = DBL_MIN;
    for (Index i = 0; i < n; ++i)
      s.unit = greater(s.unit, greater(std::abs(s.diagonal[i]), std::abs(s.beside[i])));
    for (Index i = 0; i < n; ++i) {
      s.diagonal[i] /= s.unit;
      s.beside[i] /= s.unit;
    }
  }

  /// Chases one bulge down the last block that is not diagonal yet, and notes its rotations.
  KOKKOS_FUNCTION static void qr_step(Shared& s) {
    double* const d = s.diagonal;
    double* const e = s.beside;
    const auto is_coupled = [&](Index i) {  // which a NaN is not
      constexpr double rounding = std::is_same_v<T, float> ? FLT_EPSILON : DBL_EPSILON;
      return std::abs(e[i]) > rounding / 4 * (std::abs(d[i]) + std::abs(d[i + 1]) + rounding);
    };
    while (s.end > 1 && !is_coupled(s.end - 2)) --s.end;
    if (s.end <= 1) return;
    const Index last = s.end - 1;
    for (s.first = last - 1; s.first > 0 && is_coupled(s.first - 1);) --s.first;

    const double gap = (d[last - 1] - d[last]) / 2, square = e[last - 1] * e[last - 1];
    const double shift =
        d[last] - square / (gap + (gap < 0 ? -1 : 1) * std::sqrt(gap * gap + square));
    double kept = d[s.first] - shift, bulge = e[s.first];
    for (Index i = s.first; i < last; ++i) {
      const double length = std::sqrt(kept * kept + bulge * bulge);
      const double cosine = length == 0 ? 1 : kept / length,
                   sine = length == 0 ? 0 : bulge / length;
      if (i > s.first) e[i - 1] = length;
      const double slope = sine * (d[i + 1] - d[i]) + 2 * cosine * e[i];
      d[i] += sine * slope;
      d[i + 1] -= sine * slope;
      kept = e[i] = cosine * slope - e[i];
      bulge = sine * e[i + 1];
      e[i + 1] *= cosine;
      s.cosines[i] = static_cast<T>(cosine);
      s.sines[i] = static_cast<T>(sine);
    }
  }

  template <class Rows>
  KOKKOS_FUNCTION static void mix(const Rows& m, Index a, Index b, T cosine, T sine) {
    m.team.for_each(m.cols, [=](Index j) {
      const T x = m(a, j);
      const T y = m(b, j);
      m(a, j) = cosine * x + sine * y;
      m(b, j) = cosine * y - sine * x;
    });
  }

  template <class Rows>
  KOKKOS_FUNCTION static void sort(const Rows& m, Shared& s) {
    for (Index i = 0; i < m.rows; ++i) {
      Index largest = i;
      for (Index j = i; j < m.rows; ++j)
        largest = s.diagonal[j] > s.diagonal[largest] ? j : largest;
      if (largest != i) mix(m, i, largest, 0, 1);
      m.team.barrier();
      m.team.once([&] { swap_values(s.diagonal[i], s.diagonal[largest]); });
      m.team.barrier();
    }
  }
};

}  // namespace kmuon::detail
