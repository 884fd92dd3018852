// Sums, maxima and minima over named axes, in fp64. Where there are few outputs, each is cut into
// parts, which a further pass reduces. The cut depends on the extents alone, and so do the bits.
#pragma once

#include <kmuon/kernels/portable/map.hpp>

namespace kmuon::detail {

/// A thread for each part of each output. Neighbouring threads read neighbouring elements.
template <Reducer Op, class Kernel>
struct ReduceInThreads {
  static constexpr const char* label = "kmuon::algebra::reduce";

  Kernel kernel;
  ReductionPass pass;
  Pointers<Kernel::tensors> start;
  ScalarType written;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team, Index task) const {
    using Total = Arithmetic<typename Kernel::value_type, double>;
    const Index outputs = pass.kept.size(), terms = pass.reduced.size(),
                first = task * gpu_team_size;
    team.for_each(lesser<Index>(gpu_team_size, outputs * pass.parts - first), [&](Index thread) {
      const Index i = first + thread;
      const Index part = pass.along ? i % pass.parts : i / outputs;
      const auto corner = start.at(pass.kept, pass.along ? i / pass.parts : i % outputs);
      Total total = neutral_element<Op, Total>();
      for (Index term = part; term < terms; term += pass.parts)
        total = combined<Op>(
            total, converted<Total>(kernel.value(corner.at(pass.reduced, term).to, Here{})));
      store_total(corner.to[0] + part * pass.part_stride, written, total);
    });
  }
};

/// The order of a reduction's loops, and how it is cut.
struct ReductionPlan {
  ReductionPlan(const Operands& operands, AxisSet kept_axes, AxisSet reduced_axes,
                Processor processor);

  AxisList kept, reduced;
  bool along;
  Index outputs;
  Index parts;
};

}  // namespace kmuon::detail
