// Functions from outside the library that call Newton–Schulz, read the weight, or keep state.
#include <numeric>

#include "rule/dion2.hpp"
#include "rule/muon_eq.hpp"
#include "support/folder.hpp"
#include "support/ranks.hpp"
#include "support/variants.hpp"
#include "variant/warm_start.hpp"

namespace kmuon::test {

/// It sums more over its ranks than Newton–Schulz does, and steps along (O·Oᵀ)·O of a wide matrix.
struct Cubing : MuonEq {
  [[nodiscard]] MatrixWork work(Index, Index) const { return {.polar = ns, .slices = true}; }

  [[nodiscard]] auto function(const auto& engine, const auto& m) const {
    const auto twice = engine.scratch(2 * m.outputs, m.outputs), r = twice.row_range(0, m.outputs);
    engine.assign(twice, 0 * twice);
    engine.assign(r, gram(m.x));
    m.placement.sum(twice);
    engine.assign(m.y, r * m.x);
    return m.y;
  }
};

namespace {

Dense unit_rows(const Dense& a) {
  std::vector<double> norms(a.rows);
  for (Index i = 0; i < a.rows; ++i) norms[i] = norm(rows_of(a, i, 1));
  return tabulate(a.rows, a.cols, [&](Index i, Index j) { return a(i, j) / norms[i]; });
}

Dense warm_start(const Dense& x, Dense& basis) {
  if (x.rows > x.cols) return transpose(warm_start(transpose(x), basis));
  basis = gram_schmidt((basis.rows == 0 ? eye(x.rows) : basis) * (x * transpose(x)));
  return transpose(basis) * unit_rows(basis * x);
}

// One matrix under each of the four, with a momentum of 0.5.
struct PlainFunctions {
  Dense w, m{w.rows, w.cols}, basis{};
  double radius = norm(w), lr = 0.1;

  void step(std::size_t rule, const Dense& g) {
    if (rule == 2) return dion2(g);
    m = 0.5 * m + 0.5 * g;
    if (rule == 0) w = w - lr * exact_ns(unit_rows(m));
    if (rule == 3) w = w - lr * warm_start(m, basis);
    if (rule != 1) return;
    const Dense o = exact_ns(m), moved = w - lr * radius / norm(o) * o;
    w = radius / norm(moved) * moved;
  }

