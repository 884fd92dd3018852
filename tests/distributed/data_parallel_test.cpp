#include "support/ranks.hpp"

namespace kmuon::test {
namespace {

TEST_SUITE_BEGIN("ranks");

// Rank r has weight r + 1, and draws its gradient with seed r.
Dense weighted_mean(Index size, int ranks) {
  Dense mean{1, size};
  for (int r = 0; r < ranks; ++r)
    mean = mean + 2.0 * (r + 1) / (ranks * (ranks + 1)) * noise(1, size, r);
  return mean;
}

TEST_CASE("gradients of any layout and type become their weighted mean, through any bucket") {
  const Communicator comm = world();
  for (const Index bucket : {1 << 20, 100}) {
    const std::array gradients{Array({7, 9}), Array({0}),
                               Array({5, 3}, ScalarType::fp64, Order::column_major),
                               Array({40}, ScalarType::bf16)};
    for (const Array& g : gradients) g.set(noise(1, g.ref.shape.size(), comm.rank()).values);
    DataParallel(Exec{}, comm, bucket)
        .average_gradients({gradients[0].ref, gradients[1].ref, gradients[2].ref, gradients[3].ref},
                           comm.rank() + 1);
    for (const Array& g : gradients) {
      const Array mean =
          Array(g.ref.shape).set(weighted_mean(g.ref.shape.size(), comm.size()).values);
      CHECK(error(g, mean) < (g.ref.type == ScalarType::bf16 ? 1e-2 : 1e-6));
    }
  }
}

TEST_CASE("a rank without samples adds nothing, and bad calls fail on every rank") {
  const Communicator comm = world();
  DataParallel parallel(Exec{}, comm);
  const Array gradient = Array({2}).set(std::vector(2, comm.rank() == 0 ? 5 : std::nan("")));
  parallel.average_gradients({gradient.ref}, comm.rank() == 0 ? 8 : 0);
  CHECK(gradient.values() == std::vector{5.0, 5.0});
  CHECK_REFUSED("add up to 0", parallel.average_gradients({gradient.ref}, 0));
  CHECK_REFUSED("weight is -1", parallel.average_gradients({gradient.ref}, comm.rank() - 1));
  CHECK_REFUSED("the shard is [9]", parallel.all_gather_weights(Array({9}).ref, gradient.ref));
  if (comm.size() > 1)
    CHECK_REFUSED("disagree on gradient 0: fp32 [1]",
                  parallel.average_gradients({Array({1 + comm.rank()}).ref}));
}

TEST_CASE("a padded shard gets zeros past the buffer's end, call after call") {
  const Communicator comm = world();
  DataParallel parallel(Exec{}, comm, 64);
  for (const Index size : {0, 1, 37, 37}) {
    const Partition flat = Partition::flat({size});
    const Array whole = Array({size}).set(noise(1, size, comm.rank()).values);
    const Shape shape = flat.shard(comm.place()).shape;
    const Array shard = Array(shape).set(std::vector(shape.size(), 7.0)), expected(shape);
    const Array mean = Array({size}).set(weighted_mean(size, comm.size()).values);
    cut_shard(Exec{}, flat, comm.place(), mean.ref, expected.ref);
    parallel.reduce_scatter_gradients(whole.ref, shard.ref, comm.rank() + 1);
    CHECK(norm(Dense{1, shape.size(), shard.values()} - Dense{1, shape.size(), expected.values()}) <
          1e-5);
    parallel.all_gather_weights(shard.ref, whole.ref);
    CHECK(norm(Dense{1, size, whole.values()} - Dense{1, size, mean.values()}) < 1e-5);
  }
}

TEST_CASE("a flat buffer is scattered, stepped in shards and gathered, all in place") {
  const Communicator comm = world();
  constexpr Index size = 1201;
  const auto entries_of = [](Optimizer<Exec>& optimizer) {
    const AnyGroup muon = optimizer.add_group(Muon{.lr = 0.1});
    return std::vector<FlatEntry>{
        {.name = "a", .offset = 2, .shape = {20, 35}, .group = muon},
        {.name = "b", .offset = 710, .shape = {30, 15}, .group = muon, .form = {.split = 2}},
        {.name = "c",
         .offset = 1160,
         .shape = {40},
         .group = optimizer.add_group(AdamW{.lr = 0.1})}};
  };
  const auto flat = [](const Dense& values) {
    return fill(Kokkos::View<float*>("flat", size), values);
  };
  const auto expected = flat(noise(1, size, 9));
  Optimizer alone;
  alone.add_flat(expected, flat(weighted_mean(size, comm.size())), entries_of(alone));
  alone.step();

  const auto weights = flat(noise(1, size, 9));
  const auto gradients = flat(noise(1, size, comm.rank()));
  const Shard shard = Partition::flat({size}).shard(comm.place());
  const auto own = [&](const auto& whole) {
    return Kokkos::subview(whole, std::pair(shard.first, shard.first + shard.length));
  };
  Optimizer optimizer(Exec{}, comm);
  std::vector<FlatEntry> entries = entries_of(optimizer);
  const auto add = [&](const std::vector<FlatEntry>& all) {
    optimizer.add_flat(own(weights), own(gradients), all, size);
  };
  FlatEntry bad = entries[2];
  bad.offset = 701;
  CHECK_REFUSED("overlap the weights of \"a\"", add({entries[0], bad}));
  bad = entries[0];
  bad.order = Order::column_major;
  CHECK_REFUSED("give its shape reversed", add({bad}));
  add(entries);

  DataParallel parallel(Exec{}, comm, 1000);
  parallel.reduce_scatter_gradients(gradients, own(gradients), comm.rank() + 1);
  optimizer.step();
  parallel.all_gather_weights(own(weights), weights);
  CHECK(error(dense(weights), dense(expected)) < 1e-5);
}

}  // namespace
}  // namespace kmuon::test
