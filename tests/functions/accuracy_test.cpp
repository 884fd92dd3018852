#include <map>
#include <random>

#include "on_gpu.hpp"
#include "support/views.hpp"

namespace kmuon::test {
namespace {

TEST_SUITE_BEGIN("functions");

template <class T = float>
Dense ns(const Dense& a, const NewtonSchulz& options = {}) {
  const auto output = view_of<T>(filled(a.rows, a.cols, NAN));
  orthogonalize(Exec{}, view_of<T>(a), output, options);
  return dense(output);
}

std::map<std::string, Dense> hard_inputs(Index rows, Index cols) {
  const Dense gaussian = noise(rows, cols, 0);
  const Svd svd(gaussian);
  const auto entries = [&](const auto& entry) { return tabulate(rows, cols, entry); };
  const auto falling = [](double decades, Index i, Index count) {
    return std::pow(10, -decades * static_cast<double>(i) / static_cast<double>(count - 1));
  };
  const double total = norm(gaussian);
  return {
      {"gaussian", gaussian},
      {"sigma = 1/k", svd.with([](Index k) { return std::pow(k + 1, -1); })},
      {"sigma = 1/k^2", svd.with([](Index k) { return std::pow(k + 1, -2); })},
      {"geometric to 1e-6", svd.with([&](Index k) { return falling(6, k, std::min(rows, cols)); })},
      {"rank 8", svd.with([](Index k) { return k < 8; })},
      {"rank 1", svd.with([](Index k) { return k < 1; })},
      {"all ones", filled(rows, cols, 1)},
      {"ones, one row tripled", entries([](Index i, Index) { return i == 0 ? 3 : 1; })},
      {"ones, 1% zeros", entries([&](Index i, Index j) { return gaussian(i, j) < 2.326; })},
      {"4 rows repeated", entries([&](Index i, Index j) { return gaussian(i % 4, j); })},
      {"40 columns in use",
       entries([&](Index i, Index j) { return j % 39 == 0 ? gaussian(i, j) : 0; })},
      {"rows 1 to 1e-4",
       entries([&](Index i, Index j) { return gaussian(i, j) * falling(4, i, rows); })},
      {"columns 1 to 1e-4",
       entries([&](Index i, Index j) { return gaussian(i, j) * falling(4, j, cols); })},
      {"one huge entry",
       entries([&](Index i, Index j) { return i + j == 0 ? total : gaussian(i, j); })},
  };
}

// What `fast` is for this shape here; any other precision is itself.
Precision resolved(Precision precision, const Dense& a) {
  return detail::choose({.precision = precision}, a.rows, a.cols, detail::processor_of<Exec>)
      .precision;
}

TEST_CASE("fast keeps the accuracy promise, as it is here and as it is on a GPU") {
  for (const auto& shape : {std::pair(384, 1536), {32, 96}, {200, 200}, {301, 67}}) {
    for (const auto& input : hard_inputs(shape.first, shape.second)) {
      const Dense exact = exact_ns(input.second);
      const double largest = spectral_norm(exact);
      const auto check = [&](const Dense& actual, const char* way) {
        INFO(input.first, " at ", shape.first, " x ", shape.second, doctest::String(way));
        CHECK(error(actual, exact) <= 0.05);
        CHECK(spectral_norm(actual) <= largest + 0.05);
      };
      check(ns(input.second), "");
      check(as_on_gpu({input.second}, {}).front().result, ", as on a GPU");
      if (shape.first > 32) check(deflated_on_gpu(input.second).result, ", deflated as on a GPU");
    }
  }
}

TEST_CASE("fp64 is the polynomial of the singular values, whatever the engine and the runs") {
  const std::vector<std::vector<int>> runs{{}, {1, 1, 1, 1, 1}, {2, 2, 1}, {1, 4}, {3, 2}, {5}};
  for (const auto& shape : {std::pair(40, 130), {70, 70}, {90, 33}}) {
    for (const auto& input : hard_inputs(shape.first, shape.second)) {
      const Dense exact = exact_ns(input.second);
      for (std::size_t i = 0; i < runs.size(); ++i) {
        INFO(input.first, " at ", shape.first, " x ", shape.second, ", runs ", i);
        const EngineKind engine = i % 2 == 0 ? EngineKind::automatic : EngineKind::portable;
        CHECK(error(ns<double>(input.second,
                               {.precision = Precision::fp64, .runs = runs[i], .engine = engine}),
                    exact) < 1e-10);
      }
    }
  }
}

TEST_CASE("every precision and algorithm is right on seeded shapes") {
  const std::map<Precision, double> bounds{{Precision::int16, 2e-3},
                                           {Precision::bf16, 0.1},
                                           {Precision::fp16, 0.01},
                                           {Precision::fp32, 2e-4},
                                           {Precision::fp64, 1e-7}};
  std::mt19937 random(7);
  for (int trial = 0; trial < 25; ++trial) {
    const Index rows = 1 + static_cast<Index>(random() % 150);
    const Dense a = noise(rows, 1 + static_cast<Index>(random() % 150), trial);
    const Dense exact = exact_ns(a);
    for (const Precision precision : precisions()) {
      for (const Algorithm algorithm : {Algorithm::standard, Algorithm::gram}) {
        INFO(a.rows, " x ", a.cols, " ", name_of(precision), " ", name_of(algorithm));
        CHECK(error(ns(a, {.precision = precision, .algorithm = algorithm}), exact) <
              bounds.at(resolved(precision, a)));
      }
    }
  }
}

TEST_CASE("inputs that broke other implementations") {
  for (const Precision precision : precisions()) {
    INFO(name_of(precision));
    const bool half =
        detail::size_of(detail::storage_type(resolved(precision, Dense{512, 1408}))) == 2;
    const double bound = half ? 0.03 : 0.005;
    const NewtonSchulz usual{.precision = precision};
    const NewtonSchulz no_eps{.eps = 0, .precision = precision};
    const Dense direction{1, 2, {0.417862, 0.557149}};

    CHECK(error(ns(eye(2), usual), 1.108111 * eye(2)) < bound);
    CHECK(error(ns(1e-12 * eye(2), usual), 0.00484875 * eye(2)) < bound);
    CHECK(error(ns(1e-12 * eye(2), no_eps), 1.108111 * eye(2)) < bound);
    CHECK(error(ns(1e5 * eye(2), usual), 1.108111 * eye(2)) < bound);
    for (const double scale : {1e20, 1e-30, 8e37, 0x1p-149}) {
      CHECK(error(ns(scale * Dense{1, 2, {3, 4}}, no_eps), direction) < bound);
    }
    for (const double scale : {1e200, 1e-200, 4e307, 0x1p-1074}) {
      CHECK(error(ns<double>(scale * Dense{1, 2, {3, 4}}, no_eps), direction) < bound);
    }
    CHECK(error(ns(filled(512, 1408, 1), usual), filled(512, 1408, 0.000820248)) < bound);
    CHECK(error(ns(filled(1, 512, 1), usual), filled(1, 512, 0.030778)) < bound);
    CHECK(ns(Dense{70, 90}, usual) == Dense{70, 90});
    CHECK(ns(Dense{70, 90}, no_eps) == Dense{70, 90});
    CHECK(ns(Dense{0, 5}, usual) == Dense{0, 5});
  }
}

TEST_CASE("a schedule repeats its last entry, and never cycles") {
  const Schedule schedule{{2, -1, 0}, {1.5, -0.5, 0}};
  CHECK(error(ns(eye(2), {.schedule = schedule, .steps = 3}), 0.999953 * eye(2)) < 1e-5);
  const Dense a = noise(20, 50, 1);
  CHECK(error(ns(a, {.schedule = schedule}), exact_ns(a, {{2, -1, 0}, {1.5, -0.5, 0}})) < 1e-5);
  CHECK(error(ns(a, {.steps = 0}), 1 / norm(a) * a) < 1e-6);
  CHECK(error(ns(a, {.steps = 12}), exact_ns(a, jordan(12))) < 5e-3);
}

TEST_CASE("the residual is the distance from orthogonality on the short side") {
  const Dense a = noise(9, 30, 1);
  const double expected = norm(a * transpose(a) - eye(9)) / 3;
  CHECK(residual(Exec{}, view_of(a)) == doctest::Approx(expected));
  CHECK(residual(Exec{}, view_of<double>(transpose(a))) == doctest::Approx(expected));
  const auto converged = view_of<double>(a);
  orthogonalize(Exec{}, converged, converged,
                {.schedule = {{1.5, -0.5, 0}}, .steps = 20, .precision = Precision::fp64});
  CHECK(residual(Exec{}, converged) < 1e-12);
}

}  // namespace
}  // namespace kmuon::test