  void dion2(const Dense& g) {
    m = m + g;
    std::vector<std::pair<double, Index>> order(m.rows);
    for (Index i = 0; i < m.rows; ++i) {
      for (Index j = 0; j < m.cols; ++j) order[i] = {order[i].first - std::abs(m(i, j)), i};
    }
    std::ranges::sort(order);
    const Dense o = exact_ns(tabulate((m.rows + 3) / 4, m.cols,
                                      [&](Index k, Index j) { return m(order[k].second, j); }));
    for (Index k = 0; k < o.rows; ++k) {
      for (Index j = 0; j < o.cols; ++j) {
        m(order[k].second, j) *= 0.5;
        w(order[k].second, j) -= lr * o(k, j);
      }
    }
  }
};

TEST_SUITE_BEGIN("ranks");

TEST_CASE("functions follow plain loops on shards, through restarts on other worlds") {
  const std::vector<Shape> stacks{{2, 12, 30}, {2, 30, 12}, {1, 1, 5}, {1, 20, 300}};
  const auto values = [](const Shape& shape, Index seed) {
    return noise(shape[0] * shape[1], shape[2], seed);
  };
  const NewtonSchulz exact{.precision = Precision::fp64};
  const Communicator comm = world();
  const Folder folder(comm);
  const std::array<Partition (*)(const Shape&), 4> cuts{
      [](const Shape& shape) { return Partition::cols(shape); }, Partition::flat,
      Partition::replicated, [](const Shape& shape) { return Partition::rows(shape); }};
  for (int stage = 0; stage < 4; ++stage, comm.barrier()) {
    const int ranks = std::max(1, comm.size() - std::array{0, 1, 0, 2}[stage]);
    const Communicator part = comm.split(comm.rank() < ranks ? 0 : 1);
    if (comm.rank() >= ranks) continue;
    const auto shard = [&](const Shape& shape, const Dense& whole) {
      return Array(shape, ScalarType::fp64, stage == 0 ? Order::column_major : Order::row_major)
          .set(whole.values)
          .shard(cuts[stage](shape), part.place());
    };
    Optimizer<Exec> optimizer(Exec{}, part);
    optimizer.distribution().strategy = stage == 0 ? Strategy::gram : Strategy::automatic;
    const std::vector<AnyGroup> groups{
        optimizer.add_group(MuonEq{0.1, 0.5, exact}),
        optimizer.add_group(
            Muon{.lr = 0.1, .momentum = 0.5, .nesterov = false, .ns = exact, .hyperball = true}),
        optimizer.add_group(Dion2{0.1, 0.5}),
        optimizer.add_group(
            Muon{0.1, 0, 0.5, false, AdjustLr::none, {.variant = Variant(WarmStart{})}})};
    std::vector<Array> weights, gradients;
    for (const AnyGroup group : groups) {
      for (const Shape& shape : stacks) {
        weights.push_back(shard(shape, values(shape, 99)));
        gradients.push_back(shard(shape, values(shape, stage)));
        optimizer.add(group, std::to_string(weights.size()), weights.back().ref,
                      gradients.back().ref, cuts[stage](shape), {.fold = Fold::stack});
      }
    }
    if (stage > 0) optimizer.load(folder.path);
    optimizer.step();
    optimizer.save(folder.path);

    for (std::size_t i = 0; i < weights.size(); ++i) {
      const Shape& shape = stacks[i % stacks.size()];
      const std::size_t rule = i / stacks.size();
      Dense expected{shape[0] * shape[1], shape[2]};
      for (Index first = 0; first < expected.rows; first += shape[1]) {
        PlainFunctions plain{rows_of(values(shape, 99), first, shape[1])};
        for (int step = 0; step <= stage; ++step)
          plain.step(rule, rows_of(values(shape, step), first, shape[1]));
        std::ranges::copy(plain.w.values, &expected(first, 0));
      }
      INFO("rule ", rule, " on ", shape, " after ", stage + 1, " steps");
      // Dion2's Newton–Schulz is `fast`.
      CHECK(error(weights[i], shard(shape, expected)) < (rule == 2 ? 1e-5 : 1e-11));
    }
  }
}

TEST_CASE("Hyperball refuses a matrix of zeros on every rank, and not a shard of zeros") {
  const Communicator comm = world();
  const Partition partition = Partition::cols({2, 4, 5});
  const auto shard = [&](const Dense& whole) {
    return Array({2, 4, 5}, ScalarType::fp64).set(whole.values).shard(partition, comm.place());
  };
  Dense start{8, 5};
  start(0, 0) = start(3, 4) = start(7, 2) = 1;
  start(4, 0) = -0.0;
  const Array w = shard(start), g = shard(noise(8, 5, 1));
  Optimizer<Exec> optimizer(Exec{}, comm);
  optimizer.add(optimizer.add_group(Muon{.lr = 0.1, .normuon = true, .hyperball = true}), "w",
                w.ref, g.ref, partition, {.fold = Fold::stack, .split = 2});
  CHECK_REFUSED("matrix 2 of parameter \"w\" is all zeros", optimizer.step());
  CHECK(w.values() == shard(start).values());

  start(5, 1) = 2;
  w.set(shard(start).values());
  optimizer.step();
  double squares = 0;
  for (const double value : w.values()) squares += value * value;
  const std::vector<double> all = comm.all_gather(squares);
  CHECK(std::reduce(all.begin(), all.end()) == doctest::Approx(7).epsilon(1e-12));
  CHECK((w.values().empty() || w.values() != shard(start).values()));
}

TEST_CASE("a variant that is a function starts afresh in each call on shards") {
  const Communicator comm = world();
  const Partition partition = Partition::cols({9, 20});
  const auto shard = [&](const Dense& whole) {
    return Array({9, 20}, ScalarType::fp64).set(whole.values).shard(partition, comm.place());
  };
  Dense basis;
  const Array x = shard(noise(9, 20, 1)), expected = shard(warm_start(noise(9, 20, 1), basis));
  orthogonalize(Exec{}, comm, partition, x.ref, x.ref, {.variant = Variant(WarmStart{})});
  CHECK(error(x, expected) < 1e-12);
}

TEST_CASE("ranks that share a batch may sum large scratch, and give a variant's step its own") {
  const Communicator comm = world();
  const Partition partition = Partition::cols({3, 20, 50});
  const Dense g = noise(60, 50, 1);
  const auto shard = [&](const Dense& whole) {
    return Array({3, 20, 50}, ScalarType::fp64).set(whole.values).shard(partition, comm.place());
  };
  const NewtonSchulz ns{.precision = Precision::fp64, .variant = row_scaling()};
  const auto o = fill(Kokkos::View<double***, Right>("o", 3, 20, 50), g);
  orthogonalize(Exec{}, o, o, ns);
  Dense expected = dense(o);
  for (const Index first : {0, 20, 40}) {
    const Dense one = rows_of(expected, first, 20);
    std::ranges::copy((-1 * (one * transpose(one) * one)).values, &expected(first, 0));
  }
  const Array w = shard(0 * g), dw = shard(g);
  Optimizer<Exec> optimizer(Exec{}, comm);
  optimizer.distribution().strategy = Strategy::gram;
  optimizer.add(optimizer.add_group(Cubing{{1, 0, ns}}), "w", w.ref, dw.ref, partition,
                {.fold = Fold::stack});
  optimizer.step();
  CHECK(error(w, shard(expected)) < 1e-11);
}

TEST_SUITE_BEGIN("optim");

TEST_CASE("a plan keeps a variant's state from call to call, for each matrix") {
  const Dense a = noise(3 * Index{20}, 8, 1);
  const auto input = fill(Kokkos::View<double***, Right>("input", 3, 20, 8), a);
  const Kokkos::View<double***, Left> output("output", 3, 20, 8);
  const Variant warm(WarmStart{});
  Plan plan(Exec{}, input, {.variant = warm});
  CHECK(plan.choice().precision == Precision::fp64);
  std::array<Dense, 3> bases{};
  for (int call = 0; call < 3; ++call) {
    plan(input, output);
    for (Index m = 0; m < 3; ++m)
      CHECK(error(rows_of(dense(output), 20 * m, 20),
                  warm_start(rows_of(a, 20 * m, 20), bases.at(m))) < 1e-12);
  }
  CHECK_REFUSED("takes no tolerance", Plan(Exec{}, input, {.tolerance = 0.1, .variant = warm}));
  CHECK_REFUSED("is a function: no steps", Plan(Exec{}, input, {.steps = 3, .variant = warm}));
  CHECK_REFUSED("expected fast, fp32 or fp64",
                Plan(Exec{}, input, {.precision = Precision::bf16, .variant = warm}));
}

TEST_CASE("a function reads the master of 16-bit weights, after the caller's writes") {
  const auto w = view_of<BFloat16>(Dense{6, 10}), dw = view_of<BFloat16>(noise(6, 10, 1));
  Optimizer<Exec> optimizer;
  optimizer.add(
      optimizer.add_group(Muon{.lr = 1e-3, .momentum = 0.5, .nesterov = false, .hyperball = true}),
      "w", w, dw);
  PlainFunctions plain{dense(fill(w, noise(6, 10, 2)))};
  plain.lr = 1e-3;
  for (int step = 0; step < 100; ++step) {  // each is less than a weight's rounding
    optimizer.step();
    plain.step(1, dense(dw));
  }
  CHECK(error(dense(w), plain.w) < 3e-3);
}

TEST_CASE("Hyperball keeps the norm of weights that are written, and stands still at a rate of 0") {
  const auto w = view_of<Float16>(noise(64, 64, 2)), dw = view_of<Float16>(noise(64, 64, 1));
  Optimizer<Exec> optimizer;
  const auto group = optimizer.add_group(Muon{.lr = 0, .master_weights = false, .hyperball = true});
  optimizer.add(group, "w", w, dw);
  const Dense start = dense(w);
  for (int step = 0; step < 2; ++step) optimizer.step();
  CHECK(dense(w) == start);
  optimizer.settings(group).lr = 0.1;
  for (const double scale : {1.005, 0.5, 5000.0}) {  // the last norm is too large for fp16
    fill(w, scale * start);
    for (int step = 0; step < 2; ++step) optimizer.step();
    CHECK(std::abs(norm(dense(w)) / norm(scale * start) - 1) < 1e-3);
  }
}

TEST_CASE("Hyperball refuses a rate that only a kernel can read") {
  Optimizer<Exec> optimizer;
  const auto group = optimizer.add_group(Muon{.hyperball = true});
  optimizer.add(group, "w", view_of(eye(3)), view_of(eye(3)));
  CHECK_REFUSED("hyperball", optimizer.capturable(true));
  optimizer.borrow_rate(group, view_of(eye(1)));
  CHECK_REFUSED("hyperball", optimizer.step());
}

TEST_CASE("polar() on an engine does what orthogonalize does, in place and in any layout") {
  const Engine engine(Exec{});
  for (const auto& [rows, cols] : {std::pair(20, 50), {70, 60}, {256, 300}, {0, 4}}) {
    const Index count = rows == 20 ? 19 : 2;
    const Dense a =
        noise(count * rows, 3, 1) * noise(3, cols, 2) + 0.01 * noise(count * rows, cols, 3);
    const auto expected = fill(Kokkos::View<float***, Right>("expected", count, rows, cols), a);
    const Choice choice = orthogonalize(Exec{}, expected, expected);
    const auto by_rows = fill(Kokkos::View<float***, Right>("x", count, rows, cols), a);
    const auto across = fill(Kokkos::View<float***, Left>("x", count, rows, cols), a);
    const Choice taken = polar(engine, general(by_rows));
    CHECK(std::tie(taken.precision, taken.saved_steps) ==
          std::tie(choice.precision, choice.saved_steps));
    polar(engine, general(across));
    CHECK(norm(dense(by_rows) - dense(expected)) <= 1e-2 * norm(dense(expected)));
    CHECK(dense(across) == dense(by_rows));
  }
}

}  // namespace
}  // namespace kmuon::test
