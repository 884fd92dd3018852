// Factorizations that a GPU's team does wholly in its scratch, in few rounds between barriers.
// They are in fp32 whatever the matrices' type, and read only the lower triangle.
#pragma once

#include <cfloat>

#include <kmuon/algebra/assignment.hpp>

namespace kmuon::detail {

inline constexpr int largest_small_side = 64;

using SmallSquare = float[largest_small_side][largest_small_side + 1];

/// Of G = W·Wᵀ, the triangle whose product with W has orthonormal rows. A row whose pivot is too
/// small becomes zeros. The pivots are those of W with rows of norm 1.
template <class T>
struct InvertCholesky {
  static constexpr const char* label = "kmuon::ns::invert_cholesky";

  struct Shared {
    SmallSquare rest, inverse;
    T scales[largest_small_side];
  };

  Operand<const T> of;
  Operand<T> result;
  float shift;  // the least that a pivot then is; the rows are orthogonal only to about this
  float least_pivot;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team, Index matrix, Shared& s) const {
    const auto n = static_cast<int>(of.rows);
    team.for_each(n, [&](Index i) {
      s.scales[i] = of(matrix, i, i) > FLT_MIN ? 1 / std::sqrt(of(matrix, i, i)) : 0;
    });
    team.barrier();
    team.template for_grid<largest_small_side>(n, n, [&](int i, int j) {
      const T cosine = of(matrix, greater(i, j), lesser(i, j)) * s.scales[i] * s.scales[j];
      s.rest[i][j] = i == j ? 1 : (1 - shift) * static_cast<float>(cosine);
      s.inverse[i][j] = i == j ? 1 : 0;
    });
    for (int k = 0; k < n; ++k) {
      team.barrier();
      const float inverse_pivot = s.rest[k][k] < least_pivot ? 0 : 1 / s.rest[k][k];
      team.template for_grid<largest_small_side>(n - k - 1, n, [&](int below, int j) {
        SmallSquare& rows = j > k ? s.rest : s.inverse;
        const int i = k + 1 + below;
        rows[i][j] -= s.rest[i][k] * inverse_pivot * rows[k][j];
      });
    }
    team.template for_grid<largest_small_side>(n, n, [&](int i, int j) {
      const float pivot = s.rest[i][i];
      result(matrix, i, j) =
          pivot < least_pivot ? 0 : s.inverse[i][j] * s.scales[j] / std::sqrt(pivot);
    });
  }
};

/// The eigenpairs of a symmetric matrix with an even side, the largest first. Each round rotates
/// all rows at once, in pairs that meet as in a round-robin tournament.
template <class T>
struct Jacobi {
  static constexpr const char* label = "kmuon::ns::jacobi";

  struct Rotation {
    int p, q;
    float cosine, sine;

    KOKKOS_FUNCTION void apply(float& x, float& y) const {
      const float old = x;
      x = cosine * old - sine * y;
      y = sine * old + cosine * y;
    }
  };
  struct Shared {
    SmallSquare a, rows;
    Rotation rotations[largest_small_side / 2];
    int places[largest_small_side];
  };

  Operand<const T> of;
  Operand<T> vectors;  // in its rows
  Operand<T> values;   // a column

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team, Index matrix, Shared& s) const {
    constexpr int most_sweeps = 12;
    const auto n = static_cast<int>(of.rows);
    team.template for_grid<largest_small_side>(n, n, [&](int i, int j) {
      s.a[i][j] = static_cast<float>(of(matrix, greater(i, j), lesser(i, j)));
      s.rows[i][j] = i == j ? 1 : 0;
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
      values(matrix, place, 0) = s.a[i][i];
    });
    team.barrier();
    team.template for_grid<largest_small_side>(
        n, n, [&](int i, int j) { vectors(matrix, s.places[i], j) = s.rows[i][j]; });
  }

 private:
  /// Which a NaN is not.
  KOKKOS_FUNCTION static bool is_coupled(const SmallSquare& a, Index p, Index q) {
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
      const float cosine = 1 / std::sqrt(1 + tangent * tangent);
      s.rotations[i] = {p, q, cosine, tangent * cosine};
    });
    team.barrier();
    team.template for_grid<largest_small_side / 2>(n / 2, n / 2, [&](int i, int j) {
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
