// Divides each matrix by its Frobenius norm, from the sums of squares that the load has left.
#pragma once

#include <kmuon/ns/workspace.hpp>

namespace kmuon::detail {

struct AddSums {
  static constexpr const char* label = "kmuon::ns::norm";

  const SumOfSquares* sums;
  Index per_matrix;
  SquaresByUnit* norms;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team, Index matrix) const {
    const SquaresByUnit total = add_up(team, sums + matrix * per_matrix, per_matrix);
    team.once([&] { norms[matrix] = total; });
  }
};

struct Normalize {
  static constexpr const char* label = "kmuon::ns::normalize";

  Chunks chunks;
  Slab input;
  Slab x;
  const SquaresByUnit* norms;
  double eps;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team, Index index) const {
    // Two factors, because the norm of finite doubles need not be a double itself.
    const SumOfSquares total = norms[index / chunks.count()].total();
    const double coarse = 1 / total.unit;
    const double fine = total.sum == 0 ? 0 : 1 / greater(std::sqrt(total.sum), eps * coarse);
    // A float takes one factor if that is a normal number, which is twice as quick.
    const double whole = coarse * fine;
    const bool narrow = !is_wide(wider(input.type, x.type)) && whole > 0x1p-126 && whole < 0x1p127;
    for_rows(chunks, index, x.rows_adjoin(chunks.columns) && input.rows_adjoin(chunks.columns),
             [&](Position at, Index count) {
               if (narrow) {
                 const auto scale = [factor = float(whole)](const float& from, float& to) {
                   to = from * factor;
                 };
                 return map_elements<float>(team, count, scale, input.read(at), x.write(at));
               }
               const auto scale = [coarse, fine](const double& from, double& to) {
                 to = from * coarse * fine;
               };
               map_elements<double>(team, count, scale, input.read(at), x.write(at));
             });
  }
};

}  // namespace kmuon::detail
