// Ranks that share a matrix, and split its products.
#include <fstream>

#include "support/planned.hpp"
#include "support/sharded.hpp"
#include "support/variants.hpp"

namespace kmuon::test {
namespace {

TEST_SUITE_BEGIN("ranks");

// Under these, even a small matrix is worth sharing, and its products are worth splitting.
constexpr CostModel quick_network{1e6, 1e12, 0};

struct Sharded {
  Array whole, shard, result;

  Sharded(const Partition& partition, const Dense& values, ScalarType type, Place place)
      : whole(Array(partition.shape(), type).set(values.values)),
        shard(whole.shard(partition, place)),
        result(shard.ref.shape, type) {}
};

TEST_CASE("split products give what repeated ones do, with every engine and kind of iteration") {
  const Communicator comm = world();
  const auto compare = [&](const NewtonSchulz& options, double rounding,
                           ScalarType type = ScalarType::fp32) {
    INFO(name_of(options.engine), " ", name_of(options.precision), " on ", name_of(type));
    const Partition rows = Partition::rows({130, 101});
    const Dense values = detail::is_complex(type)
                             ? noise(130, 202, 0)
                             : Svd(noise(130, 101, 0)).with([](Index k) { return 1.0 / (k + 1); });
    const Sharded split(rows, values, type, comm.place());
    const Array repeated(split.shard.ref.shape, type);
    orthogonalize(Exec{}, comm, rows, split.shard.ref, split.result.ref, options, {},
                  {.strategy = Strategy::gram, .costs = quick_network});
    orthogonalize(Exec{}, comm, rows, split.shard.ref, repeated.ref, options, {},
                  {.strategy = Strategy::gram, .costs = CostModel{1e12, 1e12, 1}});
    const bool has_same_sums =
        has_cpu_engine() && options.engine == EngineKind::automatic && !detail::is_complex(type);
    CHECK(error(split.result, repeated) <= (has_same_sums ? 0 : rounding));
    orthogonalize(Exec{}, split.whole.ref, split.whole.ref, options);
    CHECK(error(split.result, split.whole.shard(rows, comm.place())) <= rounding);
  };
  compare({}, 1e-2);
  compare({.precision = Precision::fp64}, 1e-11, ScalarType::fp64);
  compare({.precision = Precision::fp32}, 1e-4, ScalarType::complex64);
  compare({.precision = Precision::fp32, .deflation = Deflation::on}, 1e-2);
  compare({.precision = Precision::fp32, .scaling = Scaling::aol}, 1e-3);
  compare({.precision = Precision::fp32, .rcond = 0.0301}, 1e-3);
  compare({.precision = Precision::fp32, .variant = own_jordan()}, 1e-3);
  compare({.precision = Precision::fp32, .engine = EngineKind::portable}, 1e-3);
  compare({.precision = Precision::fp16, .engine = EngineKind::portable}, 2e-2);
  if (detail::obstacle(EngineKind::kokkos_kernels, Precision::fp32, detail::processor_of<Exec>)
          .empty())
    compare({.precision = Precision::fp32, .engine = EngineKind::kokkos_kernels}, 1e-3);
}

TEST_CASE("whatever subsets the model picks, the weights are those of one process") {
  const Communicator comm = world();
  const Muon muon{.lr = 0.1, .normuon = true};
  ShardedModel alone({}, {.muon = muon});
  alone.run(2);
  for (const char* layout : {"replicated", "padded cols", "flat buffer"}) {
    for (const Strategy strategy : {Strategy::automatic, Strategy::gram}) {
      ShardedModel(comm, {layout, {.strategy = strategy, .costs = quick_network}, muon})
          .run(2)
          .check_against(alone, detail::runs_on_host<Exec> ? 1e-4 : 1e-2);
    }
  }
}

// An optimizer over matrices that are cut into rows, and the planner's view of it.
struct CountedStep {
  Traffic traffic;
  Communicator comm = counted(traffic);
  Planned planned;
  Optimizer<Exec> optimizer{Exec{}, comm};
  std::vector<Sharded> matrices;

