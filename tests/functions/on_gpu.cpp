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
  detail::Problem problem;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const detail::Tensor tensor =
        detail::writable<Exec>(views.emplace_back(view_of<double>(inputs[i])));
    const detail::Block block = detail::matricize(tensor, {}).blocks.front();
    const detail::MatrixStack stack = detail::fold(tensor, {0, 1});
    slots.table[i] = CopyUpdate::slot(block, stack, stack);
    problem = {block, 1, tensor.type, work};
    slots.outcomes[i] = detail::Outcome(problem);
    plan.add(problem, {i, {}});
  }
  const Exec exec;
  detail::Scheduler<GpuExecutor> scheduler(exec, std::move(plan), slots.kernels);
  const detail::Buffer<Exec> memory("test::workspace", scheduler.workspace_bytes());
  slots.table.upload(exec);
  detail::Workspace workspace{memory.data()};
  scheduler.run(slots, workspace);

  std::vector<Orthogonalized> all;
  all.reserve(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i)
    all.push_back({dense(views[i]),
                   detail::as_taken({&slots.outcomes[i], 1}, problem, detail::Processor::gpu)});
  return all;
}

std::pair<Dense, std::vector<RootReport>> roots_on_gpu(const std::vector<Dense>& inputs, int p,
                                                       const InverseRoot& options) {
  const Index count = std::ssize(inputs), side = inputs[0].rows;
  using Stack = Kokkos::View<double***, Right>;
  const Stack a("a", count, side, side), roots("roots", count, side, side);
  fill(a, tabulate(count * side, side,
                   [&](Index i, Index j) { return inputs[i / side](i % side, j); }));
  const Exec exec;
  auto arena = detail::Arena::in<Exec>();
  const auto engine = detail::make_engine<double>(
      GpuExecutor(exec),
      detail::choose_engine(options.engine, Precision::fp64, detail::Processor::gpu),
      Precision::fp64, arena);
  const auto reports = inverse_root(engine, general(a), general(roots), p, options);
  return {dense(roots), reports};
}

}  // namespace kmuon::test
