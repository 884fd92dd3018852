#include "support/variants.hpp"

namespace kmuon::test {
namespace {

TEST_SUITE_BEGIN("functions");

Dense with_condition(Index rows, Index cols, double condition) {
  const auto last = static_cast<double>(std::min(rows, cols) - 1);
  return Svd(noise(rows, cols, 5)).with([&](Index k) {
    return std::pow(condition, -static_cast<double>(k) / last);
  });
}

Dense polar_factor(const Dense& a) {
  return Svd(a).with([](Index) { return 1; });
}

TEST_CASE("a tolerance gives the polar factor, in the precision that it needs") {
  for (const auto& [rows, cols] : {std::pair(60, 150), {150, 60}, {70, 70}}) {
    const Dense a = with_condition(rows, cols, 1e6);
    const auto view = view_of<double>(a);
    const Choice choice = orthogonalize(Exec{}, view, view, {.tolerance = 1e-12});
    CHECK(error(dense(view), polar_factor(a)) < 1e-9);
    CHECK(choice.precision == Precision::fp64);
    CHECK((choice.steps > 8 && choice.steps < 25));
  }
  for (const double tolerance : {0.05, 5e-3, 1e-3, 1e-5}) {
    const auto view = view_of(with_condition(100, 300, 100));
    CHECK(orthogonalize(Exec{}, view, view, {.tolerance = tolerance}).steps < 12);
    CHECK(residual(Exec{}, view) < tolerance * 1.1);
  }
  const auto infinite = view_of(Dense{2, 2, {1, 0, 0, INFINITY}});
  orthogonalize(Exec{}, infinite, infinite, {.tolerance = 0.1});
  CHECK(std::isnan(dense(infinite)(0, 0)));
  CHECK_REFUSED("tolerance is 0", Plan(Exec{}, view_of(eye(2)), {.tolerance = 0}));
}

TEST_CASE("each matrix of a batch stops by itself, and one without full rank at the step limit") {
  const NewtonSchulz options{.steps = 30, .engine = EngineKind::portable, .tolerance = 1e-9};
  Dense all = with_condition(8, 20, 2);
  for (const Dense& next : {with_condition(8, 20, 1e5), Dense{8, 20}})
    all.values.insert(all.values.end(), next.values.begin(), next.values.end());
  all.rows = 24;
  const auto batch = fill(Kokkos::View<double***, Right>("batch", 3, 8, 20), all);
  CHECK(orthogonalize(Exec{}, batch, batch, options).steps == 30);
  std::vector<int> steps;
  for (const Index first : {0, 8, 16}) {
    const auto one = view_of<double>(rows_of(all, first, 8));
    steps.push_back(orthogonalize(Exec{}, one, one, options).steps);
    CHECK(dense(one) == rows_of(dense(batch), first, 8));
  }
  CHECK((steps[0] < steps[1] && steps[1] < steps[2]));
}

// With the short side as the rows.
Dense plain_aol(const Dense& a) {
  const Dense r = a * transpose(a);
  Dense x = tabulate(a.rows, a.cols, [&](Index i, Index j) {
    double sum = 0;
    for (Index k = 0; k < r.cols; ++k) sum += std::abs(r(i, k));
    return sum == 0 ? 0 : a(i, j) / std::sqrt(sum);
  });
  for (int step = 0; step < 4; ++step) {
    const auto [c1, c3, c5] = Schedule::named("aol")[step];
    const Dense gram = x * transpose(x);
    x = c1 * x + (c3 * gram + c5 * (gram * gram)) * x;
  }
  return x;
}

TEST_CASE("AOL scaling is that of a plain loop, in any layout and precision") {
  for (const auto& [rows, cols] : {std::pair(60, 150), {150, 60}, {50, 50}}) {
    Dense a = noise(rows, cols, 2);
    for (Index j = 0; j < cols; ++j) a(3, j) = 0;
    const Dense expected = rows > cols ? transpose(plain_aol(transpose(a))) : plain_aol(a);
    for (const Precision precision : precisions()) {
      INFO(a.rows, " x ", a.cols, " in ", name_of(precision));
      const auto check = [&](const auto& view) {
        orthogonalize(Exec{}, view, view, {.precision = precision, .scaling = Scaling::aol});
        const double bound = precision == Precision::bf16 ? 0.06 : 0.01;
        CHECK(error(dense(view), expected) < (precision == Precision::fp64 ? 1e-11 : bound));
      };
      check(view_of<double>(a));
      check(view_of<double, Left>(a));
    }
  }
}

TEST_CASE("a variant runs on every engine, in single steps and in Gram runs") {
  const Dense a = noise(130, 70, 1);
  const Dense expected = exact_ns(a);
  for (const Precision precision : precisions()) {
    for (const std::string_view name : spellings(EngineKind{}).names) {
      const auto engine = parse<EngineKind>(name);
      if (name != "auto" && !runs_here(engine, precision)) continue;
      for (const std::vector<int>& runs : {std::vector<int>{}, {2, 2, 1}}) {
        INFO(name, " in ", name_of(precision), ", ", runs.size(), " runs");
        const auto view = view_of<double>(a);
        const NewtonSchulz options{
            .precision = precision, .runs = runs, .engine = engine, .variant = own_jordan()};
        CHECK(orthogonalize(Exec{}, view, view, options).step_products == 5);
        const double bound = precision == Precision::bf16 ? 0.1 : 0.01;
        CHECK(error(dense(view), expected) < (precision == Precision::fp64 ? 1e-11 : bound));
      }
    }
  }
}

TEST_CASE("a variant may take traces and norms, each of its own matrix") {
  // It divides X by a number made of all three, so any of them that is wrong shows.
  const Variant scaling("scaling", 1, [](const auto& engine, const auto& step) {
    engine.assign(step.t, step.r + identity());
    const double sum = engine.value(trace(step.t)) + engine.value(frobenius_norm(step.r)) +
                       engine.value(infinity_norm(step.r));
    engine.assign(step.h, 1 / sum * identity());
  });
  const auto stack = fill(Kokkos::View<float***, Right>("stack", 9, 5, 20), noise(45, 20, 3));
  orthogonalize(Exec{}, stack, stack, {.precision = Precision::fp32, .variant = scaling});
  for (Index m = 0; m < 9; ++m) {
    const Dense a = rows_of(noise(45, 20, 3), 5 * m, 5);
    const Dense x = 1 / norm(a) * a, r = x * transpose(x);
    const Dense sums =
        tabulate(5, 5, [&](Index i, Index j) { return std::abs(r(i, j)); }) * filled(5, 1, 1);
    CHECK(error(rows_of(dense(stack), 5 * m, 5),
                1 / (6 + norm(r) + std::ranges::max(sums.values)) * x) < 1e-6);
  }
}

TEST_CASE("a variant's step has maps, row norms and scratch") {
  const Dense a = noise(5, 20, 3);
  Dense x = 1 / norm(a) * a;
  for (int step = 0; step < 2; ++step) {
    const Dense r = x * transpose(x);
    x = tabulate(5, 20, [&](Index i, Index j) { return x(i, j) / norm(rows_of(r, i, 1)); });
  }
  const auto view = view_of(a);
  orthogonalize(Exec{}, view, view, {.variant = row_scaling()});
  CHECK(error(dense(view), x) < 1e-6);
}

TEST_CASE("QDWH gives the SVD's polar factor to a tolerance, in few steps") {
  const Variant qdwh(Qdwh{});
  for (const auto& [rows, cols] : {std::pair(40, 110), {110, 40}, {100, 100}, {2, 2}}) {
    for (const double condition : {1.01, 1e3, 1e12}) {
      const Dense a = 1e-20 * with_condition(rows, cols, condition);
      int former_steps = 0;
      for (const double tolerance : {1e-2, 1e-13}) {
        INFO(rows, " x ", cols, " of condition ", condition, ", to ", tolerance);
        const auto view = view_of<double>(a);
        const Choice taken =
            orthogonalize(Exec{}, view, view, {.tolerance = tolerance, .variant = qdwh});
        const Svd result(dense(view));
        CHECK(std::max(result.sigma.front() - 1, 1 - result.sigma.back()) < tolerance);
        CHECK(error(dense(view), polar_factor(a)) < tolerance + 1e-15 * condition);
        CHECK((taken.steps > former_steps && taken.reported_flops > 0));
        CHECK(taken.steps <= (rows == 2 ? 8 : 6));  // an estimate from two entries may be too high
        former_steps = taken.steps - 1;
      }
    }
  }
}

TEST_CASE("QDWH outlasts a wrong estimate, and keeps each matrix's zeros and NaNs to itself") {
  // Kahan's matrix: its diagonal is far above its least singular value.
  const Dense kahan = tabulate(30, 30, [](Index i, Index j) {
    return std::pow(0.9, j) * (i == j ? 1 : j < i ? -std::sqrt(0.19) : 0);
  });
  const auto wide = view_of<double>(kahan);
  CHECK(orthogonalize(Exec{}, wide, wide, {.variant = Variant(Qdwh{})}).steps > 6);
  CHECK(error(dense(wide), polar_factor(kahan)) < 1e-9);

  const Dense ordinary = noise(5, 8, 1), low = noise(5, 1, 2) * noise(1, 8, 3);
  const auto stack =
      fill(Kokkos::View<float***, Right>("stack", 4, 5, 8), tabulate(20, 8, [&](Index i, Index j) {
             return i < 5 ? 0 : i == 7 ? NAN : i < 15 ? ordinary(i % 5, j) : low(i % 5, j);
           }));
  orthogonalize(Exec{}, stack, stack, {.variant = Variant(Qdwh{})});
  const Dense all = dense(stack), completed = rows_of(all, 15, 5);
  CHECK(norm(rows_of(all, 0, 5)) == 0);
  CHECK(std::isnan(all(5, 0)));
  CHECK(error(rows_of(all, 10, 5), polar_factor(ordinary)) < 1e-5);
  CHECK(error(completed * transpose(completed) * low, low) < 1e-5);
  CHECK(Svd(completed).sigma[0] < 1 + 1e-5);
}

TEST_CASE("a variant's mistakes are refused when it is made") {
  CHECK_REFUSED("step 0 of variant \"v\": it never assigns to h",
                Variant("v", 1, [](const auto& e, const auto& s) { e.assign(s.t, 2 * s.r); }));
  CHECK_REFUSED("reads a matrix before",
                Variant("v", 1, [](const auto& e, const auto& s) { e.assign(s.h, 2 * s.t); }));
  CHECK_REFUSED(
      "both a schedule and the variant",
      Plan(Exec{}, view_of(eye(2)), {.schedule = Schedule::named("you"), .variant = own_jordan()}));
}

}  // namespace
}  // namespace kmuon::test
