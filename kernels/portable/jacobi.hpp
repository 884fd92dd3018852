// Jacobi's rotations, with which a GPU's team diagonalizes a small matrix of floats in its scratch.
// QR steps would leave all but one of its threads idle.
#pragma once

#include <cfloat>

#include <kmuon/algebra/factorization.hpp>

namespace kmuon::detail {

inline constexpr int largest_jacobi_side = 64;

/// For an even side. Each round rotates all rows at once, in pairs that meet as in a round-robin
/// tournament.
struct Jacobi {
  static constexpr const char* label = "kmuon::algebra::jacobi";

  using Square = float[largest_jacobi_side][largest_jacobi_side + 1];
  struct Rotation {
    int p, q;
    float sine, half_tangent;  // that of half the angle

    // Rutishauser's form. A cosine that is rounded to 1 would lengthen the rows a little each time.
    KOKKOS_FUNCTION void apply(float& x, float& y) const {
      const float old = x;
      x -= sine * (y + half_tangent * old);
      y += sine * (old - half_tangent * y);
    }
  };
  struct Shared {
    Square a, rows;
    Rotation rotations[largest_jacobi_side / 2];
    int places[largest_jacobi_side];
  };

  Diagonalization<float> task;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team, Index matrix, Shared& s) const {
    constexpr int most_sweeps = 12;
    const auto n = static_cast<int>(task.of.rows);
    const double norm = std::sqrt(team.sum(Index{n} * n, [&](Index e) {
      const double entry = task.of(matrix, e / n, e % n);
      return entry * entry;
    }));
    // In this unit all is in range. No rotation would spread a NaN, so the unit does.
    const double unit = !std::isfinite(norm) ? NAN : norm > 0 ? norm : 1;
    team.template for_grid<largest_jacobi_side>(n, n, [&](int i, int j) {
      s.a[i][j] = static_cast<float>(task.of(matrix, i, j) / unit);
      s.rows[i][j] = std::isnan(unit) ? NAN : i == j ? 1.F : 0.F;
    });
    team.barrier();
    const auto coupled = [&](Index e) { return e / n > e % n && is_coupled(s.a, e / n, e % n); };
    for (int sweep = 0; sweep < most_sweeps && team.sum(Index{n} * n, coupled) > 0; ++sweep) {
      for (int round = 0; round < n - 1; ++round) rotate(team, s, n, round);
    }

    const auto key = [&](Index i) { return std::isnan(s.a[i][i]) ? FLT_MAX : s.a[i][i]; };
    team.for_each(n, [&](Index i) {
      int place = 0;
      for (Index j = 0; j < n; ++j) place += int{key(j) > key(i) || (key(j) == key(i) && j < i)};
      s.places[i] = place;
      task.values(matrix, place, 0) = static_cast<float>(s.a[i][i] * unit);
    });
    team.barrier();
    team.template for_grid<largest_jacobi_side>(
        n, n, [&](int i, int j) { task.vectors(matrix, s.places[i], j) = s.rows[i][j]; });
  }

 private:
  /// Which a NaN is not.
  KOKKOS_FUNCTION static bool is_coupled(const Square& a, Index p, Index q) {
    const float larger = greater(std::abs(a[p][p]), std::abs(a[q][q]));
    return std::abs(a[p][q]) > 4 * FLT_EPSILON * larger + FLT_MIN;
  }

  template <class Team>
  KOKKOS_FUNCTION static void rotate(const Team& team, Shared& s, int n, int round) {
    team.for_each(n / 2, [&](Index pair) {
      const int i = static_cast<int>(pair), last = n - 1;
      const int one = i == 0 ? last : (round + i) % last, other = (round + last - i) % last;
      const int p = greater(one, other), q = lesser(one, other);
      float tangent = 0;
      if (is_coupled(s.a, p, q)) {
        const float tau = (s.a[q][q] - s.a[p][p]) / (2 * s.a[p][q]);
        tangent = (tau < 0 ? -1.F : 1.F) / (std::abs(tau) + std::sqrt(1 + tau * tau));
      }
      const float secant = std::sqrt(1 + tangent * tangent);
      s.rotations[i] = {p, q, tangent / secant, tangent / (1 + secant)};
    });
    team.barrier();
    team.template for_grid<largest_jacobi_side / 2>(n / 2, n / 2, [&](int i, int j) {
      const Rotation down = s.rotations[i], across = s.rotations[j];
      float* const upper = s.a[down.p];
      float* const lower = s.a[down.q];
      down.apply(upper[across.p], lower[across.p]);
      down.apply(upper[across.q], lower[across.q]);
      across.apply(upper[across.p], upper[across.q]);
      across.apply(lower[across.p], lower[across.q]);
      down.apply(s.rows[down.p][j], s.rows[down.q][j]);
      down.apply(s.rows[down.p][n / 2 + j], s.rows[down.q][n / 2 + j]);
    });
    team.barrier();
  }
};

}  // namespace kmuon::detail
