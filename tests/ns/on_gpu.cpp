#include "on_gpu.hpp"

#include "support/gpu_executor.hpp"
#include "support/views.hpp"

namespace kmuon::test {

std::vector<Orthogonalized> as_on_gpu(const std::vector<Dense>& inputs,
                                      const NewtonSchulz& options) {
  using detail::CopyUpdate, detail::launch_pass;
  const auto work = detail::polar_alone(options);
  detail::Slots<GpuExecutor> slots(std::ssize(inputs),
                                   {{launch_pass<CopyUpdate>, launch_pass<CopyUpdate>}});
  detail::LocalPlan plan(detail::Processor::gpu);
  std::vector<Kokkos::View<double**, Right>> views;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const detail::Tensor tensor =
        detail::writable<Exec>(views.emplace_back(view_of<double>(inputs[i])));
    const detail::Block block = detail::cut(tensor, {}).blocks.front();
    const detail::MatrixStack stack = detail::fold(tensor, {0, 1});
    slots.table[i] = CopyUpdate::slot(block, stack, stack);
    plan.add({block, 1, tensor.type, work}, {i, {}});
  }
  const Choice choice = plan.kinds.front().choice;
  const Exec exec;
  detail::Scheduler<GpuExecutor> scheduler(exec, std::move(plan));
  const detail::Buffer<Exec> workspace("test::workspace", scheduler.workspace_bytes());
  slots.table.upload(exec);
  scheduler.run(slots, workspace.data());

  std::vector<Orthogonalized> all;
  all.reserve(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i)
    all.push_back({dense(views[i]), detail::as_taken(slots.taken[i], choice, options)});
  return all;
}

}  // namespace kmuon::test
