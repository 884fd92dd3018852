#include <kmuon/kernels/portable/reduce.hpp>

#include <algorithm>

namespace kmuon::detail {
namespace {

// Enough tasks for a CPU's threads, or enough threads for a GPU, while each has enough to do.
Index parts_for(Processor processor, Index outputs, Index terms, bool along) {
  if (outputs == 0) return 1;
  if (processor == Processor::gpu)
    return greater<Index>(1, lesser(terms / 16, (1 << 18) / outputs));
  const Index outputs_per_task = along ? 1 : lesser<Index>(outputs, 8192);
  const Index most = lesser(terms / 64, terms * outputs_per_task / 32768);
  return greater<Index>(1, lesser(most, 64 * outputs_per_task / outputs));
}

}  // namespace

ReductionPlan::ReductionPlan(const Operands& operands, AxisSet kept_axes, AxisSet reduced_axes,
                             Processor processor)
    : kept(axes_by_stride(operands.inputs(), kept_axes)),
      reduced(axes_by_stride(operands.inputs(), reduced_axes)) {
  const AxisExtents extents(operands.inputs());
  const auto size = [](const Labeled& input) { return input.indexes == 0 ? input.size() : 0; };
  along = std::ranges::max_element(operands.inputs(), {}, size)->runs_along(reduced_axes);
  outputs = static_cast<Index>(extents.size(kept_axes));
  parts = parts_for(processor, outputs, static_cast<Index>(extents.size(reduced_axes)), along);
}

}  // namespace kmuon::detail
