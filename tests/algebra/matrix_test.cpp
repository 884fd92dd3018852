// Real and complex matrices on every engine, in seeded layouts, against plain fp64 loops.
#include "support/named.hpp"

namespace kmuon::test {
namespace {

TEST_SUITE_BEGIN("algebra");

template <class T, Precision P>
void check_matrices(double tolerance) {
  for_extents(
      "bijk",
      {{{'b', 300}, {'i', 3}, {'j', 3}, {'k', 3}}, {{'b', 19}, {'i', 16}, {'j', 13}, {'k', 16}}},
      [=](std::mt19937& random, ByLetter n) {
        n['s'] = n['i'];
        const Scattered<T> a(random, "bik", n), b(random, "jk", n), c(random, "bij", n),
            r(random, "bis", n);
        const Scattered<detail::Real<T>> rows(random, "bi", n), cols(random, "j", n),
            norms(random, "b", n);
        const auto x = general(a.template view<3>()), y = general(c.template view<3>());
        const auto product = x * adjoint(general(b.template view<2>()));
        const auto product_at = [&](At at) {
          return sum_over("k", n, at, [&](At i) { return a(i) * std::conj(b(i)); });
        };
        check_engines<P>(
            c, tolerance, [&](const auto& engine) { engine.assign(y, product / 4 - y); },
            [&](At at) { return product_at(at) / 4.0 - c(at); });
        const auto scaled =
            diagonal(rows.template view<2>()) * y * diagonal(cols.template view<1>());
        check_engines<P>(
            c, tolerance, [&](const auto& engine) { engine.assign(y, scaled + product); },
            [&](At at) { return rows(at) * c(at) * cols(at) + product_at(at); });
        check_engines<P>(
            r, tolerance,
            [&](const auto& engine) {
              engine.assign(symmetric(r.template view<3>()), gram(x) - 2 * identity());
            },
            [&](At at) {
              ByLetter other = at;
              other['i'] = at.at('s');
              return sum_over("k", n, at,
                              [&](At i) {
                                other['k'] = i.at('k');
                                return a(i) * std::conj(a(other));
                              }) -
                     (at.at('i') == at.at('s') ? 2.0 : 0.0);
            });
        c.restore();
        check_engines<P>(
            norms, tolerance,
            [&](const auto& engine) {
              engine.assign(norms.template view<1>(), frobenius_norm(product - y));
            },
            [&](At at) {
              return std::sqrt(
                  sum_over("ij", n, at, [&](At i) { return std::norm(product_at(i) - c(i)); }));
            });
      });
}

TEST_CASE("matrices are divided, scaled on both sides and measured, in batches of tiny ones too") {
  check_matrices<float, Precision::fp32>(2e-6);
}

TEST_CASE("so are complex ones, whose Gram matrices are Hermitian") {
  check_matrices<Complex64, Precision::fp32>(2e-6);
  check_matrices<Complex64, Precision::bf16>(1e-2);
  check_matrices<Kokkos::complex<double>, Precision::fp64>(1e-14);
}

TEST_CASE("the trace of a complex product is complex") {
  Engine<Exec> engine;
  const Kokkos::View<Complex64**> z("z", 3, 3);
  engine.assign(general(z), Complex64(0, 2) * identity());
  engine.assign(general(z), Complex64(0, -1) * general(z) - Complex64(-1, -4) * identity());
  CHECK(engine.value(trace(square(general(z)))) == Kokkos::complex<double>(-21, 72));
  CHECK(engine.value(trace(gram(general(z)))) == 75);
  CHECK(engine.value(infinity_norm(general(z))) == 5);
}

TEST_CASE("a tiny matrix has the same bits in a batch as alone") {
  Engine<Exec> engine;
  for (const Index side : {3, 8, 16}) {
    if (side > 8 && !has_cpu_engine()) continue;  // a vendor promises nothing
    const auto stack = [&] {
      return fill(Kokkos::View<float***, Right>("stack", 21, side, side),
                  noise(21 * side, side, 1));
    };
    const auto x = stack(), together = stack(), alone = stack();
    engine.assign(symmetric(together),
                  0.3 * gram(general(x)) + 0.7 * symmetric(together) + identity());
    for (Index m = 0; m < 21; ++m)
      engine.assign(symmetric(alone)[m],
                    0.3 * gram(general(x)[m]) + 0.7 * symmetric(alone)[m] + identity());
    CHECK(dense(together) == dense(alone));
  }
}

}  // namespace
}  // namespace kmuon::test