  CountedStep(const std::vector<Shape>& shapes, const Distribution& distribution)
      : planned(comm.size(), distribution, detail::processor_of<Exec>) {
    const NewtonSchulz ns{.precision = Precision::fp32, .deflation = Deflation::off};
    planned.work = detail::polar_alone(ns);
    optimizer.distribution() = distribution;
    const auto group = optimizer.add_group(Muon{.lr = 1, .ns = ns});
    for (const Shape& shape : shapes) {
      const Partition rows = Partition::rows(shape);
      const Sharded& one = matrices.emplace_back(rows, noise(shape[0], shape[1], matrices.size()),
                                                 ScalarType::fp32, comm.place());
      optimizer.add(group, std::to_string(matrices.size()), one.result.ref, one.shard.ref, rows);
      planned.add(rows);
    }
    optimizer.step();
  }

  /// What the model says that this rank sends, once a step has shown it to be so.
  Index checked_bytes() {
    traffic = {};
    optimizer.step();
    const auto [messages, bytes] =
        sent_by(comm.rank(), planned.tensors, planned.plan(), planned.settings);
    CHECK(traffic.messages == messages);
    CHECK(traffic.sent_bytes == bytes);
    CHECK(traffic.sums + traffic.others == 1);
    return bytes;
  }
};

TEST_CASE("subsets work at once, and send exactly the model's messages and bytes") {
  const int w = world().size();
  const std::vector<Shape> few{{96, 200}, {112, 112}, {96, 150}};
  for (const Index count : {2, 3}) {
    CountedStep step({few.begin(), few.begin() + count}, {.costs = CostModel{1e8, 1e8, 1e-4}});
    if (w > count && w % count == 0) {
      const detail::DistributedPlan plan = step.planned.plan();
      CHECK(std::ranges::any_of(plan.rounds, [](const detail::Round& round) {
        return round.matrices.size() > 1 && round.matrices[1].is_shared() &&
               round.matrices[1].ranks.first > 0;
      }));
    }
    for (Index i = 0; i < count; ++i) {
      const Dense exact = -1 * exact_ns(noise(few[i][0], few[i][1], i));
      const double ratio = lr_ratio(AdjustLr::original, few[i][0], few[i][1]);
      CHECK(error(step.matrices[i].result, Array(few[i])
                                               .set((ratio * exact).values)
                                               .shard(Partition::rows(few[i]), step.comm.place())) <
            1e-3);
    }
    step.checked_bytes();
  }
  std::vector<Shape> many(7, {33, 70});
  many.insert(many.end(), {{70, 33}, {5, 3}, {64, 64}});
  for (const Strategy strategy : {Strategy::owner, Strategy::gram, Strategy::automatic}) {
    CountedStep(many, {strategy}).checked_bytes();
    CountedStep(many, {strategy, 20000, true, quick_network}).checked_bytes();
  }
}

TEST_SUITE_END();

// For tests/network/run, where each rank has a network interface of its own.
TEST_CASE("the wire carries the model's bytes, and TCP's few more" *
          doctest::test_suite("network") * doctest::skip()) {
  CountedStep step({{400, 600}, {512, 512}}, {.costs = quick_network});
  const auto transmitted = [&] {
    step.comm.barrier();
    step.comm.barrier();  // all that this rank has sent has arrived
    Index bytes = 0;
    std::ifstream("/sys/class/net/eth0/statistics/tx_bytes") >> bytes;
    return bytes;
  };
  const Index before = transmitted(), payload = step.checked_bytes();
  const Index sent = transmitted() - before;
  MESSAGE("rank ", step.comm.rank(), ": ", payload, " bytes in the model, ", sent, " on the wire");
  CHECK(payload > 100000);
  CHECK(sent >= payload);
  CHECK(sent <= 1.25 * static_cast<double>(payload));
}

}  // namespace
}  // namespace kmuon::test
