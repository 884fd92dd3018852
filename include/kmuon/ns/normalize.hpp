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
  Slab lost{};  // if it has data, it gets what rounding X to fp16 loses

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team, Index index) const {
    // Two factors, because the norm of finite doubles need not be a double itself.
    const SumOfSquares total = norms[index / chunks.count()].total();
    const double coarse = 1 / total.unit;
    const double fine = total.sum == 0 ? 0 : 1 / greater(std::sqrt(total.sum), eps * coarse);
    // A float takes one factor if that is a normal number, which is twice as quick.
    const double whole = coarse * fine;
    const bool narrow = !is_wide(wider(input.type, x.type)) && whole > 0x1p-126 && whole < 0x1p127;
    const bool adjoin = x.rows_adjoin(chunks.columns) && input.rows_adjoin(chunks.columns);
    for_rows(chunks, index, adjoin, [&](Position at, Index count) {
      if (narrow) {
        write<float>(team, at, count,
                     [factor = float(whole)](float from) { return from * factor; });
      } else {
        write<double>(team, at, count, [=](double from) { return from * coarse * fine; });
      }
    });
  }

 private:
  template <class Real, class Team, class Scaled>
  KOKKOS_FUNCTION void write(const Team& team, Position at, Index count, Scaled scaled) const {
    if (lost.data == nullptr) {
      const auto scale = [scaled](const Real& from, Real& to) { to = scaled(from); };
      return map_elements<Real>(team, count, scale, input.read(at), x.write(at));
    }
    const auto split = [scaled](const Real& from, Real& to, Real& rest) {
      const Real exact = scaled(from);
      to = Float16(static_cast<float>(exact));
      rest = (exact - to) * Real(1 / unit_of_lost);
    };
    map_elements<Real>(team, count, split, input.read(at), x.write(at), lost.write(at));
  }
};

/// Of a batch's matrices from `first` on, once their norms are known.
template <class Executor>
void normalize(const Executor& executor, const Workspace& w, const PolarOptions& options,
               Index first, Index count) {
  executor.for_each(count * w.chunks.count(),
                    Normalize{w.chunks, w.input.from(first), w.x.from(first), w.norms + first,
                              options.eps, options.has_lost ? w.y.from(first) : Slab{}});
}

}  // namespace kmuon::detail
