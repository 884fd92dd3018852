// The step that takes each rank's own gradients, against one that takes their mean.
#include "support/events.hpp"
#include "support/folder.hpp"
#include "support/planned.hpp"
#include "support/sharded.hpp"

namespace kmuon::test {
namespace {

TEST_SUITE_BEGIN("ranks");

/// Rank r has weight r + 1. One process gets the mean of so many ranks, by a plain fp64 loop.
StepReport step_locally(ShardedModel& model, int ranks) {
  Optimizer<Exec>& optimizer = model.optimizer;
  const int me = optimizer.communicator().rank();
  const bool is_alone = optimizer.communicator().size() < ranks;
  std::vector<Array> gradients;
  for (std::size_t i = 0; i < specimens.size(); ++i) {
    const Index every = specimens[i].gradient_every;
    optimizer.clear_gradient(model.parameters[i]);
    if (every == 0 || (optimizer.steps() + 1) % every != 0) continue;
    const auto of_rank = [&](int r) {
      const std::vector<double> values = model.drawn(i, 1 + r + ranks * optimizer.steps()).values();
      return Dense{1, std::ssize(values), values};
    };
    Dense gradient = (is_alone ? 0 : 1) * of_rank(me);
    for (int r = 0; is_alone && r < ranks; ++r)
      gradient = gradient + 2.0 * (r + 1) / (ranks * (ranks + 1)) * of_rank(r);
    gradients.emplace_back(specimens[i].shape, detail::arithmetic_type(model.setup.type),
                           model.setup.order);
    optimizer.set_gradient(model.parameters[i], gradients.back().set(gradient.values).ref);
  }
  const StepReport report = is_alone ? optimizer.step() : optimizer.step(LocalGradients{me + 1.0});
  Kokkos::fence();
  return report;
}

const Muon exact_muon{.lr = 0.1, .ns = {.precision = Precision::fp32}};

TEST_CASE("local gradients give the weights that their mean gives, in any layout and type") {
  const Communicator comm = world();
  const auto compare = [&](const Setup& setup, double rounding) {
    ShardedModel alone({}, setup), model(comm, setup);
    for (int step = 0; step < 3; ++step) {
      for (ShardedModel* one : {&alone, &model}) one->optimizer.clip(30);
      CHECK(step_locally(model, comm.size()).gradient_norm ==
            doctest::Approx(step_locally(alone, comm.size()).gradient_norm).epsilon(1e-6));
    }
    model.check_against(alone, rounding);
  };
  compare({.muon = exact_muon}, 1e-4);
  compare(
      {.distribution = {Strategy::gram, 30000}, .muon = exact_muon, .order = Order::column_major},
      1e-4);
  compare({.muon = {.lr = 0.1, .ns = {.precision = Precision::fp64}, .normuon = true},
           .type = ScalarType::fp64},
          1e-11);
  compare({.muon = exact_muon, .type = ScalarType::bf16}, 3e-3);
  compare({.muon = exact_muon, .type = ScalarType::complex64}, 1e-4);
}

TEST_CASE("ranks whose layouts differ choose the same owners") {
  const Communicator comm = world();
  const auto stepped = [](const Communicator& ranks) {
    Optimizer optimizer(Exec{}, ranks);
    optimizer.distribution().strategy = Strategy::owner;
    const auto group = optimizer.add_group(exact_muon);
    const Order order = ranks.rank() % 2 == 0 ? Order::row_major : Order::column_major;
    std::vector<Array> arrays;
    for (const Shape& shape : {Shape{16, 32}, Shape{32, 16}}) {
      const Array weight(shape, ScalarType::fp32, order), gradient(shape, ScalarType::fp32, order);
      gradient.set(noise(1, shape.size(), arrays.size()).values);
      optimizer.add(group, std::to_string(arrays.size()), weight.ref, gradient.ref);
      arrays.insert(arrays.end(), {weight, gradient});
    }
    optimizer.step(LocalGradients{});
    Kokkos::fence();
    return arrays;
  };
  const std::vector<Array> expected = stepped({}), found = stepped(comm);
  for (const int i : {0, 2}) CHECK(error(found[i], expected[i]) < 1e-4);
}

TEST_CASE("state moves to the owners, and through checkpoints between any two worlds") {
  const Communicator comm = world();
  const int w = comm.size();
  const Folder folder(comm);
  ShardedModel alone({}, {.muon = exact_muon}), model(comm, {.muon = exact_muon});
  for (ShardedModel* one : {&alone, &model}) {
    step_locally(one->run(1), w);
    one->weights[0].set(noise(60, 150, 77).values);  // the caller's change counts
    step_locally(*one, w);
    one->weights[3].set(noise(180, 50, 78).values);
  }
  const auto momentum = model.optimizer.state(model.parameters[0], StateBuffer::momentum);
  const std::vector<Index> sizes = comm.all_gather(momentum->shape.size());
  CHECK(std::reduce(sizes.begin(), sizes.end()) == 60 * 150);
  model.optimizer.save(folder.path);

  if (w > 1) {
    CHECK_REFUSED("disagree on the weights of the load",
                  model.optimizer.load(folder.path, {.weights = comm.rank() == 0}));
  }

  ShardedModel back({}, {.muon = exact_muon}), again(comm, {.muon = exact_muon});
  step_locally(again, w);
  step_locally(alone, w);
  for (ShardedModel* one : {&back, &again}) {
    one->optimizer.load(folder.path);
    one->check_against(model, 0);
    step_locally(*one, w);
    one->check_against(alone, 1e-4);
  }
  comm.barrier();
}

TEST_CASE("one rank's NaN skips the step everywhere, unless that rank has no weight") {
  const Communicator comm = world();
  const bool is_last = comm.rank() == comm.size() - 1;
  const Array weight({4, 6}), bias({3}), of_weight({4, 6}), of_bias({3});
  of_weight.set(filled(4, 6, 1).values);
  of_bias.set({1, is_last ? std::nan("") : 1, 1});
  Optimizer optimizer(Exec{}, comm);
  optimizer.add(optimizer.add_group(Soap{}), "weight", weight.ref, of_weight.ref);
  const Parameter second =
      optimizer.add(optimizer.add_group(AdamW{}), "bias", bias.ref, of_bias.ref);
  CHECK(optimizer.step(LocalGradients{}).reason ==
        "the gradient of \"bias\" has a NaN or an infinity");
  CHECK(weight.values() == std::vector(24, 0.0));

  CHECK_REFUSED("add up to 0", optimizer.step(LocalGradients{0}));
  CHECK_REFUSED("weight is -1", optimizer.step(LocalGradients{is_last ? -1.0 : 1}));
  CHECK_REFUSED("expected [3]", optimizer.set_gradient(second, Array({2}).ref));
  CHECK_REFUSED("overlaps its weights", optimizer.set_gradient(second, bias.ref));
  if (comm.size() == 1) return;
  CHECK(optimizer.step(LocalGradients{is_last ? 0.0 : 5}).gradient_norm ==
        doctest::Approx(std::sqrt(27)));
  CHECK(bias.values()[1] == doctest::Approx(-1e-3));
  if (is_last) optimizer.clear_gradient(second);
  CHECK_REFUSED("disagree on the gradient of parameter \"bias\"", optimizer.step(LocalGradients{}));

  Optimizer other(Exec{}, comm);
  CHECK_REFUSED("disagree on the kind of gradients that the step takes: averaged on rank 0",
                is_last ? other.step(LocalGradients{}) : other.step());
  const Parameter lent = other.add(other.add_group(Muon{}), "lent", weight.ref, of_weight.ref);
  const Array momentum({4, 6});
  other.borrow_state(lent, {{"momentum", momentum.ref}}, 0);
  CHECK_REFUSED("has borrowed state", other.step(LocalGradients{}));
  other.reset_state(lent);
  other.add(other.add_group(AdamW{}, comm.split(comm.rank())), "apart", bias.ref,
            of_bias.set({1, 1, 1}).ref);
  CHECK_REFUSED("has replicas under a sub-communicator", other.step(LocalGradients{}));
  other.step();
  CHECK(other.state(lent, "momentum")->shape == Shape{4, 6});  // the refusals moved nothing
}

TEST_CASE("local gradients take at most 0.7 of the bytes of averaged ones, and allocate nothing" *
          several_ranks()) {
  const auto bytes_of_step = [](bool local) {
    Traffic traffic;
    const Communicator comm = counted(traffic);
    Optimizer optimizer(Exec{}, comm);
    DataParallel parallel(Exec{}, comm);
    // GPT-2's matrices at a twelfth of their sides, on ranks that are slower by as much.
    optimizer.distribution().costs = {1.7e11 / 12, 2e9, 5e-6 / 144};
    const auto group = optimizer.add_group(Muon{});
    std::vector<Array> arrays;
    std::vector<DataParallel<Exec>::Gradient> gradients;
    for (const Shape& full : gpt2_shapes()) {
      const Shape shape{full[0] / 12, full[1] / 12};
      const Array weight(shape), gradient(shape);
      optimizer.add(group, std::to_string(arrays.size()), weight.ref, gradient.ref);
      arrays.insert(arrays.end(), {weight, gradient});
      gradients.emplace_back(gradient.ref);
    }
    const auto step = [&] {
      traffic = {};
      if (!local) parallel.average_gradients(gradients);
      local ? optimizer.step(LocalGradients{}) : optimizer.step();
    };
    step();
    CHECK(events_of(step).allocations.empty());
    // The least that an all-reduce sends.
    const Index w = comm.size();
    return static_cast<double>(std::ranges::max(comm.all_gather(
        traffic.sent_bytes + traffic.gathered_bytes + 2 * traffic.summed_bytes * (w - 1) / w)));
  };
  const double local = bytes_of_step(true), ratio = local / bytes_of_step(false);
  if (world().rank() == 0) MESSAGE("the busiest rank sends ", ratio, " of the bytes");
  CHECK(ratio <= 0.7);
}

TEST_SUITE_END();

}  // namespace
}  // namespace kmuon::test
