// Copies between a whole tensor and one rank's shard of it, on an execution space.
#pragma once

#include <kmuon/exec/elementwise.hpp>
#include <kmuon/exec/executor.hpp>
#include <kmuon/partition/partition.hpp>

namespace kmuon {
namespace detail {

template <class ExecSpace>
void copy_shard(const ExecSpace& exec, const Partition& partition, Place place, const Tensor& whole,
                const Tensor& local, bool cutting) {
  const Shard shard = partition.shard(place);
  const Spread spread = spread_of(partition, place.world);
  require(whole.shape == partition.shape(), "the whole tensor is ", whole.shape, "; expected ",
          partition.shape());
  require(local.shape == shard.shape, "the shard is ", local.shape, "; expected ", shard.shape,
          " for rank ", place.rank, " of ", place.world, " under ", name_of(partition.kind()));
  require_same_field("the shard", local.type, whole.type);
  require(!overlaps(whole, local), "the shard overlaps the whole tensor");
  if (shard.shape.size() == 0) return;

  const ExecutorFor<ExecSpace> executor(exec);
  const Lines there{elements(whole, row_major_order), shard.first, spread.line};
  const Lines own{elements(local, row_major_order), 0, shard.shape.size() / shard.lines};
  map_matrices(executor, 1, {shard.lines, shard.length}, Copy{}, cutting ? there : own,
               cutting ? own : there);
  const Lines padding{own.all, shard.length, own.stride};
  if (cutting && own.stride > shard.length)
    map_matrices(executor, 1, {shard.lines, own.stride - shard.length}, Zero{}, padding, padding);
}

}  // namespace detail

/// Queues a copy of one rank's elements into `shard`, and of zeros into its padding. The two views
/// may differ in layout and type, and must not overlap.
template <class ExecSpace, class Whole, class Local>
void cut_shard(const ExecSpace& exec, const Partition& partition, Place place, const Whole& whole,
               const Local& shard) {
  detail::copy_shard(exec, partition, place, detail::readable<ExecSpace>(whole),
                     detail::writable<ExecSpace>(shard), true);
}

/// Queues the copy back, which leaves the rest of `whole` alone.
template <class ExecSpace, class Local, class Whole>
void assemble_shard(const ExecSpace& exec, const Partition& partition, Place place,
                    const Local& shard, const Whole& whole) {
  detail::copy_shard(exec, partition, place, detail::writable<ExecSpace>(whole),
                     detail::readable<ExecSpace>(shard), false);
}

}  // namespace kmuon
