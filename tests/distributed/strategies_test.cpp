#include "search/structured.hpp"
#include "support/events.hpp"
#include "support/gpu_executor.hpp"
#include "support/sharded.hpp"

namespace kmuon::test {
namespace {

TEST_SUITE_BEGIN("ranks");

constexpr std::array strategies{Strategy::owner, Strategy::gram, Strategy::automatic};

double within_rounding() { return detail::runs_on_host<Exec> ? 1e-4 : 1e-2; }

double tolerance_of(Strategy strategy) {
  return strategy == Strategy::owner ? exactly() : within_rounding();
}

TEST_CASE("every partition and strategy gives the weights of one process") {
  const Communicator comm = world();
  ShardedModel alone({}, {});
  alone.run(3);
  for (const std::string& layout : layouts) {
    for (const Strategy strategy : strategies) {
      for (const Index bucket : {Index{1} << 25, Index{1}}) {
        ShardedModel(comm, {layout, {strategy, bucket}})
            .run(3)
            .check_against(alone, tolerance_of(strategy));
      }
    }
  }
}

TEST_CASE("so do column-major shards, fp64 weights, and every precision") {
  const Communicator comm = world();
  const auto compare = [&](Setup setup, double rounding) {
    ShardedModel alone({}, setup);
    alone.run(2);
    for (const char* layout : {"rows", "padded cols"}) {
      setup.layout = layout;
      setup.distribution.strategy = Strategy::owner;
      ShardedModel(comm, setup).run(2).check_against(alone, exactly());
      setup.distribution.strategy = Strategy::gram;
      ShardedModel(comm, setup).run(2).check_against(alone, rounding);
    }
  };
  const auto in = [](Precision precision) {
    return Muon{.lr = 0.1, .ns = {.precision = precision, .engine = EngineKind::portable}};
  };
  compare({.order = Order::column_major}, within_rounding());
  compare({.muon = in(Precision::fp64), .type = ScalarType::fp64}, 1e-13);
  compare({.muon = in(Precision::fp16)}, 3e-3);
  compare({.muon = in(Precision::bf16)}, 2e-2);
}

TEST_CASE("a group on sub-communicators holds replicas across them") {
  const Communicator comm = world();
  ShardedModel alone({}, {});
  const double norm = alone.run(1).step().gradient_norm;
  const int size = comm.size() == 4 ? 2 : 1;
  for (const int color : {comm.rank() / size, comm.rank() % (comm.size() / size)}) {
    for (const Strategy strategy : strategies) {
      ShardedModel model(comm, {"cols", {strategy}}, comm.split(color, -comm.rank()));
      CHECK(model.run(1).step().gradient_norm == doctest::Approx(norm).epsilon(1e-12));
      model.check_against(alone, tolerance_of(strategy));
    }
  }
  if (comm.size() < 3) return;
  CHECK_REFUSED("disagree on the size of a group's communicator: 1 on rank 0",
                ShardedModel(comm, {}, comm.split(std::min(comm.rank(), 1))));
}

TEST_CASE("a step as a GPU takes it goes through the host") {
  const Communicator comm = world();
  const Dense gradient = Svd(noise(40, 90, 1)).with([](Index k) { return std::pow(k + 1, -1.5); });
  const Partition partition = Partition::rows({40, 90});
  for (const auto& way : {std::pair(Strategy::owner, Deflation::off),
                          {Strategy::owner, Deflation::on},
                          {Strategy::gram, Deflation::off},
                          {Strategy::gram, Deflation::on}}) {
    detail::Stepper<GpuExecutor> stepper(Exec{}, comm);
    stepper.controls.distribution.strategy = way.first;
    const AnyGroup group = stepper.add_group(Muon{.lr = 1, .ns = {.deflation = way.second}});
    const Array own = Array({40, 90}).set(gradient.values).shard(partition, comm.place());
    const std::array weights{Array(own.ref.shape), Array(own.ref.shape), Array(own.ref.shape)};
    for (const Array& weight : weights) {
      stepper.registry.add(group, std::to_string(&weight - weights.data()),
                           {detail::writable<Exec>(weight.ref), {}},
                           detail::Borrowed{detail::readable<Exec>(own.ref), {}}, {}, partition);
    }
    stepper.step();
    const Array expected = Array({40, 90}).set((-1 * exact_ns(gradient)).values);
    for (const Array& weight : weights)
      CHECK(error(weight, expected.shard(partition, comm.place())) < 1e-2);
  }
}

TEST_CASE("ones give the value of the whole matrix, whatever the shards and the padding") {
  const Communicator comm = world();
  for (const Strategy strategy : strategies) {
    for (const auto& [shape, value] : {std::pair(Shape{2, 2}, 0.348218), {Shape{2, 4}, 0.246227}}) {
      const Partition rows = Partition::rows(shape);
      const Array shard =
          Array(shape).set(filled(1, shape.size(), 1).values).shard(rows, comm.place());
      orthogonalize(Exec{}, comm, rows, shard.ref, shard.ref, {}, {}, {strategy});
      const Array whole(shape);
      gather_shards(Exec{}, comm, rows, shard.ref, whole.ref, comm.size() - 1);
      if (comm.rank() == comm.size() - 1)
        CHECK(error(whole, Array(shape).set(filled(1, shape.size(), value).values)) < 5e-3);
    }
    const Partition padded = Partition::rows({3, 2}, Padding::zeros);
    const auto all = [&](double value) {
      return Array({3, 2}).set(filled(3, 2, value).values).shard(padded, comm.place());
    };
    const Array weight = all(0), gradient = all(1);
    Optimizer optimizer(Exec{}, comm);
    optimizer.distribution().strategy = strategy;
    optimizer.add(optimizer.add_group(Muon{.lr = 1}), "p", weight.ref, gradient.ref, padded);
    optimizer.step();
    CHECK(error(weight, all(-0.348218)) < 5e-3);
  }
}

TEST_CASE("gram's norm neither overflows nor underflows") {
  const Communicator comm = world();
  const Partition cols = Partition::cols({1, 2});
  for (const double scale : {1e300, 1e-300}) {
    const auto shard_of = [&](double a, double b) {
      return Array({1, 2}, ScalarType::fp64).set({a, b}).shard(cols, comm.place());
    };
    const Array shard = shard_of(3 * scale, 4 * scale);
    orthogonalize(Exec{}, comm, cols, shard.ref, shard.ref, {.eps = 0}, {}, {Strategy::gram});
    CHECK(error(shard, shard_of(0.417862, 0.557149)) < 5e-3);
  }
}

// The second step's traffic and events, on `count` matrices.
std::pair<Traffic, Events> steady_step(int count, const Partition& partition,
                                       const Distribution& distribution,
                                       const NewtonSchulz& ns = {}) {
  Traffic traffic;
  Optimizer optimizer(Exec{}, counted(traffic));
  optimizer.distribution() = distribution;
  const auto group = optimizer.add_group(Muon{.ns = ns});
  const Shape shape = partition.shard(optimizer.communicator().place()).shape;
  const Array gradient = Array(shape).set(noise(1, shape.size(), 0).values);
  std::vector<Array> weights;
  for (int i = 0; i < count; ++i)
    optimizer.add(group, std::to_string(i), weights.emplace_back(shape).ref, gradient.ref,
                  partition);
  optimizer.step();
  traffic = {};
  const Events events = events_of([&] { optimizer.step(); });
  Kokkos::fence();
  return {traffic, events};
}

TEST_CASE("gram sums one triangle for each run of steps, and not for each step") {
  const Communicator comm = world();
  const Index w = comm.size();
  constexpr Index triangle = 4 * 64 * 65 / 2;
  constexpr Index norm = 24;
  // Latency keeps products from being split.
  const Distribution gram{.strategy = Strategy::gram, .costs = CostModel{1e12, 1e12, 1}};
  const auto sent_by_all = [&](const Traffic& own) {
    const std::vector<Index> bytes = comm.all_gather(own.sent_bytes);
    return std::reduce(bytes.begin(), bytes.end());
  };
  const auto summed = [&](Index count, Index runs) {
    return 2 * (w - 1) * count * (norm + runs * triangle);
  };
  for (const std::vector<int>& runs : {std::vector{5}, {3, 2}, {1, 1, 1, 1, 1}}) {
    // Ten short sides are dealt out: each sum is scattered, and the polynomials gathered.
    for (const int count : {1, 10}) {
      const NewtonSchulz ns{.precision = Precision::fp32, .runs = runs};
      const Traffic traffic = steady_step(count, Partition::cols({64, 600}), gram, ns).first;
      CHECK(sent_by_all(traffic) == summed(count, std::ssize(runs)));
      CHECK(traffic.sums + traffic.others == 1);
      CHECK(traffic.gathered_bytes <= 64 * w);
    }
  }
  // Cut along its short side, a matrix is exchanged once, and once back.
  const auto sent_as = [&](const Partition& partition) {
    return sent_by_all(steady_step(1, partition, gram).first);
  };
  CHECK(sent_as(Partition::rows({60, 600})) - sent_as(Partition::cols({60, 600})) ==
        2 * 4 * 60 * 600 / w * (w - 1));
}

TEST_CASE("ranks deflate a matrix as one process does") {
  const Communicator comm = world();
  const NewtonSchulz options{
      .precision = detail::runs_on_host<Exec> ? Precision::fast : Precision::fp32,
      .deflation = Deflation::on};
  const Svd svd(noise(70, 200, 0));
  const auto falling = [&](double power) {
    return svd.with([=](Index k) { return std::pow(k + 1, -power); });
  };
  // By way of R, by way of X, and not at all.
  for (const Dense& input : {falling(1), transpose(falling(3)), svd.with([](Index k) {
                               return k < 34 ? 1 + 0.1 / static_cast<double>(k + 1) : 0;
                             })}) {
    const Partition cols = Partition::cols({input.rows, input.cols});
    const Array whole = Array(cols.shape()).set(input.values);
    const Array shard = whole.shard(cols, comm.place()), result(shard.ref.shape);
    const Choice alone = orthogonalize(Exec{}, whole.ref, whole.ref, options);
    for (const Strategy strategy : {Strategy::owner, Strategy::gram}) {
      const Choice taken =
          orthogonalize(Exec{}, comm, cols, shard.ref, result.ref, options, {}, {strategy});
      CHECK(taken.saved_steps == alone.saved_steps);
      CHECK(error(result, whole.shard(cols, comm.place())) <=
            (strategy == Strategy::owner ? exactly() : 0.01));
    }
  }
}

TEST_CASE("owners get each shard once, in bounded buckets that overlap, and allocate nothing") {
  const int w = world().size();
  constexpr Index matrix = Index{4} * 60 * 80;
  for (const bool narrow : {false, true}) {
    const auto [traffic, events] =
        steady_step(6 * w, Partition::rows({60, 80}), {Strategy::owner, 2 * matrix, narrow});
    CHECK(traffic.sums + traffic.others == 1);
    CHECK(traffic.sent_bytes == 2 * 6 * matrix / w * (w - 1) / (narrow ? 2 : 1));
    CHECK(traffic.exchanges == (w > 1 ? 2 * 3 : 0));
    CHECK(traffic.largest_exchange <= 2 * matrix);
    CHECK(traffic.most_underway == (w > 1 ? 2 : 0));
    CHECK(events.allocations.empty());
  }
}

TEST_CASE("the bf16 wire costs its rounding, and leaves replicas alike") {
  const Communicator comm = world();
  ShardedModel alone({}, {});
  ShardedModel(comm, {"flat", {.bf16_wire = true}}).run(2).check_against(alone.run(2), 5e-3);
  ShardedModel replicas(comm, {"replicated", {.bf16_wire = true}});
  const auto sums = comm.all_gather(norm(Dense{1, 9000, replicas.run(2).weights[0].values()}));
  CHECK(std::ranges::count(sums, sums[0]) == comm.size());
}

TEST_CASE("the strategy may change between steps") {
  ShardedModel alone({}, {});
  ShardedModel model(world(), {});
  for (const Strategy strategy : strategies) {
    model.optimizer.distribution() = {strategy, 1000};
    model.run(2).check_against(alone.run(2), within_rounding());
  }
}

}  // namespace
}  // namespace kmuon::test
