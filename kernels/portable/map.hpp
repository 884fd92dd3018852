// Runs an element kernel over its operands: by blocks on a CPU, and by threads in a team or on a
// GPU.
#pragma once

#include <kmuon/exec/executor.hpp>
#include <kmuon/kernels/portable/block_map.hpp>

namespace kmuon::detail {

template <class Executor>
concept RunsBlocks = DrivenByHost<Executor> && Executor::processor == Processor::cpu;

template <class Executor, class Blocks>
void run_blocks(const Executor& executor, const Blocks& blocks) {
  if (blocks.tasks() == 1) return blocks.run(0);
  executor.deal("kmuon::algebra::blocks", blocks.tasks(),
                [&](int, Index task) { blocks.run(task); });
}

template <int Count>
struct Pointers {
  std::byte* to[Count];

  KOKKOS_FUNCTION explicit Pointers(const Operands& operands) {
    for (int t = 0; t < Count; ++t) to[t] = static_cast<std::byte*>(operands.at[t].data);
  }
  [[nodiscard]] KOKKOS_FUNCTION Pointers at(const Loops& loops, Index i) const {
    Pointers moved = *this;
    loops.advance(moved.to, Count, i);
    return moved;
  }
};

template <class Kernel>
struct MapInThreads {
  static constexpr const char* label = "kmuon::algebra::map";
  static constexpr Index per_task = 8 * gpu_team_size;

  Kernel kernel;
  Loops loops;
  Pointers<Kernel::tensors> start;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team, Index task) const {
    const Index first = task * per_task;
    team.for_each(lesser(Index{per_task}, loops.size() - first),
                  [&](Index i) { kernel.write(start.at(loops, first + i).to, Here{}); });
  }
};

KMUON_ANY_EXECUTOR_TEMPLATE(class Executor, class Kernel)
void map_tensors(const Executor& executor, const Kernel& kernel, const Operands& operands) {
  if constexpr (RunsBlocks<Executor>) {
    run_blocks(executor, BlockMap(DenseLoop::of(kernel), operands, executor.workers()));
  } else {
    const MapInThreads<Kernel> task{
        kernel, {operands.at[0].by_stride(), operands}, Pointers<Kernel::tensors>(operands)};
    executor.for_each(ceil_div(task.loops.size(), task.per_task), task);
  }
}

}  // namespace kmuon::detail
