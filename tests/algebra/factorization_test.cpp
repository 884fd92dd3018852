// Orthonormal rows and eigenpairs, against their definitions and LAPACK's SVD.
#include "kernels/subjects.hpp"
#include "support/named.hpp"

namespace kmuon::test {
namespace {

TEST_SUITE_BEGIN("algebra");

template <class T>
constexpr Precision precision_for = std::is_same_v<T, float> ? Precision::fp32 : Precision::fp64;
template <class T>
constexpr double factorization_error = std::is_same_v<T, float> ? 3e-6 : 1e-14;

// Calls check(engine, layout) as a user would, and then as a GPU does it.
template <class T, class Check>
void on_threads_and_teams(const Check& check) {
  Engine<Exec, precision_for<T>> engine;
  check(engine, Right{});
  check(engine, Left{});
  auto arena = detail::Arena::in<Exec>();
  const auto teams = detail::make_engine<T>(whole_space<detail::DeviceExecutor<Exec>>(),
                                            EngineKind::portable, precision_for<T>, arena);
  check(teams, Right{});
}

std::vector<Dense> awkward_matrices(Index rows, Index cols) {
  const Dense gaussian = noise(rows, cols, 1);
  return {gaussian,
          Dense{rows, cols},
          filled(rows, cols, 1),
          tabulate(rows, cols, [](Index i, Index j) { return i == j ? -1 : 0; }),
          tabulate(rows, cols, [&](Index i, Index j) { return gaussian(i % 3, j); }),
          Svd(gaussian).with([](Index k) { return std::pow(0.5, k); })};
}

TEST_CASE_TEMPLATE("orthonormal rows span what the first rows span, whatever the rank", T, float,
                   double) {
  for (const auto& shape : {std::pair(1, 1), {5, 5}, {19, 70}, {97, 101}}) {
    for (const Dense& a : awkward_matrices(shape.first, shape.second)) {
      on_threads_and_teams<T>([&]<class Layout>(auto& engine, Layout) {
        const auto view = view_of<T, Layout>(a);
        engine.assign(general(view), orthonormal_rows(general(view)));
        const Dense q = dense(view), whole = a * transpose(q);
        const Dense lower = tabulate(a.rows, a.rows, [&](Index i, Index j) {
          return j > i ? 0 : i == j ? std::abs(whole(i, j)) : whole(i, j);
        });
        CHECK(error(q * transpose(q), eye(a.rows)) < factorization_error<T>);
        CHECK(norm(lower * q - a) <= factorization_error<T> * norm(a));
      });
    }
  }
}

TEST_CASE_TEMPLATE("eigenpairs rebuild the matrix, and their values are those of an SVD", T, float,
                   double) {
  const double extreme = std::is_same_v<T, float> ? 0x1p60 : 0x1p600;
  for (const Index side : {1, 2, 7, 40, 131}) {
    for (const Dense& half : awkward_matrices(side, side)) {
      for (const double scale : {1.0, extreme, 1 / extreme}) {
        if (side > 100 && scale != 1) continue;
        const Dense s = half + transpose(half);
        on_threads_and_teams<T>([&]<class Layout>(auto& engine, Layout) {
          const auto vectors = view_of<T, Layout>(s), values = view_of<T, Layout>(Dense{side, 1});
          engine.assign(Eigenpairs(general(values), general(vectors)),
                        eigenpairs(symmetric(view_of<T>(scale * s))));
          std::vector<double> found = (1 / scale * dense(values)).values;
          const Dense v = dense(vectors);
          const Dense scaled =
              tabulate(side, side, [&](Index i, Index j) { return found[i] * v(i, j); });
          CHECK(std::ranges::is_sorted(found, std::greater{}));
          CHECK(error(v * transpose(v), eye(side)) < factorization_error<T>);
          CHECK(norm(transpose(v) * scaled - s) <= factorization_error<T> * norm(s));
          for (double& value : found) value = std::abs(value);
          std::ranges::sort(found, std::greater{});
          CHECK(norm(Dense{1, side, found} - Dense{1, side, Svd(s).sigma}) <=
                2 * factorization_error<T> * norm(s));  // LAPACK rounds too
        });
      }
    }
  }
}

TEST_CASE("eigenpairs pass on a lone NaN, and reach the ends of a float's range") {
  on_threads_and_teams<float>([&]<class Layout>(auto& engine, Layout) {
    const auto values_of = [&](const Dense& s) {
      const auto vectors = view_of<float, Layout>(s), values = view_of<float, Layout>(Dense{2, 1});
      engine.assign(Eigenpairs(general(values), general(vectors)), eigenpairs(symmetric(vectors)));
      return dense(values);
    };
    CHECK(std::isnan(norm(values_of({2, 2, {2, NAN, NAN, 1}}))));
    for (const double scale : {0x1p-122, 0x1p124})
      CHECK(error(values_of(scale * Dense{2, 2, {3, 4, 4, -3}}), scale * Dense{2, 1, {5, -5}}) <
            1e-6);
  });
}

TEST_CASE_TEMPLATE("the inverse of Cholesky's factor makes rows orthonormal, or drops them", T,
                   float, double) {
  for (const Index rows : {1, 19, 96}) {
    const Dense gaussian = noise(rows, 300, 1);
    // Rows of any size, of which the sixth is a copy of the third.
    const Dense a = tabulate(rows, 300, [&](Index i, Index j) {
      return gaussian(i == 5 ? 2 : i, j) * std::pow(0.9, i);
    });
    on_threads_and_teams<T>([&]<class Layout>(auto& engine, Layout) {
      const auto s = view_of<T, Layout>(a * transpose(a));
      engine.assign(general(s), detail::inverse_cholesky(symmetric(s), 0, 0.01F));
      const Dense inverse = dense(s), q = inverse * a;
      CHECK(inverse ==
            tabulate(rows, rows, [&](Index i, Index j) { return j > i ? 0 : inverse(i, j); }));
      CHECK(error(q * transpose(q), tabulate(rows, rows, [](Index i, Index j) {
                    return i == j && i != 5;
                  })) < factorization_error<float>);
    });
  }
}

TEST_CASE("rows are sorted by their keys, stably, with NaNs last") {
  constexpr std::array values{1.0, double{NAN}, 3.0, 1.0, -2.0};
  const Dense a = noise(35, 70, 1);
  const Dense keys = tabulate(35, 1, [&](Index i, Index) { return values.at(i % 5); });
  std::vector<Index> order;
  for (const std::vector<Index>& equal : {std::vector<Index>{2}, {0, 3}, {4}, {1}}) {
    for (Index i = 0; i < a.rows; ++i) {
      if (std::ranges::count(equal, i % 5) > 0) order.push_back(i);
    }
  }
  on_threads_and_teams<float>([&]<class Layout>(auto& engine, Layout) {
    const auto sorted = view_of<float, Layout>(a);
    engine.assign(general(sorted), sorted_rows(general(view_of(a)), general(view_of(keys))));
    CHECK(dense(sorted) == tabulate(35, 70, [&](Index i, Index j) { return a(order.at(i), j); }));
  });
}

TEST_CASE("so many rows that their panels have panels become orthonormal, and keep their spans") {
  const Engine<Exec, Precision::fp64> engine;
  const Dense a = noise(530, 541, 1), probe = noise(530, 2, 2);
  const auto view = view_of<double>(a);
  engine.assign(general(view), orthonormal_rows(general(view)));
  const Dense q = dense(view);
  CHECK(error(q * (transpose(q) * probe), probe) < factorization_error<double>);
  for (const Index i : {0, 31, 32, 63, 64, 511, 512, 529}) {
    const Dense shares = q * transpose(rows_of(a, i, 1));
    CHECK(shares(i, 0) > 0);
    CHECK(norm(rows_of(shares, i + 1, 529 - i)) < factorization_error<double> * norm(shares));
  }
}

TEST_CASE("a factorization has the same bits in a batch as alone, and a NaN stays in its matrix") {
  for (const Index n : {20, 100}) {
    Dense all = noise(5 * n, n, 1);
    all(2 * n + 1, 1) = NAN;
    using Stack = Kokkos::View<float***, Right>;
    Engine<Exec> engine;
    const auto factored = [&](Index together) {
      const Stack a = fill(Stack("a", 5, n, n), all), s("s", 5, n, n), values("values", 5, n, 1);
      engine.assign(symmetric(s), symmetric(general(a) + transposed(general(a))));
      for (Index m = 0; m < 5; m += together) {
        const auto some = [&](const auto& batch) { return together == 1 ? batch[m] : batch; };
        engine.assign(some(general(a)), orthonormal_rows(some(general(a))));
        engine.assign(Eigenpairs(some(general(values)), some(general(s))),
                      eigenpairs(some(symmetric(s))));
      }
      return std::array{dense(a), dense(s), dense(values)};
    };
    const std::array batch = factored(5), alone = factored(1);
    for (std::size_t i = 0; i < batch.size(); ++i) {
      CHECK(std::isnan(norm(rows_of(batch.at(i), 2 * n, n))));
      for (const Index first : {Index{0}, 3 * n})
        CHECK(rows_of(batch.at(i), first, 2 * n) == rows_of(alone.at(i), first, 2 * n));
    }
  }
}

TEST_CASE("a few rows are completed to the basis that rows of zeros would give") {
  for (const auto& shape : {std::pair(3, 20), {1, 100}, {33, 130}}) {
    const Index given = shape.first, side = shape.second;
    const Dense gaussian = noise(side, side, 1);
    on_threads_and_teams<double>([&]<class Layout>(auto& engine, Layout) {
      const auto few = view_of<double, Layout>(gaussian);
      const auto padded = view_of<double, Layout>(
          tabulate(side, side, [&](Index i, Index j) { return i < given ? gaussian(i, j) : 0; }));
      engine.assign(general(few), orthonormal_rows(general(few).row_range(0, given)));
      engine.assign(general(padded), orthonormal_rows(general(padded)));
      CHECK(error(dense(few), dense(padded)) < factorization_error<double>);
    });
  }
}

TEST_CASE("factorizations refuse shapes that do not fit") {
  Engine<Exec> engine;
  const auto matrix = [](Index rows, Index cols) { return view_of(Dense{rows, cols}); };
  const auto tall = matrix(4, 3), s = matrix(4, 4), values = matrix(4, 1);
  const auto diagonalize = [&](const auto& column, const auto& vectors, const auto& of) {
    engine.assign(Eigenpairs(general(column), general(vectors)), eigenpairs(symmetric(of)));
  };
  CHECK_REFUSED("4 rows of length 3",
                engine.assign(general(tall), orthonormal_rows(general(tall))));
  CHECK_REFUSED("is 4 x 4; expected 4 x 3",
                engine.assign(general(tall), orthonormal_rows(general(s))));
  CHECK_REFUSED("overlaps", engine.assign(transposed(general(s)), orthonormal_rows(general(s))));
  CHECK_REFUSED("sorted rows overlap",
                engine.assign(general(s), sorted_rows(general(s), general(values))));
  CHECK_REFUSED("eigenvalues is 4 x 3", diagonalize(tall, s, s));
  CHECK_REFUSED("eigenvectors is 4 x 3", diagonalize(values, tall, s));
  CHECK_REFUSED("eigenvalues overlap",
                diagonalize(Kokkos::subview(s, Kokkos::ALL, std::pair(0, 1)), s, s));
}

TEST_CASE("Cholesky's factor and its solves are right, for any side and for batches") {
  for (const Index n : {0, 1, 3, 32, 33, 100}) {
    const Dense w = noise(n, 2 * n, 1), a = w * transpose(w), b = noise(n, n == 3 ? 130 : 5, 2);
    on_every_engine<Precision::fp32>([&](const auto& engine) {
      const auto l = view_of<double>(a), s = view_of<double>(a), x = view_of<double>(b);
      engine.assign(general(l), cholesky(symmetric(l)));
      engine.assign(general(x), solve(symmetric(s), general(x)));
      const Dense factor = dense(l);
      CHECK(norm(factor * transpose(factor) - a) <= 1e-15 * norm(a));
      CHECK(factor == tabulate(n, n, [&](Index i, Index j) {
              return j > i ? 0 : j == i ? std::abs(factor(i, i)) : factor(i, j);
            }));
      CHECK(norm(a * dense(x) - b) <= 1e-14 * norm(b));
    });
  }
  const Engine<Exec> engine;
  const auto s =
      fill(Kokkos::View<float***, Right>("s", 2, 2, 2), {4, 2, {4, 2, 2, 2, 1, 0, 0, 4}});
  const Kokkos::View<float***, Right> x("x", 2, 2, 1);
  engine.assign(general(x), solve(symmetric(s), general(view_of(Dense{2, 1, {2, 4}}))));
  CHECK(dense(x).values == std::vector{-1.0, 3.0, 2.0, 1.0});
  engine.assign(general(x), solve(symmetric(s)[1], general(x)));
  CHECK(dense(x).values == std::vector{-1.0, 0.75, 2.0, 0.25});
}

TEST_CASE("a matrix that is not positive definite is named, and nothing is written") {
  const Engine<Exec> engine;
  for (const double bad : {-1.0, 0.0, HUGE_VAL, double{NAN}}) {
    const Dense all = tabulate(150, 50, [=](Index i, Index j) {
      return i % 50 != j ? 0 : i == 90 || i == 101 ? bad : 1;
    });
    const auto s = fill(Kokkos::View<float***, Right>("s", 3, 50, 50), all),
               x = fill(Kokkos::View<float***, Right>("x", 3, 50, 50), filled(150, 50, 7));
    CHECK_REFUSED("matrix 1 is not positive definite: the pivot of its row 40",
                  engine.assign(general(x), cholesky(symmetric(s))));
    CHECK_THROWS_AS(engine.assign(general(x), solve(symmetric(s), general(x))),
                    NotPositiveDefinite);
    CHECK(dense(x).values == filled(150, 50, 7).values);
  }
  const auto s = view_of(noise(3, 3, 1)), b = view_of(noise(4, 2, 1));
  CHECK_REFUSED("the matrix is 3 x 3; expected 4 x 4",
                engine.assign(general(b), solve(symmetric(s), general(b))));
}

}  // namespace
}  // namespace kmuon::test
