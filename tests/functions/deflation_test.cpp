#include "search/climb.hpp"
#include "support/views.hpp"

namespace kmuon::test {
namespace {

TEST_SUITE_BEGIN("functions");

struct Deflated {
  Choice taken;
  Dense result;
  double error;
};

template <class T = float>
Deflated deflated(const Dense& input, const NewtonSchulz& options,
                  const Polynomials& steps = jordan()) {
  const auto view = view_of<T>(input);
  const Choice taken = orthogonalize(Exec{}, view, view, options);
  return {taken, dense(view), error(dense(view), exact_ns(input, steps))};
}

double inverse(Index k) { return 1 / static_cast<double>(k + 1); }

TEST_CASE("fast deflates as the spectrum allows, and a batch changes no bit") {
  NEEDS("a CPU", detail::runs_on_host<Exec>)
  const Svd svd(noise(256, 400, 0));
  const std::vector<std::pair<Dense, int>> cases{
      {svd.with(inverse), 2},
      {svd.with([](Index k) { return inverse(k) * inverse(k); }), 3},
      {svd.with([](Index k) { return k < 8; }), 3},
      {noise(256, 400, 0), 1},
      {svd.with([](Index k) { return k < 34 ? 1 + inverse(k + 9) : 0; }), 0}};
  Dense all{0, 400}, each{0, 400};
  const auto append = [](Dense& to, const Dense& more) {
    to.values.insert(to.values.end(), more.values.begin(), more.values.end());
    to.rows += more.rows;
  };
  for (const auto& [input, saved] : cases) {
    const Deflated one = deflated(input, {});
    CHECK(one.taken.saved_steps == saved);
    CHECK(one.taken.steps == 5);
    CHECK(one.taken.runs == (saved > 0 ? std::vector{5} : std::vector{3, 2}));
    CHECK((one.taken.deflated_pairs > 0) == (saved > 1));
    CHECK(one.error < 0.005);
    append(all, input);
    append(each, one.result);
  }
  const auto batch = fill(Kokkos::View<float***, Right>("batch", cases.size(), 256, 400), all);
  CHECK(orthogonalize(Exec{}, batch, batch).saved_steps == 0);
  CHECK(error(dense(batch), each) <= (has_cpu_engine() ? 0 : 1e-3));
}

TEST_CASE("deflation is part of fast on large matrices, and can be switched off or on") {
  const auto may = [](Index rows, const NewtonSchulz& options,
                      detail::Processor processor = detail::Processor::cpu) {
    return detail::choose(options, rows, 1024, processor).may_deflate;
  };
  CHECK(may(256, {}));
  CHECK(may(1024, {}));
  CHECK(!may(255, {}));
  CHECK(!may(1024, {}, detail::Processor::gpu));
  CHECK(detail::choose({}, 2048, 2048, detail::Processor::gpu).may_deflate);
  for (const Deflation deflation : {Deflation::automatic, Deflation::on}) {
    const detail::Problem large{{2048, 2048, 0, 0, 2048, 2048, true},
                                1,
                                ScalarType::fp32,
                                detail::polar_alone({.deflation = deflation})};
    CHECK(large.sliced_choice(detail::Processor::cpu).may_deflate);
    CHECK(large.sliced_choice(detail::Processor::gpu).may_deflate == (deflation == Deflation::on));
  }
  CHECK(!may(256, {.deflation = Deflation::off}));
  CHECK(!may(256, {.precision = Precision::fp32}));
  CHECK(!may(256, {.algorithm = Algorithm::standard}));
  CHECK(!may(256, {.runs = {3, 2}}));
  CHECK(may(32, {.deflation = Deflation::on}, detail::Processor::gpu));
  CHECK(!may(31, {.deflation = Deflation::on}));
  CHECK_REFUSED("deflation is on", may(64, {.tolerance = 0.1, .deflation = Deflation::on}));
  CHECK_REFUSED("deflation is on", may(64, {.scaling = Scaling::aol, .deflation = Deflation::on}));
  CHECK_REFUSED("complex",
                detail::choose({.deflation = Deflation::on}, 64, 64, detail::Processor::cpu, true));
}

TEST_CASE("every engine deflates in every precision, wide or tall") {
  const Svd svd(noise(97, 150, 1));
  const std::array inputs{svd.with(inverse),
                          transpose(svd.with([](Index k) { return std::pow(k + 1, -2.5); }))};
  const auto engines = spellings(EngineKind{}).names;
  for (const std::string_view name : std::span(engines).subspan(1)) {
    for (const Precision precision : precisions()) {
      const auto engine = parse<EngineKind>(name);
      if (!runs_here(engine, precision)) continue;
      for (const Dense& input : inputs) {
        INFO(name, " in ", name_of(precision), ", ", input.rows, " rows");
        NewtonSchulz options{.precision = precision, .engine = engine, .deflation = Deflation::off};
        const double plain_error = deflated(input, options).error;
        options.deflation = Deflation::on;
        const Deflated one = deflated(input, options);
        CHECK(one.taken.saved_steps >= 2);
        CHECK(one.error < 0.007 + (detail::runs_on_host<Exec> ? 1 : 2) * plain_error);
      }
    }
  }
}

TEST_CASE("deflation keeps the function of any schedule") {
  const Svd svd(noise(80, 120, 2));
  int saved = 0;
  for (const std::string_view name : Schedule::names()) {
    const Schedule schedule = Schedule::named(name);
    Polynomials steps;
    for (int i = 0; i < schedule.default_steps(); ++i)
      steps.push_back({schedule[i].a, schedule[i].b, schedule[i].c});
    for (const double power : {1.0, 3.0}) {
      INFO(name, ", power ", power);
      const Deflated one = deflated(
          svd.with([&](Index k) { return std::pow(k + 1, -power); }),
          {.schedule = schedule, .precision = Precision::fp64, .deflation = Deflation::on}, steps);
      CHECK(one.error < 0.007);
      saved += int{one.taken.saved_steps > 0};
    }
  }
  CHECK(saved >= 12);
}

TEST_CASE("a direction that is hidden from the starting block costs steps, and no accuracy") {
  NEEDS("a CPU", detail::runs_on_host<Exec>)
  // The last left singular vector is at right angles to the 32 rows that the sweeps start from.
  const Svd start(tabulate(200, 200, [](Index i, Index j) {
    return i < 32 ? detail::deflation::RandomSign{0}(i, j) : 0;
  }));
  Svd svd(noise(200, 300, 3));
  const Dense hidden = rows_of(start.vt, 199, 1);
  const Dense mirror = hidden - rows_of(transpose(svd.u), 199, 1);
  svd.u = svd.u - 2 / (norm(mirror) * norm(mirror)) * (transpose(mirror) * (mirror * svd.u));
  for (const auto& [sigma, saved] : {std::pair(0.01, 2), {0.09, 1}, {0.16, 1}, {0.4, 0}}) {
    INFO("a hidden singular value of ", sigma);
    const Dense input = svd.with([last = sigma](Index k) { return k == 199 ? last : inverse(k); });
    const Deflated exact =
        deflated<double>(input, {.precision = Precision::fp64, .deflation = Deflation::on});
    CHECK(exact.taken.saved_steps == saved);
    CHECK(exact.error < 0.003);
    CHECK(deflated(input, {.deflation = Deflation::on}).error < 0.01);
  }
}

TEST_CASE("clusters of equal singular values may be larger than the block") {
  const Svd svd(noise(160, 200, 4));
  for (const Index size : {31, 32, 33, 50, 160}) {
    for (const double above : {1.0, 40.0}) {
      const Dense input = svd.with([&](Index k) { return k == 0 ? above : k < size ? 1 : 0.01; });
      const Deflated one = deflated(input, {.deflation = Deflation::on});
      INFO(size, " values, below one of ", above);
      CHECK(one.error < 0.02);
      CHECK(score(input, one.result).share() < 0.5);
    }
  }
}

TEST_CASE("where a few columns hold most of the norm, fast keeps a fifth of PyTorch's error") {
  const Dense flat = Svd(noise(256, 768, 6)).with([](Index k) { return std::pow(k + 1, -0.6); });
  for (const unsigned seed : {1, 2, 3}) {
    const Dense levels = noise(1, 768, seed);
    const Dense input = tabulate(
        256, 768, [&](Index i, Index j) { return flat(i, j) * std::exp(2 * levels(0, j)); });
    CHECK(deflated(input, {}).error < error(pytorch_ns(input), exact_ns(input)) / 5);
  }
}

TEST_CASE("deflation keeps a row of zeros, and the relative accuracy of a weak one") {
  const Svd svd(noise(256, 300, 4));
  // In the second, the pairs hold so much of the norm that X itself is changed.
  for (const double power : {1, 3}) {
    const Dense whole = svd.with([=](Index k) { return std::pow(k + 1, -power); });
    const Dense wide = tabulate(256, 300, [&](Index i, Index j) {
      return static_cast<float>(whole(i, j) * (i % 4 == 0 || j == 1 ? 0 : i % 4 == 1 ? 1e-6 : 1));
    });
    const Dense exact = exact_ns(wide);
    for (const bool is_tall : {false, true}) {
      const Deflated one = deflated(is_tall ? transpose(wide) : wide, {.deflation = Deflation::on});
      const Dense result = is_tall ? transpose(one.result) : one.result;
      CHECK(one.taken.deflated_pairs > 0);
      CHECK(norm(rows_of(transpose(result), 1, 1)) == 0);
      for (Index i = 0; i < 256; i += 4) {
        CHECK(norm(rows_of(result, i, 1)) == 0);
        if (detail::runs_on_host<Exec>)  // a GPU's fp16 cannot hold it
          CHECK(error(rows_of(result, i + 1, 1), rows_of(exact, i + 1, 1)) < 0.01);
      }
    }
  }
}

TEST_CASE("deflation leaves zeros, and spreads a NaN through its matrix") {
  CHECK(deflated(Dense{40, 50}, {.deflation = Deflation::on}).result == Dense{40, 50});
  Dense input = noise(40, 50, 5);
  input(3, 4) = NAN;
  const auto view = view_of(input);
  orthogonalize(Exec{}, view, view, {.deflation = Deflation::on});
  CHECK(std::ranges::all_of(dense(view).values, [](double x) { return std::isnan(x); }));
}

}  // namespace
}  // namespace kmuon::test
