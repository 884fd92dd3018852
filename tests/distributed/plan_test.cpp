// The planner and the routes, for worlds of any size, in one process.
#include <map>
#include <random>
#include <set>

#include <kmuon/distributed/route.hpp>

#include "support/planned.hpp"
#include "support/views.hpp"

namespace kmuon::test {
namespace {

using namespace detail;

TEST_SUITE_BEGIN("distributed");

Grid random_grid(const Shape& shape, int world, std::mt19937& random) {
  Grid grid;
  for (int parts = 2; world > 1; ++parts) {
    for (; world % parts == 0; world /= parts)
      grid.cuts.push_back({static_cast<int>(random() % shape.rank()), parts});
  }
  std::ranges::shuffle(grid.cuts, random);
  return grid;
}

void add_random_tensor(Planned& planned, std::mt19937& random) {
  const auto up_to = [&](Index most) { return 1 + static_cast<Index>(random() % most); };
  const int world = planned.settings.world;
  const Shape shape = random() % 2 == 0   ? Shape{2 * up_to(12), 2 * up_to(12)}
                      : random() % 2 == 0 ? Shape{2 * up_to(3), 2 * up_to(3), 2 * up_to(9)}
                                          : Shape{2 * up_to(2), 2, 2 * up_to(2), 2 * up_to(3)};
  const Index offset = up_to(300);
  const std::vector partitions{
      Partition::replicated(shape),
      Partition::rows(shape),
      Partition::cols(shape),
      Partition::flat(shape),
      Partition::flat_buffer(shape, offset, offset + shape.size() + up_to(300)),
      Partition::units(shape, world % 2 == 0 ? 2 : 1,
                       random() % 2 == 0 ? Along::first_axis : Along::last_axis),
      Partition::grid(shape, random_grid(shape, world, random))};
  MatrixForm form{random() % 2 == 0 ? Fold::flatten : Fold::stack, random() % 2 == 0, up_to(2)};
  if (random() % 2 == 0) {
    std::vector<int> axes(shape.rank());
    std::iota(axes.begin(), axes.end(), 0);
    std::ranges::shuffle(axes, random);
    const auto inputs = axes.begin() + up_to(shape.rank() - 1);
    form = {.split = 2,
            .output_axes = {axes.begin(), inputs},
            .input_axes = {inputs, inputs + up_to(axes.end() - inputs)}};
    form.split_repeats = random() % 2 == 0 ? 1 : shape[axes[0]] / 2;
  }
  planned.add(partitions[random() % partitions.size()], form,
              random() % 2 == 0 ? Order::row_major : Order::column_major);
}

// The row-major number of an element of a block.
Index number_of(const ShardedProblem& tensor, const Area& area, Index row, Index column) {
  const Tensor model = contiguous(nullptr, ScalarType::fp32, tensor.shape, Order::row_major);
  const MatrixStack stack = fold(model, tensor.folding);
  const Position at = tensor.block.within_stack({area.corner.matrix, row, column});
  return stack.matrices.offset(at.matrix) + stack.rows.offset(at.row) +
         stack.columns.offset(at.column);
}

int holder_of(const ShardedProblem& tensor, Index number) {
  const auto& [grid, spread, mesh] = tensor.sharding;
  if (spread.line > 0)
    return static_cast<int>((number % spread.line + spread.shift) / spread.block);
  std::array<Index, max_rank> index{}, size{};
  for (int axis = tensor.shape.rank(); axis-- > 0; number /= size[axis]) {
    size[axis] = tensor.shape[axis];
    index[axis] = number % size[axis];
  }
  Index holder = 0;
  for (const auto [axis, parts] : grid.cuts) {
    const Index block = (size[axis] + parts - 1) / parts, own = index[axis] / block;
    holder = holder * parts + own;
    size[axis] = std::min(block, size[axis] - own * block);
    index[axis] %= block;
  }
  return static_cast<int>(holder);
}

void check_patches(const ShardedProblem& tensor, const Area& area) {
  std::multimap<Index, int> expected;
  for (Index i = 0; i < area.size(); ++i) {
    const Index number = number_of(tensor, area, area.corner.row + i / area.columns,
                                   area.corner.column + i % area.columns);
    expected.emplace(number, holder_of(tensor, number));
  }
  std::multimap<Index, int> found;
  const auto [first, end] = tensor.shards_of(area);
  for (int shard = first; shard < end; ++shard) {
    for (const auto& [rows, columns] : tensor.patches(area, shard)) {
      for (Index i = 0; i < rows.count * columns.count; ++i)
        found.emplace(number_of(tensor, area, rows[i / columns.count], columns[i % columns.count]),
                      shard);
    }
  }
  CHECK(found == expected);
}

TEST_CASE(
    "in random plans every element has one worker and its holder, and every message its match") {
  std::mt19937 random(4);
  for (int trial = 0; trial < 150; ++trial) {
    const int world = 1 + static_cast<int>(random() % 12);
    Planned planned(world,
                    {.strategy = Strategy(trial % 3), .bucket_bytes = 1 + Index(random() % 4000)});
    if (trial % 2 == 0) planned.settings.distribution.costs = {1e6, 1e8, 1e-5};  // for subsets
    Index elements = 0;
    for (int i = 0; i < 4; ++i) {
      add_random_tensor(planned, random);
      elements += planned.tensors.back().shape.size();
    }
    INFO("trial ", trial);
    Index sent = 0;
    for (const Round& round : planned.plan().rounds) {
      std::map<std::tuple<int, int, int>, std::vector<Index>> sends, receives;
      for (int rank = 0; rank < world; ++rank) {
        Route route = make_route(planned.tensors, round, planned.settings, rank);
        Index parts = 0;
        for (const MatrixPlacement& matrix : round.matrices) {
          if (!matrix.ranks.contains(rank)) continue;
          if (const auto* shared = round.shared_by(rank)) CHECK(matrix.ranks == shared->ranks);
          check_patches(planned.tensors[matrix.problem], matrix.part(rank));
          elements -= matrix.part(rank).size();
          CHECK(route.entries.at(parts++).slot == matrix.problem);
        }
        CHECK(std::ssize(route.entries) == parts);
        route.back.push_back(route.there);
        for (int t = 0; t < std::ssize(route.back); ++t) {
          for (const Message& m : route.back[t].sends) sends[{t, rank, m.peer}].push_back(m.count);
          for (const Message& m : route.back[t].receives)
            receives[{t, m.peer, rank}].push_back(m.count);
          for (const Move& move : route.back[t].after) {
            const auto carries = [&](const Message& m) {
              return m.offset <= move.wire.offset && move.wire.offset < m.offset + m.count;
            };
            if (move.from == End::wire && std::ranges::any_of(route.back[t].receives, carries))
              sent += 4 * move.patch.size();
          }
        }
      }
      CHECK(sends == receives);
    }
    CHECK(elements == 0);
    CHECK(planned.outlook().shard_bytes == sent);
  }
}

TEST_CASE("auto gives many matrices to owners, evenly, and slices a single long one") {
  for (const int world : {2, 3, 4, 6}) {
    Planned many(world);
    for (const Shape& shape : gpt2_shapes()) many.add(Partition::rows(shape));
    CHECK(many.outlook().collectives == 1);
    CHECK(many.outlook().balance > 0.97);

    for (const Partition& partition :
         {Partition::cols({512, 16384}), Partition::rows({16384, 512})}) {
      Planned one(world);
      one.add(partition);
      CHECK(one.plan().rounds.at(0).matrices.at(0).ranks.size == world);
      CHECK(one.outlook().shard_bytes == 0);
    }
  }
}

TEST_CASE("a 7B model gains from ranks beyond its matrices") {
  const auto speedup = [](int world) {
    Planned planned(world);
    for (int layer = 0; layer < 32; ++layer) {
      for (const Shape& shape : std::vector<Shape>{{11008, 4096}, {11008, 4096}, {4096, 11008}})
        planned.add(Partition::rows(shape));
      for (int i = 0; i < 4; ++i) planned.add(Partition::rows({4096, 4096}));
    }
    const Forecast step = planned.outlook();
    return step.one_rank_seconds / step.seconds;
  };
  CHECK(speedup(512) > 350);
  CHECK(speedup(1024) > 700);
}

TEST_CASE("one giant among many small matrices gets only the ranks that it can use") {
  Planned planned(512, {.costs = CostModel{1.7e11, 2e9, 1e-3}});
  planned.add(Partition::rows({2048, 2048}));
  for (int i = 0; i < 300; ++i) planned.add(Partition::rows({256, 256}));
  const DistributedPlan plan = planned.plan();
  const std::vector<MatrixPlacement>& together = plan.rounds.back().matrices;
  CHECK(together.front().ranks.size > 8);
  CHECK(together.size() > 100);
  CHECK(together.back().ranks.size == 1);
}

TEST_CASE("matrices that lie whole on one rank stay there") {
  Planned layers(4, {.strategy = Strategy::owner});
  Index offset = 0;
  for (const Shape& shape : gpt2_shapes()) {
    layers.add(Partition::flat_buffer(shape, offset, Index{144} * 768 * 768));
    offset += shape.size();
  }
  CHECK(layers.outlook().shard_bytes == 0);
  CHECK(layers.outlook().buffer_bytes == 0);

  Planned experts(8);
  experts.add(Partition::rows({64, 256, 512}), {.fold = Fold::stack});
  CHECK(experts.outlook().shard_bytes == 0);
}

TEST_CASE("buffers follow the bucket, and neither the model nor the world") {
  constexpr Index bucket = Index{16} << 20;
  for (const int world : {2, 48}) {
    for (const PartitionKind kind : {PartitionKind::rows, PartitionKind::replicated}) {
      Planned planned(world, {.strategy = Strategy::owner, .bucket_bytes = bucket});
      for (int copy = 0; copy < 10; ++copy) {
        for (const Shape& shape : gpt2_shapes())
          planned.add(kind == PartitionKind::rows ? Partition::rows(shape)
                                                  : Partition::replicated(shape));
      }
      CHECK(planned.outlook().buffer_bytes <= 5 * bucket);
    }
  }
}

TEST_CASE("no matrix of the long side is formed") {
  Planned planned(2, {.strategy = Strategy::gram});
  planned.add(Partition::cols({4096, 64}));
  CHECK(planned.outlook().workspace_bytes < Index{4096} * 4096 * 4 / 32);
  CHECK(planned.outlook().gram_bytes <= 2 * 4 * 64 * 65 / 2);
}

}  // namespace
}  // namespace kmuon::test
