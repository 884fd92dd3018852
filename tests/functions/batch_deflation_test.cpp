// Deflation as a GPU takes it.
#include "on_gpu.hpp"
#include "search/structured.hpp"
#include "support/events.hpp"
#include "support/views.hpp"

namespace kmuon::test {
namespace {

TEST_SUITE_BEGIN("functions");

Dense falling_like(const Svd& svd, double power) {
  return svd.with([=](Index k) { return std::pow(k + 1, -power); });
}

// Its last left singular vector is at right angles to the 64 rows that the sweeps may start from.
Dense with_hidden_value(Svd svd, double sigma) {
  const Index side = svd.u.rows;
  const Svd start(tabulate(side, side, [](Index i, Index j) {
    return i < 64 ? detail::deflation::RandomSign{0}(i, j) : 0;
  }));
  const Dense mirror = rows_of(start.vt, side - 1, 1) - rows_of(transpose(svd.u), side - 1, 1);
  svd.u = svd.u - 2 / (norm(mirror) * norm(mirror)) * (transpose(mirror) * (mirror * svd.u));
  return svd.with([&](Index k) { return k == side - 1 ? sigma : std::pow(k + 1, -1); });
}

TEST_CASE("a GPU deflates in every precision, wide or tall, with two steps saved or more") {
  const Svd svd(noise(97, 150, 1));
  for (const Dense& input : {falling_like(svd, 1), transpose(falling_like(svd, 2.5))}) {
    const Dense exact = exact_ns(input);
    for (const Precision precision :
         {Precision::bf16, Precision::fp16, Precision::fp32, Precision::fp64}) {
      INFO(name_of(precision), ", ", input.rows, " rows");
      const Dense plain = as_on_gpu({input}, {.precision = precision}).front().result;
      const Orthogonalized one = deflated_on_gpu(input, precision);
      // In 16 bits the steps are fixed. The tall input falls steeply enough to save another.
      CHECK(one.taken.saved_steps == (precision >= Precision::fp32 && input.rows == 150 ? 3 : 2));
      CHECK(one.taken.deflated_pairs > 0);
      CHECK(error(one.result, exact) < 0.003 + 2 * error(plain, exact));
    }
  }
}

TEST_CASE("each matrix of a batch takes its own way, also after a failed proof or beside a NaN") {
  const Svd svd(noise(200, 300, 3));
  Dense spoiled = falling_like(svd, 1);
  spoiled(3, 4) = NAN;
  const std::vector<std::pair<Dense, int>> cases{{noise(200, 300, 0), 1},
                                                 {falling_like(svd, 1), 2},
                                                 {falling_like(svd, 2), 3},
                                                 {with_hidden_value(svd, 0.09), 1},
                                                 {with_hidden_value(svd, 0.01), 2},
                                                 {spoiled, 0},
                                                 {Dense{200, 300}, 3},
                                                 {with_hidden_value(svd, 0.4), 0}};
  std::vector<Dense> inputs(cases.size());
  std::ranges::transform(cases, inputs.begin(), [](const auto& one) { return one.first; });
  for (const std::vector<int>& runs : {std::vector{3, 2}, {2, 2, 1}}) {  // which end in X, and in Y
    const NewtonSchulz options{
        .precision = Precision::fp64, .runs = runs, .deflation = Deflation::on};
    const std::vector<Orthogonalized> all = as_on_gpu(inputs, options);
    for (std::size_t i = 0; i < cases.size(); ++i) {
      INFO("matrix ", i, " in ", runs.size(), " runs");
      CHECK(all[i].taken.saved_steps == cases[i].second);
      const auto view = view_of<double>(inputs[i]);
      const Choice alone = orthogonalize(Exec{}, view, view, options);
      CHECK(all[i].taken.saved_steps == alone.saved_steps);
      if (i == 5) {
        CHECK(std::ranges::all_of(all[i].result.values, [](double x) { return std::isnan(x); }));
      } else if (i == 6) {
        CHECK(all[i].result == inputs[i]);
      } else {
        CHECK(error(all[i].result, exact_ns(inputs[i])) < 0.005);
        CHECK(error(all[i].result, dense(view)) < 1e-5);
      }
    }
  }
}

TEST_CASE("in 16 bits, neighbours share their launches, and a failed check starts again") {
  const Svd svd(noise(74, 227, 3));
  const std::vector inputs{noise(74, 227, 0), falling_like(svd, 1), falling_like(svd, 2),
                           moved_weak_pair(), falling_like(svd, 1.5)};
  const NewtonSchulz plain{.precision = Precision::fp16};
  std::vector<Orthogonalized> all;
  const Events events = events_of(
      [&] { all = as_on_gpu(inputs, {.precision = Precision::fp16, .deflation = Deflation::on}); });
  CHECK(std::ranges::count(events.kernels, "kmuon::algebra::jacobi") == 1);
  // The residuals. Then, once for the last four matrices, two for their pairs and two for the
  // proof.
  CHECK(std::ranges::count(events.kernels, "kmuon::algebra::measure") == 1 + 2 + 2);
  CHECK(std::ranges::count(events.kernels, "kmuon::ns::normalize") == 2);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    INFO("matrix ", i);
    CHECK(all[i].taken.saved_steps == (i == 0 || i == 3 ? 0 : 2));
    const Dense exact = exact_ns(inputs[i]);
    CHECK(error(all[i].result, exact) <
          0.003 + 2 * error(as_on_gpu({inputs[i]}, plain).front().result, exact));
  }
}

TEST_CASE("a GPU's deflation keeps the function of any schedule") {
  const Svd svd(noise(80, 120, 2));
  const Dense input = falling_like(svd, 2);
  int saved = 0;
  for (const std::string_view name : Schedule::names()) {
    const Schedule schedule = Schedule::named(name);
    INFO(name);
    const Orthogonalized one =
        as_on_gpu({input},
                  {.schedule = schedule, .precision = Precision::fp64, .deflation = Deflation::on})
            .front();
    CHECK(error(one.result, exact_ns(input, polynomials_of(schedule))) < 0.007);
    saved += int{one.taken.saved_steps > 0};
  }
  CHECK(saved >= 6);
}

TEST_CASE("a GPU's clusters of equal singular values may be larger than its block") {
  const Svd svd(noise(100, 130, 4));
  for (const Index size : {1, 31, 32, 40, 63, 64, 65, 100}) {
    const Dense input = svd.with([&](Index k) { return k < size ? 1 : 0.01; });
    INFO(size, " values");
    CHECK(deflated_on_gpu(input).taken.deflated_pairs == (size < 64 ? size : 0));
    const Orthogonalized in_fp32 = deflated_on_gpu(input, Precision::fp32);
    // Its block of 32 settles all but one. Of 32 equal values, that one leaves no step to save.
    CHECK(in_fp32.taken.deflated_pairs == (size == 32 ? 0 : 31));
    CHECK(error(in_fp32.result, exact_ns(input)) < 0.005);
  }
}

}  // namespace
}  // namespace kmuon::test
