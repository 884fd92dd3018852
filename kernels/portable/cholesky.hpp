// The inverse of Cholesky's factor. A team takes a matrix, wholly in its scratch.
#pragma once

#include <cfloat>

#include <kmuon/algebra/factorization.hpp>

namespace kmuon::detail {

template <class T>
struct InvertCholesky {
  static constexpr const char* label = "kmuon::algebra::invert_cholesky";
  static constexpr int side = CholeskyInversion<T>::largest_side;

  struct Shared {
    // Elimination leaves the inverse below the diagonal, and works on the rest of S above it.
    float a[side][side + 1];
    T scales[side];
  };

  CholeskyInversion<T> task;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team, Index matrix, Shared& s) const {
    const CholeskyInversion<T> all = task;
    const auto n = static_cast<int>(all.of.rows);
    team.for_each(n, [&](Index i) {
      s.scales[i] = all.of(matrix, i, i) > FLT_MIN ? 1 / std::sqrt(all.of(matrix, i, i)) : 0;
    });
    team.barrier();
    team.template for_grid<side>(n, n, [&](int i, int j) {
      const T cosine = all.of(matrix, i, j) * s.scales[i] * s.scales[j];
      s.a[i][j] = i == j ? 1 : j < i ? 0 : (1 - all.shift) * static_cast<float>(cosine);
    });
    for (int k = 0; k < n; ++k) {
      team.barrier();
      const float inverse_pivot = s.a[k][k] < all.least_pivot ? 0 : 1 / s.a[k][k];
      // Whole rows vectorize. What that leaves between column k and the diagonal is never read.
      team.template for_grid<side>(n - k - 1, n, [&](int below, int j) {
        s.a[k + 1 + below][j] -= s.a[k][k + 1 + below] * inverse_pivot * s.a[k][j];
      });
      team.barrier();
      team.for_each(n - k - 1, [&](Index below) {
        s.a[k + 1 + below][k] = -s.a[k][k + 1 + below] * inverse_pivot;
      });
    }
    team.template for_grid<side>(n, n, [&](int i, int j) {
      const float pivot = s.a[i][i], entry = i == j ? 1 : s.a[i][j];
      all.inverse(matrix, i, j) =
          j > i || pivot < all.least_pivot ? 0 : entry * s.scales[j] / std::sqrt(pivot);
    });
  }
};

}  // namespace kmuon::detail
