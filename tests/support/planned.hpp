// What the planner makes of some tensors, for a world of any size.
#pragma once

#include <kmuon/distributed/forecast.hpp>

namespace kmuon::test {

struct Planned {
  detail::PlanSettings settings;
  std::shared_ptr<const MatrixWork> work = detail::polar_alone({});
  std::shared_ptr<const detail::Mesh> mesh = detail::Mesh::of_world(settings.world);
  std::vector<detail::ShardedProblem> tensors{};

  explicit Planned(int world, const Distribution& distribution = {},
                   detail::Processor processor = detail::Processor::cpu)
      : settings{world, processor, distribution} {}

  void add(const Partition& partition, const MatrixForm& form = {},
           Order order = Order::row_major) {
    const detail::Tensor model =
        detail::contiguous(nullptr, ScalarType::fp32, partition.shape(), order);
    add_problems(tensors, {partition, *mesh}, partition.shape(), detail::matricize(model, form),
                 model.type, [&](const detail::Block&) { return work; });
  }
  [[nodiscard]] detail::DistributedPlan plan() const {
    return make_distributed_plan(tensors, settings);
  }
  [[nodiscard]] detail::Forecast outlook() const { return forecast(tensors, plan(), settings); }
};

inline std::vector<Shape> gpt2_shapes() {
  std::vector<Shape> shapes;
  for (int layer = 0; layer < 12; ++layer)
    shapes.insert(shapes.end(), {{2304, 768}, {768, 768}, {3072, 768}, {768, 3072}});
  return shapes;
}

}  // namespace kmuon::test
