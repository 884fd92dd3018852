#include "support/views.hpp"

namespace kmuon::test {
namespace {

TEST_SUITE_BEGIN("functions");

// How far from 1 a schedule leaves singular values that start in [lower, 1], at worst.
double worst_miss(const Schedule& schedule, int steps, double lower) {
  double worst = 0;
  for (int i = 0; i <= 4000; ++i) {
    double x = std::pow(lower, i / 4000.0);
    for (const auto& [a, b, c] : polynomials_of(schedule, steps)) x *= a + x * x * (b + x * x * c);
    if (!(std::abs(x - 1) <= worst)) worst = std::abs(x - 1);
  }
  return worst;
}

TEST_CASE("the generator gives the published table of Polar Express") {
  const Polynomials published{{8.28721201814563, -23.595886519098837, 17.300387312530933},
                              {4.107059111542203, -2.9478499167379106, 0.5448431082926601},
                              {3.9486908534822946, -2.908902115962949, 0.5518191394370137},
                              {3.3184196573706015, -2.488488024314874, 0.51004894012372},
                              {2.300652019954817, -1.6689039845747493, 0.4188073119525673}};
  const Polynomials generated = polynomials_of(Schedule::generate(5, 1e-3), 5);
  const Polynomials named = polynomials_of(Schedule::named("polar-express"), 5);
  for (int i = 0; i < 5; ++i) {
    for (int k = 0; k < 3; ++k) {
      CHECK(std::abs(generated[i][k] - published[i][k]) < 1e-11);
      CHECK(std::abs(named[i][k] * std::pow(1.05, 2 * k + 1) - published[i][k]) < 1e-11);
    }
  }
  CHECK(Schedule::named("polar-express").default_steps() == 5);
}

TEST_CASE("for any bound, each generated step brings singular values closer, up to rounding") {
  for (const double lower : {1e-9, 1e-6, 3e-4, 0.01, 0.03, 0.2, 0.7, 0.999, 0.99998, 1 - 1e-9}) {
    INFO(lower);
    const Schedule schedule = Schedule::generate(max_steps, lower).with_safety(1);
    for (int steps = 1; steps < 20; ++steps)
      CHECK(worst_miss(schedule, steps, lower) <= worst_miss(schedule, steps - 1, lower) + 1e-12);
    CHECK(worst_miss(schedule, 20, lower) < 1e-14);
  }
  CHECK(Schedule::generate(1, 0.5).default_steps() == 1);
  CHECK_REFUSED("lower bound is 0", Schedule::generate(5, 0));
  CHECK_REFUSED("steps is 100", Schedule::generate(100, 0.1));
}

TEST_CASE("a safety factor spares the closing quintic steps, so that the limit stays 1") {
  CHECK(worst_miss(Schedule::named("polar-express"), 14, 1e-3) < 1e-14);
  CHECK(Schedule{{2, -8, 32}}.with_safety(2)[0] == Coefficients{1, -1, 1});
  CHECK(Schedule::named("cans", 1)[0].a == 8.4703);
  CHECK(Schedule::named("cans")[0].a == 8.4703 / 1.01);
  CHECK_REFUSED("safety factor is 0.5", Schedule().with_safety(0.5));
  CHECK_REFUSED("expected one of jordan, classic", Schedule::named("best"));
}

TEST_CASE("a schedule that diverges on [0, 1] is refused, and no named one at any length") {
  const auto view = view_of(eye(2));
  const auto run = [&](const Schedule& schedule, int steps) {
    orthogonalize(Exec{}, view, view, {.schedule = schedule, .steps = steps});
  };
  CHECK_REFUSED("diverges: step 1", run({{3.4445, 4.775, 2.0315}}, 1));
  CHECK_REFUSED("diverges: step 1", run({{3.4445, -4.775, -2.0315}}, 5));
  CHECK_REFUSED("diverges: step 1", run({{-3.4445, 4.775, -2.0315}}, 5));
  CHECK_REFUSED("diverges: step 4", run({{3, -4, 2}}, 5));  // though it leaves 1 where it is
  CHECK(dense(view) == eye(2));
  for (const std::string_view name : Schedule::names()) {
    CHECK_NOTHROW(run(Schedule::named(name), 99));
    CHECK_NOTHROW(run(Schedule::named(name, 1), 99));
  }
  CHECK_NOTHROW(run(Schedule::generate(20, 1e-10), 20));
}

TEST_CASE("each named schedule is its polynomial, applied through an SVD") {
  const Svd basis(noise(64, 200, 3));
  const std::vector inputs{noise(200, 64, 1),
                           basis.with([](Index k) { return 1.0 / double(k + 1); }),
                           basis.with([](Index k) { return k == 0 ? 1.0 : 0.0; })};
  for (const std::string_view name : Schedule::names()) {
    const Schedule schedule = Schedule::named(name);
    for (const Dense& input : inputs) {
      INFO(name, " on input ", &input - inputs.data());
      const Dense expected = exact_ns(input, polynomials_of(schedule));
      const auto miss_in = [&](Precision precision) {
        const auto view = view_of<double>(input);
        orthogonalize(Exec{}, view, view, {.schedule = schedule, .precision = precision});
        return error(dense(view), expected);
      };
      CHECK(miss_in(Precision::fp64) < 1e-8);
      // On rank one, rounding noise is all that the other singular values have to grow from.
      if (&input != &inputs.back()) CHECK(miss_in(Precision::fast) < 0.03);
    }
  }
}

}  // namespace
}  // namespace kmuon::test
