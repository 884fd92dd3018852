// Named tensors on every engine, in seeded layouts and extents, against plain fp64 loops.
#include "support/events.hpp"
#include "support/named.hpp"

namespace kmuon::test {

// Outside the unnamed namespace, as device compilers require of a kernel's type.
struct Leaky {
  float slope;
  KOKKOS_FUNCTION float operator()(float x, float y) const { return x > y ? x : slope * y; }
};

/// Takes a huge argument for 0, if the function of it is within ±1.
template <class Function>
struct Bounded {
  template <class R>
  KOKKOS_FUNCTION R operator()(R x) const {
    return Function{}(std::fabs(x) > 1e29 && std::fabs(Function{}(x)) <= 1 ? 0 : x);
  }
};

struct SquareInTeams {
  Matrix<float, Structure::general> x;

  KOKKOS_FUNCTION void operator()(const Kokkos::TeamPolicy<Exec>::member_type& member) const {
    const TeamEngine<Kokkos::TeamPolicy<Exec>::member_type> engine(member);
    const auto own = axes::tensor<"bij">(x[member.league_rank()]);
    engine.assign(own, own * own - 1);
  }
};

namespace {

using namespace axes;

TEST_SUITE_BEGIN("algebra");

TEST_CASE("maps meet by name, broadcast, and mix types and numbers") {
  for_extents(
      "abcdef", {{{'a', 1}, {'b', 300}, {'c', 1}, {'d', 290}, {'e', 1}, {'f', 1}}},
      [](std::mt19937& random, At n) {
        const Scattered<float> y(random, "abcdef", n), x(random, "fbdace", n), one(random, "", n);
        const Scattered<BFloat16> z(random, "db", n);
        check_engines(
            y, 1e-6,
            [&](const auto& engine) {
              const auto result = NAMED("abcdef", y);
              engine.assign(result,
                            map(Leaky{0.5}, NAMED("fbdace", x), 2 - NAMED("db", z)) * result / 4 +
                                -NAMED("", one));
            },
            [&](At at) {
              const double first = x(at).real(), second = 2 - z(at).real();
              return (first > second ? first : second / 2) * y(at) / 4.0 - one(at);
            });
      });
}

TEST_CASE("sums, maxima and minima take any axes, and have any expression around them") {
  const ByLetter long_rows{{'a', 1}, {'b', 2}, {'c', 1}, {'d', 70000}},
      many_rows{{'a', 3}, {'b', 1500}, {'c', 1}, {'d', 40}};
  for_extents(
      "abcd", {long_rows, many_rows, {{'a', 9000}, {'b', 1}, {'c', 1}, {'d', 9}}},
      [](std::mt19937& random, At n) {
        const Scattered<float> x(random, "abcd", n), w(random, "db", n), y(random, "ca", n),
            all(random, "", n);
        const Scattered<double> top(random, "b", n);
        const auto extreme = [&](std::string_view letters, At at, double sign) {
          double best = -HUGE_VAL;
          for_indices(letters, n, at, [&](At i) { best = std::max(best, sign * x(i).real()); });
          return sign * best;
        };
        check_engines(
            y, 1e-5,
            [&](const auto& engine) {
              engine.assign(NAMED("ca", y), sum<"bd">(NAMED("abcd", x) * NAMED("db", w)));
            },
            [&](At at) { return sum_over("bd", n, at, [&](At i) { return x(i) * w(i); }); });
        check_engines(
            all, 1e-6,
            [&](const auto& engine) {
              engine.assign(NAMED("", all),
                            sum<"abcd">(map(Square{}, NAMED("abcd", x) - 1)) / 8 + NAMED("", all));
            },
            [&](At at) {
              return sum_over("abcd", n, at, [&](At i) { return std::norm(x(i) - 1.0); }) / 8.0 +
                     all(at);
            });
        check_engines(
            top, 0,
            [&](const auto& engine) {
              engine.assign(NAMED("b", top), min<"acd">(NAMED("abcd", x)));
            },
            [&](At at) { return extreme("acd", at, -1); });
        if (n.at('d') > 100) return;
        check_engines(
            x, 1e-6,
            [&](const auto& engine) {
              engine.assign(NAMED("abcd", x), NAMED("abcd", x) - max<"d">(NAMED("abcd", x)));
            },
            [&](At at) { return x(at) - extreme("d", at, 1); });
      });
}

template <Precision P>
void check_contraction(double tolerance) {
  using T = Storage<P>;
  const ByLetter tiny{{'b', 5}, {'h', 7}, {'i', 3}, {'j', 2},
                      {'k', 2}, {'l', 3}, {'m', 1}, {'n', 4}};
  const ByLetter tiles{{'b', 1}, {'h', 1}, {'i', 9}, {'j', 24},
                       {'k', 1}, {'l', 3}, {'m', 5}, {'n', 17}};
  const ByLetter deep{{'b', 2},  {'h', 1},  {'i', 3}, {'j', 7},
                      {'k', 19}, {'l', 16}, {'m', 2}, {'n', 9}};
  const ByLetter streamed{{'b', 1}, {'h', 1}, {'i', 40}, {'j', 41},
                          {'k', 2}, {'l', 2}, {'m', 1},  {'n', 5}};
  for_extents("bhijklmn", {tiny, tiles, deep, streamed}, [=](std::mt19937& random, At n) {
    const Scattered<T> a(random, "kihlbj", n), b(random, "mbklnh", n), c(random, "jmhnib", n);
    const Scattered<float> bias(random, "nj", n);
    const auto product = [&](At at) {
      return sum_over("kl", n, at, [&](At i) { return a(i) * b(i); });
    };
    const auto result = NAMED("jmhnib", c);
    const auto contracted = sum<"kl">(-NAMED("kihlbj", a) * NAMED("mbklnh", b) / 2);
    check_engines<P>(
        c, tolerance, [&](const auto& engine) { engine.assign(result, contracted); },
        [&](At at) { return product(at) / -2.0; });
    check_engines<P>(
        c, tolerance,
        [&](const auto& engine) {
          engine.assign(result, result + map(Abs{}, NAMED("nj", bias) + contracted));
        },
        [&](At at) { return c(at) + std::abs(bias(at) - product(at) / 2.0); });
  });
}

TEST_CASE("a contraction takes several axes in each role, and an epilogue") {
  check_contraction<Precision::fp32>(2e-6);
}

TEST_CASE("so it does in the other precisions") {
  check_contraction<Precision::fp64>(1e-14);
  check_contraction<Precision::bf16>(1e-2);
  check_contraction<Precision::int16>(5e-4);
}

TEST_CASE("any sum of products contracts, with formulas, mixed types and overlaps") {
  const ByLetter larger{{'p', 70}, {'i', 9}, {'j', 17}, {'k', 24}};
  for_extents("pijk", {larger}, [](std::mt19937& random, At n) {
    const Scattered<float> u(random, "pi", n), h(random, "pi", n), c(random, "ijk", n),
        z(random, "pk", n), w(random, "ik", n);
    const Scattered<BFloat16> v(random, "pj", n);
    const Scattered<double> m(random, "k", n);
    const auto U = NAMED("pi", u), H = NAMED("pi", h);
    const auto Z = NAMED("pk", z);
    check_engines(
        z, 4e-6,
        [&](const auto& engine) {
          engine.assign(
              Z, sum<"ij">(U * (1 - H * H) * NAMED("pj", v) * NAMED("ijk", c) / (2 + Z * Z)));
        },
        [&](At at) {
          return sum_over("ij", n, at, [&](At i) {
            return u(i) * (1.0 - h(i) * h(i)) * v(i) * c(i) / (2.0 + z(i) * z(i));
          });
        });
    z.restore();
    check_engines(
        u, 2e-6,
        [&](const auto& engine) {
          engine.assign(U, sum<"k">(2 * (Z * NAMED("ik", w) - U * NAMED("k", m) - 1)));
        },
        [&](At at) {
          return sum_over("k", n, at,
                          [&](At i) { return 2.0 * (z(i) * w(i) - u(i) * m(i) - 1.0); });
        });
  });
}

TEST_CASE("such a sum takes matrix products, in the order that the extents favour") {
  Engine<Exec> engine;
  const Dense a = noise(300, 2, 1), b = noise(2, 300, 2);
  const auto tall = view_of(a), wide = view_of(b), result = view_of(a);
  Kokkos::fence();
  detail::Rehearsal rehearsal;
  detail::Arena counting(rehearsal);
  const auto product =
      sum<"jk">(tensor<"ij">(tall) * tensor<"jk">(wide) * map(Abs{}, tensor<"kl">(tall)));
  detail::make_engine<float>(engine.executor, EngineKind::portable, Precision::fp32, counting)
      .assign(tensor<"il">(result), product);
  CHECK(rehearsal.bytes > 300 * 2 * 4);  // the formula is stored,
  CHECK(rehearsal.bytes < 300 * 300);    // but no product of the first two
  const auto square = view_of(filled(3, 3, 2));
  engine.assign(tensor<"ij">(square), sum<"k">(tensor<"ik">(square) * tensor<"kj">(square)));
  CHECK(dense(square) == filled(3, 3, 12));
}

TEST_CASE("a product whose parts would have too many axes is summed whole") {
  std::mt19937 random(1);
  ByLetter n;
  for (const char letter : std::string("abcdefgh")) n[letter] = 2;
  const Scattered<float> x(random, "abcd", n), y(random, "efg", n), z(random, "ah", n),
      result(random, "bcefh", n);
  const Engine<Exec> engine;
  engine.assign(NAMED("bcefh", result),
                sum<"adg">(map(Abs{}, NAMED("abcd", x) + NAMED("efg", y)) * NAMED("ah", z)));
  CHECK(result.error([&](At at) {
    return sum_over("adg", n, at, [&](At i) { return std::abs(x(i) + y(i)) * z(i); });
  }) < 1e-6);
}

TEST_CASE("an engine takes doubles without being told") {
  const Engine<Exec> engine;
  const Dense a = noise(20, 30, 1), exact = a * transpose(a);
  const auto x = view_of<double>(a), y = view_of<double>(0 * exact);
  engine.assign(symmetric(y), gram(general(x)));
  CHECK(error(dense(y), exact) < 1e-15);
  CHECK(std::abs(engine.value(frobenius_norm(general(x))) / norm(a) - 1) < 1e-14);
  engine.assign(tensor<"ij">(y), sum<"k">(-tensor<"ik">(x) * tensor<"jk">(x)));
  CHECK(error(dense(y), -1 * exact) < 1e-15);
}

TEST_CASE("a product is broadcast along the axes that only the result has") {
  for_extents("ijkr", {}, [](std::mt19937& random, At n) {
    const Scattered<float> a(random, "ik", n), b(random, "kj", n), c(random, "irj", n);
    check_engines(
        c, 2e-6,
        [&](const auto& engine) {
          engine.assign(NAMED("irj", c), sum<"k">(NAMED("ik", a) * NAMED("kj", b)));
        },
        [&](At at) { return sum_over("k", n, at, [&](At i) { return a(i) * b(i); }); });
  });
}

TEST_CASE("complex tensors multiply, conjugate, and mix with real ones") {
  for_extents("biom", {}, [](std::mt19937& random, At n) {
    const Scattered<Complex64> u(random, "bim", n), k(random, "iom", n), out(random, "bom", n),
        total(random, "m", n);
    const Scattered<float> w(random, "io", n), real(random, "bom", n);
    const auto over_i = [&](At at, const std::function<Number(At)>& term) {
      return sum_over("i", n, at, term);
    };
    check_engines(
        out, 2e-6,
        [&](const auto& engine) {
          engine.assign(NAMED("bom", out),
                        sum<"i">(Complex64(1, 2) * NAMED("bim", u) * conj(NAMED("iom", k))));
        },
        [&](At at) {
          return over_i(at, [&](At i) { return Number(1, 2) * u(i) * std::conj(k(i)); });
        });
    out.restore();
    check_engines(
        real, 2e-6,
        [&](const auto& engine) {
          engine.assign(NAMED("bom", real),
                        map(ImaginaryPart{},
                            sum<"i">(NAMED("io", w) * conj(NAMED("bim", u))) * NAMED("bom", out)));
        },
        [&](At at) {
          return (over_i(at, [&](At i) { return w(i) * std::conj(u(i)); }) * out(at)).imag();
        });
    check_engines(
        total, 2e-6,
        [&](const auto& engine) {
          engine.assign(NAMED("m", total), sum<"bi">(conj(NAMED("bim", u) + 1)));
        },
        [&](At at) { return sum_over("bi", n, at, [&](At i) { return std::conj(u(i) + 1.0); }); });
  });
}

template <class R>
void check_functions(double tolerance) {
  std::vector<double> points{0, 1e-30, 1e-42, 1e-5, 87, 100, 750, 355, 999983, 1e30, HUGE_VAL, NAN};
  for (int i = 1; i < 2000; ++i) points.push_back(i / 97.0);
  for (std::size_t i = points.size(); i-- > 0;) points.push_back(-points[i]);
  const auto x = view_of<R>({1, std::ssize(points), points}),
             y = view_of<R>({1, std::ssize(points)});
  points = dense(x).values;
  Engine<Exec> engine;
  const auto compare = [&](const std::string& name, auto functor, double (*exact)(double),
                           double slack = 1) {
    engine.assign(tensor<"ij">(y), map(functor, tensor<"ij">(x)));
    const Dense found = dense(y);
    for (Index i = 0; i < found.cols; ++i) {
      const double wanted = static_cast<R>(exact(points[i])), got = found(0, i);
      const double allowed =
          slack * tolerance * std::abs(wanted) + 1e3 * std::numeric_limits<R>::min();
      if (got == wanted || (std::isnan(wanted) && std::isnan(got)) ||
          std::abs(got - wanted) <= allowed)
        continue;
      FAIL(name, " of ", points[i], " is ", got, "; expected ", wanted);
    }
    CHECK(found(0, 20) != 0);
  };
  compare("exp", Exp{}, [](double v) { return std::exp(v); });
  compare("log", Log{}, [](double v) { return std::log(v); });
  compare("tanh", Tanh{}, [](double v) { return std::tanh(v); });
  compare("sigmoid", Sigmoid{}, [](double v) { return 1 / (1 + std::exp(-v)); });
  compare("silu", Silu{}, [](double v) { return v / (1 + std::exp(-v)); });
  compare("relu", Relu{}, [](double v) { return v < 0 ? 0 : v; });
  compare("softplus", Softplus{},
          [](double v) { return std::max(v, 0.0) + std::log1p(std::exp(-std::abs(v))); });
  // Of 1e30, only the range is promised.
  compare("sin", Bounded<Sin>{}, [](double v) { return std::sin(std::abs(v) > 1e29 ? 0 * v : v); });
  compare("cos", Bounded<Cos>{}, [](double v) { return std::cos(std::abs(v) > 1e29 ? 0 * v : v); });
  // Far in the tail, the rounding of x² shows.
  compare("gelu", Gelu{}, [](double v) { return v * std::erfc(-v / std::sqrt(2.0)) / 2; }, 200);
}

TEST_CASE("the functions are right to a few units in the last place, at special values too") {
  check_functions<float>(4e-7);
  check_functions<double>(8e-16);
}

TEST_CASE("a NaN wins a maximum, and a value comes back as a number") {
  Engine<Exec> engine;
  for (const Index at : {0, 17, 99}) {
    Dense values = noise(1, 100, 1);
    values(0, at) = NAN;
    CHECK(std::isnan(engine.value(max<"ij">(tensor<"ij">(view_of(values))))));
  }
  const auto x = view_of(Dense{2, 2, {1, 2, 3, 4}});
  CHECK(engine.value(sum<"ij">(tensor<"ij">(x) * tensor<"ji">(x)) / 2) == 14.5);
  CHECK(engine.value(Complex64(0, 1) * min<"ij">(tensor<"ij">(x))) ==
        Kokkos::complex<double>(0, 1));
  engine.assign(tensor<"ij">(x), 7);
  CHECK(dense(x) == filled(2, 2, 7));
}

TEST_CASE("extents that disagree are named, and a result may not alias") {
  Engine<Exec> engine;
  const auto a = view_of(filled(3, 3, 7)), b = view_of(noise(3, 3, 1)),
             wide = view_of(noise(3, 4, 1));
  const auto c = tensor<"ij">(a);
  CHECK_REFUSED("the axis \"j\" has 3 elements in one tensor, but 4 in another",
                engine.assign(c, tensor<"ij">(wide)));
  CHECK_REFUSED("the axis \"k\" has 4",
                engine.assign(c, sum<"k">(tensor<"ik">(wide) * tensor<"kj">(b))));
  CHECK_REFUSED("the axis \"j\" has 3",
                engine.assign(c, sum<"k">(tensor<"ik">(b) * tensor<"kj">(wide))));
  CHECK_REFUSED("overlaps an operand", engine.assign(c, tensor<"ji">(a)));
  CHECK(dense(a) == filled(3, 3, 7));
}

TEST_CASE("sums down long rows and large transposes cross every block and task") {
  Engine<Exec> engine;
  const Dense a = noise(75, 9001, 1);
  const auto x = view_of(a), sums = view_of(Dense{1, 9001}), flipped = view_of(Dense{9001, 75});
  engine.assign(tensor<"oj">(sums), sum<"i">(tensor<"ij">(x)));
  CHECK(error(dense(sums), filled(1, 75, 1) * a) < 1e-7);
  engine.assign(tensor<"ji">(flipped), tensor<"ij">(x));
  CHECK(dense(flipped) == transpose(a));
}

TEST_CASE("short sums are right along and across rows, for polynomials and for other formulas") {
  const Engine<Exec> engine;
  const Dense a = noise(7000, 15, 1);
  const auto d = view_of<double>(a), lengths = view_of<double>(Dense{7000, 5}),
             sums = view_of<double>(Dense{7000, 3});
  const auto D = tensor<"anx">(Kokkos::View<double***, Right>(d.data(), 7000, 5, 3));
  const auto check = [&](const auto& squares) {
    engine.assign(tensor<"an">(lengths), sum<"x">(squares));
    CHECK(error(dense(lengths), tabulate(7000, 5, [&](Index i, Index n) {
                  return std::pow(std::hypot(a(i, 3 * n), a(i, 3 * n + 1), a(i, 3 * n + 2)), 2);
                })) < 1e-15);
    engine.assign(tensor<"ax">(sums), sum<"n">(squares / tensor<"an">(lengths)));
    CHECK(error(dense(sums) * filled(3, 1, 1), filled(7000, 1, 5)) < 1e-15);
  };
  check(D * D);
  check(map(Abs{}, D * D));
}

TEST_CASE("several transposed operands, of any size of element, share a map") {
  Engine<Exec> engine;
  for (const auto& shape : {std::pair(3, 70), {9, 70}, {70, 5}, {70, 301}}) {
    const Dense a = dense(view_of<BFloat16>(noise(shape.first, shape.second, 1)));
    const auto narrow = view_of<BFloat16>(a);
    const auto single = view_of(2 * a);
    const auto wide = view_of<double>(a), result = view_of<double>(-1 * transpose(a));
    const auto R = tensor<"ji">(result);
    engine.assign(R, R + tensor<"ij">(narrow) + tensor<"ij">(single) - tensor<"ij">(wide));
    CHECK(dense(result) == transpose(a));
    engine.assign(tensor<"ij">(wide), R);
    CHECK(dense(wide) == a);
  }
}

TEST_CASE("a warm assignment allocates nothing") {
  Engine<Exec> engine;
  const auto x = view_of(noise(300, 300, 1)), y = view_of(noise(300, 300, 2));
  const auto assign = [&] {
    engine.assign(tensor<"ij">(y), map(Tanh{}, sum<"k">(tensor<"ik">(x) * tensor<"jk">(x))));
    engine.assign(tensor<"ij">(y), tensor<"ij">(y) / sum<"ij">(tensor<"ij">(y)));
  };
  CHECK_FALSE(events_of(assign).allocations.empty());
  CHECK(events_of(assign).allocations.empty());
}

TEST_CASE("a team maps named tensors inside a user's kernel") {
  const auto x = fill(Kokkos::View<float***, Right>("x", 2, 1, 2), {2, 2, {1, 2, 3, 4}});
  Kokkos::TeamPolicy<Exec> policy(2, std::min(2, Exec{}.concurrency()));
  policy.set_scratch_size(
      0, Kokkos::PerTeam(TeamEngine<decltype(policy)::member_type>::scratch_bytes));
  Kokkos::parallel_for("test::teams", policy, SquareInTeams{general(x)});
  CHECK(dense(x).values == std::vector{0.0, 3.0, 8.0, 15.0});
}

}  // namespace
}  // namespace kmuon::test
