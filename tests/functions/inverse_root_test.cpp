// Inverse roots, against LAPACK's decomposition in fp64.
#include "on_gpu.hpp"
#include "support/views.hpp"

namespace kmuon::test {
namespace {

TEST_SUITE_BEGIN("functions");

Dense with_eigenvalues(Index side, unsigned seed, const std::function<double(Index)>& value) {
  Svd basis(noise(side, side, seed));
  basis.vt = transpose(basis.u);
  const Dense a = basis.with(value);
  return 0.5 * (a + transpose(a));
}

Dense conditioned(Index side, double condition, unsigned seed = 1) {
  return with_eigenvalues(side, seed, [=](Index k) {
    return std::pow(condition, -static_cast<double>(k) / std::max<double>(1, side - 1.0));
  });
}

Dense exact_root(const Dense& a, int p) {
  const Svd svd(a);
  return svd.with([&](Index k) { return std::pow(svd.sigma[k], -1.0 / p); });
}

struct Roots {
  Dense all;
  std::vector<RootReport> reports;

  [[nodiscard]] Dense operator[](Index i) const { return rows_of(all, i * all.cols, all.cols); }
};

template <class T = double, class Layout = Right>
Roots roots_of(const std::vector<Dense>& matrices, int p, const InverseRoot& options = {}) {
  const Index side = matrices[0].rows, count = std::ssize(matrices);
  using Stack = Kokkos::View<T***, Layout>;
  const Stack input("input", count, side, side), output("output", count, side, side);
  fill(input, tabulate(count * side, side,
                       [&](Index i, Index j) { return matrices[i / side](i % side, j); }));
  const auto reports = inverse_root(Exec{}, input, output, p, options);
  return {dense(output), reports};
}

TEST_CASE("inverse roots are those of an eigendecomposition, on every engine") {
  const std::vector matrices{conditioned(37, 300), 0x1p40 * conditioned(37, 10, 2), eye(37)};
  for (int kind = 0; kind <= static_cast<int>(EngineKind::amx); ++kind) {
    for (const Precision precision : {Precision::fp32, Precision::fp64}) {
      const auto engine = static_cast<EngineKind>(kind);
      if (engine != EngineKind::automatic && !runs_here(engine, precision)) continue;
      const double tolerance = precision == Precision::fp32 ? 1e-3 : 1e-11;
      for (const int p : {1, 2, 4}) {
        INFO(name_of(engine), " ", name_of(precision), " p = ", p);
        const Roots roots = roots_of(matrices, p, {tolerance, 0, precision, engine});
        for (Index i = 0; i < 3; ++i) {
          CHECK(roots.reports[i].converged());
          CHECK(roots.reports[i].precision == precision);
          CHECK(error(roots[i], exact_root(matrices[i], p)) < tolerance);
        }
      }
    }
  }
}

TEST_CASE("a root that is reported as converged has its residual, and any other is NaNs") {
  int converged = 0, failed = 0;
  for (unsigned seed = 0; seed < 60; ++seed) {
    const int p = 1 << seed % 3;
    const Index side = std::array{1, 2, 9, 50}[seed % 4];
    const double tolerance = std::pow(0.1, 2 + seed % 7);
    const Dense a = std::pow(1e20, seed % 5 - 2.0) * conditioned(side, std::pow(2, seed), seed);
    INFO("seed ", seed);
    const Roots root = roots_of<double, Left>({a}, p, {.tolerance = tolerance});
    if (!root.reports[0].converged()) {
      ++failed;
      CHECK(std::pow(2, seed) * 1e-15 > tolerance);
      CHECK(std::ranges::all_of(root.all.values, [](double x) { return std::isnan(x); }));
      continue;
    }
    ++converged;
    Dense product = a;
    for (int i = 0; i < p; ++i) product = i % 2 == 0 ? root.all * product : product * root.all;
    CHECK(norm(product - eye(side)) / std::sqrt(side) < 2 * tolerance);
  }
  CHECK(converged > 30);
  CHECK(failed > 5);
}

TEST_CASE("each bad matrix of a batch is named for its fault, and spoils no other") {
  const Dense good = conditioned(20, 100);
  Dense infinite = good, lopsided = good;
  infinite(3, 3) = INFINITY;
  lopsided(2, 5) += 0.1;
  const auto last_is = [](double value) {
    return with_eigenvalues(20, 3, [=](Index k) { return k == 19 ? value : 1; });
  };
  const Dense singular = tabulate(20, 20, [](Index i, Index j) { return i == j && i > 0; });
  const std::vector matrices{infinite, lopsided,  last_is(-0.5), last_is(-1e-9),
                             singular, -1 * good, Dense{20, 20}, good};
  for (const int p : {1, 2, 4}) {
    const Roots roots = roots_of(matrices, p);
    const auto [on_gpu, reports] = roots_on_gpu(matrices, p, {});
    for (const Roots& found : {roots, Roots{on_gpu, reports}}) {
      CHECK(found.reports[0].status == RootStatus::not_finite);
      CHECK(found.reports[1].status == RootStatus::not_symmetric);
      for (Index i = 2; i < 7; ++i)
        CHECK(found.reports[i].status == RootStatus::not_positive_definite);
      for (Index i = 0; i < 7; ++i) CHECK(std::isnan(found[i](7, 1)));
      CHECK(error(found[7], exact_root(good, p)) < 1e-6);
    }
  }
}

TEST_CASE("a root that its type cannot hold is reported") {
  CHECK(roots_of<Float16>({1e-5 * eye(2)}, 1).reports[0].status == RootStatus::not_finite);
  CHECK(roots_of<float>({1e-39 * eye(2)}, 1, {.tolerance = 1e-3}).reports[0].status ==
        RootStatus::not_finite);
  CHECK(error(roots_of<Float16>({0x1p-15 * eye(9)}, 1).all, 0x1p15 * eye(9)) < 1e-3);
}

TEST_CASE("a ridge makes a singular matrix definite") {
  const Dense g = noise(30, 4, 1), a = g * transpose(g);
  CHECK_FALSE(roots_of({a}, 2).reports[0].converged());
  CHECK(error(roots_of({a}, 2, {.ridge = 0.01}).all, exact_root(a + 0.01 * eye(30), 2)) < 1e-6);
}

TEST_CASE("floats take fp64 only where fp32 cannot reach the tolerance") {
  const Dense easy = conditioned(40, 10), hard = dense(view_of(conditioned(40, 1e6)));
  CHECK(roots_of<float>({easy}, 4, {.tolerance = 1e-4}).reports[0].precision == Precision::fp32);
  CHECK(roots_of<float>({hard}, 4, {.tolerance = 1e-4, .precision = Precision::fp32})
            .reports[0]
            .status != RootStatus::converged);
  const Roots retried = roots_of<float>({hard}, 4, {.tolerance = 1e-4});
  CHECK(retried.reports[0].precision == Precision::fp64);
  CHECK(error(retried.all, exact_root(hard, 4)) < 1e-4);
  CHECK(roots_of({easy}, 4, {.tolerance = 1e-30}).reports[0].status == RootStatus::not_converged);
}

TEST_CASE("an engine takes inverse roots in the caller's scratch") {
  Engine<Exec, Precision::fp64> engine;
  const Dense a = conditioned(12, 50);
  const auto [rows, cols] = InverseRoot::scratch(12);
  const auto input = view_of<double>(a);
  const auto root = view_of<double, Left>(a);
  const auto scratch = view_of<double>(filled(rows, cols, NAN));
  const auto take = [&](const auto& result, const auto& room) {
    return inverse_root(engine, symmetric(input), general(result), 2, {}, general(room));
  };
  CHECK(take(root, scratch)[0].converged());
  CHECK(error(dense(root), exact_root(a, 2)) < 1e-6);
  CHECK_REFUSED("the scratch is 12 x 12", take(root, view_of<double>(a)));
  CHECK_REFUSED("must not overlap", take(input, scratch));
}

TEST_CASE("a bad call for inverse roots is refused by cause") {
  const auto a = view_of(eye(3)), root = view_of(eye(3)), wide = view_of(Dense{3, 4});
  CHECK_REFUSED("p is 3; expected 1, 2 or 4", inverse_root(Exec{}, a, root, 3));
  CHECK_REFUSED("the tolerance is 0", inverse_root(Exec{}, a, root, 2, {.tolerance = 0}));
  CHECK_REFUSED("the ridge", inverse_root(Exec{}, a, root, 2, {.ridge = -1}));
  CHECK_REFUSED("expected fast, fp32 or fp64",
                inverse_root(Exec{}, a, root, 2, {.precision = Precision::bf16}));
  CHECK_REFUSED("expected a square matrix", inverse_root(Exec{}, wide, root, 2));
  CHECK_REFUSED("the output is", inverse_root(Exec{}, a, wide, 2));
  CHECK_REFUSED("the output overlaps the input", inverse_root(Exec{}, a, a, 2));
}

}  // namespace
}  // namespace kmuon::test
