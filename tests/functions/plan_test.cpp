#include <algorithm>

#include "support/events.hpp"
#include "support/views.hpp"

namespace kmuon::test {
namespace {

TEST_SUITE_BEGIN("functions");

Choice choice_for(Index rows, Index cols, const NewtonSchulz& options) {
  return Plan(Exec{}, view_of(Dense{rows, cols}), options).choice();
}

TEST_CASE("any mix of layouts gives the same values, on the same engine") {
  for (const auto& shape : {std::pair(70, 150), {150, 70}, {5, 40}}) {
    const Dense a = noise(shape.first, shape.second, 1);
    const auto right = view_of(Dense{a.rows, a.cols});
    const Choice usual = orthogonalize(Exec{}, view_of(a), right);
    const Dense expected = dense(right);
    CHECK(error(expected, exact_ns(a)) < 5e-3);

    const Choice mixed = orthogonalize(Exec{}, view_of<float, Left>(a), fill(right, 0 * a));
    CHECK(mixed.engine == usual.engine);
    CHECK(mixed.precision == usual.precision);
    CHECK(error(dense(right), expected) < (usual.precision == Precision::fp16 ? 5e-3 : 1e-5));

    const Kokkos::View<float***, Right> cube("cube", a.rows, a.cols, 2);
    const auto even = fill(Kokkos::subview(cube, Kokkos::ALL, Kokkos::ALL, 0), a);
    const auto odd = Kokkos::subview(cube, Kokkos::ALL, Kokkos::ALL, 1);
    orthogonalize(Exec{}, even, odd);
    CHECK(dense(even) == a);
    CHECK(dense(odd) == expected);
  }
}

TEST_CASE("inputs and outputs may have any scalar type") {
  const auto input = view_of<BFloat16>(noise(20, 33, 1));
  const auto half = view_of<Float16>(Dense{20, 33});
  const auto wide = view_of<double>(Dense{20, 33});
  orthogonalize(Exec{}, input, half);
  orthogonalize(Exec{}, input, wide, {.precision = Precision::fp64});
  CHECK(error(dense(half), exact_ns(dense(input))) < 1e-3);
  CHECK(error(dense(wide), exact_ns(dense(input))) < 1e-10);
}

TEST_CASE("a matrix gets the same bits alone and in a batch, and a NaN stays in its own") {
  for (const Precision precision : precisions()) {
    INFO(name_of(precision));
    const NewtonSchulz options{
        .precision = precision,
        .engine = precision == Precision::fp64 ? EngineKind::portable : EngineKind::automatic};
    Dense all = noise(7 * Index{60}, 100, 1);
    all(65, 3) = NAN;
    const auto batch = fill(Kokkos::View<float***, Right>("batch", 7, 60, 100), all);
    const Choice choice = orthogonalize(Exec{}, batch, batch, options);
    const Dense results = dense(batch);
    CHECK(std::isnan(results(119, 99)));
    for (const Index i : {0, 2, 6}) {
      const auto one = view_of(rows_of(all, 60 * i, 60));
      orthogonalize(Exec{}, one, one, options);
      const bool repeatable = !traits_of(choice.engine, detail::processor_of<Exec>)
                                   .has_own_threads;  // a vendor's BLAS need not be
      CHECK(error(dense(one), rows_of(results, 60 * i, 60)) <= (repeatable ? 0 : 0.02));
    }
  }
}

TEST_CASE("a plan is reused without allocating, and all its kernels are labelled") {
  const auto x = view_of(noise(300, 500, 1));
  Plan plan(Exec{}, x);
  CHECK(plan.workspace_bytes() > 2 * 300 * 500 * 2);
  plan(x, x);
  const Dense a = noise(300, 500, 2);
  fill(x, a);
  const Events seen = events_of([&] { plan(x, x); });
  CHECK(seen.allocations.empty());
  CHECK(!seen.kernels.empty());
  CHECK(std::ranges::all_of(seen.kernels, [](const std::string& k) {
    return k.starts_with("kmuon::") || k.starts_with("KokkosBlas::");
  }));
  CHECK(error(dense(x), exact_ns(a)) < 5e-3);
}

TEST_CASE("calls in a row, on the caller's own stream, each work on their own views") {
  const Exec stream = detail::new_instance(Exec{});
  const std::array views{view_of(noise(40, 90, 0)), view_of(noise(40, 90, 1)),
                         view_of(noise(40, 90, 2))};
  Plan plan(stream, views[0]);
  for (const auto& view : views) plan(view, view);
  stream.fence();
  for (unsigned i = 0; i < 3; ++i) CHECK(error(dense(views[i]), exact_ns(noise(40, 90, i))) < 5e-3);
}

TEST_CASE("default runs follow the precision and the schedule") {
  using Runs = std::vector<int>;
  const Schedule other{{1.6, -0.6, 0}};
  CHECK(choice_for(64, 256,
                   {.schedule = Schedule::named("you"), .steps = 4, .precision = Precision::bf16})
            .runs == Runs{1, 2, 1});
  CHECK(choice_for(64, 256, {.precision = Precision::fp16}).runs == Runs{2, 2, 1});
  CHECK(choice_for(64, 256, {.schedule = other, .precision = Precision::fp32}).runs == Runs{3, 2});
  CHECK(choice_for(64, 256, {.steps = 6, .precision = Precision::fp16}).runs == Runs(6, 1));
  CHECK(choice_for(64, 256, {.precision = Precision::fp32}).runs == Runs{3, 2});
  const NewtonSchulz steep{.schedule = Schedule::named("polar-express", 1.01), .steps = 6};
  CHECK(detail::choose(steep, 64, 256, detail::Processor::gpu).precision == Precision::fp32);
  CHECK(detail::choose(steep, 64, 256, detail::Processor::gpu).runs == Runs{2, 2, 2});
  CHECK(choice_for(64, 256, {.steps = 9}).precision == Precision::fp32);
  CHECK(choice_for(64, 256, {.steps = 9}).runs == Runs(9, 1));
  CHECK(choice_for(64, 256, {.steps = 7, .precision = Precision::fp32}).runs == Runs{3, 3, 1});
  CHECK(choice_for(64, 256, {.steps = 7, .precision = Precision::fp64}).runs == Runs{5, 2});
  CHECK(choice_for(64, 256, {.precision = Precision::bf16}).algorithm == Algorithm::standard);
  CHECK(choice_for(16, 256, {}).runs == Runs{3, 2});
  CHECK(choice_for(64, 64, {}).runs == Runs{1, 1, 1, 1, 1});
  CHECK(choice_for(64, 64, {.runs = {1, 4}}).algorithm == Algorithm::gram);
}

TEST_CASE("a very long matrix is right, in a workspace of under three times its size") {
  NEEDS("a CPU's own engine", has_cpu_engine())
  for (const auto& shape : {std::pair(1, 6'000'000), {6'000'000, 1}, {1'000'000, 17}}) {
    const Kokkos::View<float**, Right> view(Kokkos::view_alloc("", Kokkos::WithoutInitializing),
                                            shape.first, shape.second);
    CHECK(Plan(Exec{}, view).workspace_bytes() < 3 * 4 * shape.first * shape.second);
  }
  for (const Dense& input : {noise(3, 70'001, 1), noise(32'800, 50, 2)}) {
    const auto view = view_of(input);
    orthogonalize(Exec{}, view, view);
    CHECK(error(dense(view), ExactNs(input, jordan()).result) < 2e-3);
  }
}

TEST_CASE("fast is int16 on x86, except for tiny matrices") {
  NEEDS("the x86 engine", runs_here(EngineKind::x86, Precision::int16))
  const Choice large = choice_for(256, 512, {});
  CHECK(large.engine == EngineKind::x86);
  CHECK(large.precision == Precision::int16);
  CHECK(large.runs == std::vector{3, 2});
  CHECK(choice_for(16, 512, {}).precision == Precision::fp32);
  CHECK(choice_for(50, 50, {}).precision == Precision::fp32);
  CHECK(choice_for(50, 512, {}).precision == Precision::int16);
  CHECK(choice_for(256, 512, {.engine = EngineKind::portable}).precision == Precision::fp32);
}

detail::Problem square_problem(Index side, const NewtonSchulz& options) {
  return {{side, side, 0, 0, side, side, true}, 1, ScalarType::fp32, detail::polar_alone(options)};
}

TEST_CASE("many matrices take a thread each, and a few large ones all threads") {
  const NewtonSchulz options{.engine = EngineKind::portable};
  const auto shared = [&](Index count, Index side, int threads) {
    detail::LocalPlan plan(detail::Processor::cpu);
    const detail::Problem problem = square_problem(side, options);
    for (Index i = 0; i < count; ++i) plan.add(problem, {0, {i, 0, 0}});
    plan.divide_among(threads);
    CHECK(std::ssize(plan.shared) + std::ssize(plan.per_thread) == count);
    return plan.shared.size();
  };
  CHECK(shared(48, 768, 2) == 0);
  CHECK(shared(1, 768, 2) == 1);
  CHECK(shared(3, 768, 2) == 0);  // the last gets a helper
  CHECK(shared(48, 768, 64) == 0);
  CHECK(shared(4, 768, 64) == 4);
  CHECK(shared(1, 16, 64) == 0);
  CHECK(shared(8, 8192, 2) == 8);
}

TEST_CASE("scratch has room for all that a built-in function takes, from its first call on") {
  // Then all share this one matrix, and any block that the arena adds is Kokkos's.
  NEEDS("several threads", Exec{}.concurrency() > 1)
  const Dense deflatable = noise(300, 4, 1) * noise(4, 1000, 2) + 0.02 * noise(300, 1000, 3);
  const auto w = view_of(0 * deflatable), dw = view_of(deflatable);
  const auto check = [&](const auto& rule) {
    Optimizer<Exec> optimizer;
    optimizer.add(optimizer.add_group(rule), "w", w, dw);
    const Events seen = events_of([&] {
      for (int step = 0; step < 2; ++step) optimizer.step();
    });
    CHECK(std::ranges::count(seen.allocations, "kmuon::ns::workspace") == 1);
    CHECK(std::ranges::count(seen.allocations, "kmuon::engine::scratch") == 0);
    CHECK(std::ranges::count(seen.kernels, "kmuon::ns::matrix_per_thread") == 0);
  };
  check(Muon{.normuon = true});
  check(Muon{.ns = {.precision = Precision::bf16, .deflation = Deflation::on}});
  check(Muon{.ns = {.steps = 4, .precision = Precision::fp32, .rcond = 0.5}});
  check(Soap{.precondition_frequency = 1, .max_precond_dim = 300});
}

TEST_CASE("scratch has room for a matrix that is filled up to whole vectors") {
  NEEDS("the x86 engine", runs_here(EngineKind::x86, Precision::int16))
  using Executor = detail::HostExecutor<Kokkos::DefaultHostExecutionSpace>;
  const detail::cpu::InstructionSet& best = *detail::cpu::supported().front();
  for (const Index side : {5, 72, 200}) {
    for (const Precision precision : {Precision::int16, Precision::fp32}) {
      const detail::MatrixFunction function(square_problem(side, {.precision = precision}), {},
                                            detail::Processor::cpu);
      const detail::Rehearsal needs = detail::rehearse_batch(Executor(), function, {}, 1);
      const Index seen = detail::round_up(side, best.fp32.lanes);
      CHECK(needs.bytes - needs.matrix_bytes >=
            detail::cpu::packed_bytes({1, seen, seen, seen},
                                      precision == Precision::int16 ? best.int16 : best.fp32));
    }
  }
}

TEST_CASE("helpers leave a matrix's bits as they are") {
  NEEDS("a CPU", detail::runs_on_host<Exec>)
  const Dense a = noise(300, 900, 1);
  for (const EngineKind engine : {EngineKind::automatic, EngineKind::portable}) {
    const auto alone = view_of(a);
    if (traits_of(orthogonalize(Exec{}, alone, alone, {.engine = engine}).engine,
                  detail::processor_of<Exec>)
            .has_own_threads)
      continue;
    const Kokkos::View<float***, Right> three("three", 3, 300, 900);
    for (const int i : {0, 1, 2}) fill(Kokkos::subview(three, i, Kokkos::ALL, Kokkos::ALL), a);
    orthogonalize(Exec{}, three, three, {.engine = engine});
    for (const Index first : {0, 300, 600})
      CHECK(rows_of(dense(three), first, 300) == dense(alone));
  }
}

TEST_CASE("bad options and views are refused by name") {
  CHECK_REFUSED("steps is 100", choice_for(4, 4, {.steps = 100}));
  CHECK_REFUSED("steps is -1", choice_for(0, 4, {.steps = -1}));
  CHECK_REFUSED("eps is nan", choice_for(4, 4, {.eps = NAN}));
  CHECK_REFUSED("eps is -1", choice_for(4, 4, {.eps = -1}));
  CHECK_REFUSED("runs add up to 4", choice_for(4, 4, {.runs = {2, 2}}));
  CHECK_REFUSED("a run has 0 steps", choice_for(4, 4, {.runs = {5, 0}}));
  CHECK_REFUSED("standard", choice_for(4, 4, {.algorithm = Algorithm::standard, .runs = {3, 2}}));
  CHECK_REFUSED("x86 engine cannot",
                choice_for(4, 4, {.precision = Precision::fp16, .engine = EngineKind::x86}));
  CHECK_REFUSED("finite", Schedule{{1, NAN, 0}});
  CHECK_REFUSED("0 entries", Schedule(std::vector<Coefficients>{}));
  CHECK_REFUSED("expected one of jordan", Schedule::named("gordon"));

  const auto x = view_of(noise(4, 6, 1));
  const auto top = Kokkos::subview(x, std::pair(0, 3), Kokkos::ALL);
  Plan plan(Exec{}, top);
  CHECK_REFUSED("the plan is for fp32 [3, 6]", plan(x, x));
  CHECK_REFUSED("the output is [4, 6]", plan(top, x));
  CHECK_REFUSED("overlaps", plan(top, Kokkos::subview(x, std::pair(1, 4), Kokkos::ALL)));
  CHECK_REFUSED("block is 1", plan.choice(1));
  CHECK_REFUSED("at least 2 axes", Plan(Exec{}, Kokkos::View<float*>("vector", 3)));
  CHECK(dense(x) == noise(4, 6, 1));
}

}  // namespace
}  // namespace kmuon::test
