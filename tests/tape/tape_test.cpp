// A tape's first and second derivatives, against central differences in fp64.
#include "support/events.hpp"
#include "support/indices.hpp"

namespace kmuon::test {

// Outside the unnamed namespace, as device compilers require of a kernel's type.
struct Bump {
  double width;

  template <class T>
  KOKKOS_FUNCTION T operator()(const T& a, const T& b) const {
    using std::sqrt;
    const T rise = a > b + 1e-3 ? a - b - 1e-3 : 0;
    return rise * rise * rise / sqrt(width + b * b) + axes::Sin{}(a * b);
  }
};

namespace {

using namespace axes;
using Doubles = Kokkos::View<double**, Right>;
using Inner = Tape<Tape<Engine<Exec>>>;

TEST_SUITE_BEGIN("tape");

/// All inputs lie in one array, so that one difference along a random direction checks them all.
struct Differences {
  Differences(Index rows, Index cols, unsigned seed)
      : start(0.5 * noise(rows, cols, seed)),
        x(view_of<double>(start)),
        dx(view_of<double>(start)) {}

  /// run() leaves a loss in `loss`, and its gradient in `dx`.
  void check(const std::function<void()>& run) const {
    const auto loss_at = [&](const Dense& point) {
      fill(x, point);
      run();
      return engine.value(tensor<"">(loss));
    };
    const Dense direction = noise(start.rows, start.cols, 99);
    constexpr double step = 1e-6;
    const double ahead = loss_at(start + step * direction),
                 behind = loss_at(start - step * direction);
    loss_at(start);
    const Dense gradient = dense(dx);
    const double slope = std::inner_product(gradient.values.begin(), gradient.values.end(),
                                            direction.values.begin(), 0.0);
    CHECK(norm(gradient) > 0);
    CHECK(std::abs((ahead - behind) / (2 * step) - slope) <=
          1e-7 * norm(gradient) + 1e-9 * std::abs(ahead));
  }

  Engine<Exec> engine;
  Dense start;
  Doubles x, dx;
  Kokkos::View<double> loss{"loss"};
};

constexpr unsigned scrambled(unsigned seed) { return (seed * 2654435761U + 12345U) >> 7; }

template <unsigned Seed, int Depth, class A, class B, class C>
auto random_formula(const A& a, const B& b, const C& c) {
  if constexpr (Depth == 0) {
    return std::get<Seed % 3>(std::tie(a, b, c));
  } else {
    const auto u = random_formula<scrambled(Seed), Depth - 1>(a, b, c);
    const auto v = random_formula<scrambled(Seed + 1), Depth - 1>(a, b, c);
    using Outer = std::tuple_element_t<Seed / 4 % 4, std::tuple<Tanh, Sin, Sigmoid, Square>>;
    if constexpr (Seed % 4 == 0)
      return map(Outer{}, u + v);  // NOLINT(bugprone-branch-clone): they differ in type
    else if constexpr (Seed % 4 == 1)
      return map(Outer{}, u) * v;
    else if constexpr (Seed % 4 == 2)
      return u - map(Outer{}, v);
    else
      return u / (2 + map(Cos{}, v));
  }
}

constexpr Index edge = 24;  // enough for a grouped product

/// Each assigns one square array from two others.
using Form =
    std::function<void(const Inner&, const Doubles& y, const Doubles& a, const Doubles& b)>;

std::vector<Form> all_forms(const Kokkos::View<int**, Kokkos::LayoutLeft>& table,
                            const Kokkos::View<int**, Kokkos::LayoutLeft>& kinds) {
  const auto list = tensor<"i">(Kokkos::subview(table, Kokkos::ALL, 0));
  const auto row = [](const Doubles& a, Index i) { return Kokkos::subview(a, i, Kokkos::ALL); };
#define FORM(...)                                                                                 \
  [=](const Inner& tape, const Doubles& y, const Doubles& a, [[maybe_unused]] const Doubles& b) { \
    const auto Y = tensor<"ij">(y);                                                               \
    [[maybe_unused]] const auto A = tensor<"ij">(a), B = tensor<"ij">(b);                         \
    __VA_ARGS__;                                                                                  \
  }
  return {
    FORM(tape.assign(Y, random_formula<1, 2>(A, tensor<"ji">(b), tensor<"j">(row(a, 1))))),
        FORM(tape.assign(Y, random_formula<23, 2>(A, B, tensor<"i">(row(b, 2))))),
        FORM(tape.assign(Y, map(Bump{2}, A, B))),
        FORM(tape.assign(Y, map(Silu{}, A) + map(Gelu{}, map(Softplus{}, B)))),
        FORM(tape.assign(Y, map(Pow{}, 1 + map(Abs{}, A), map(Relu{}, B)))),
        FORM(tape.assign(Y, map(Divide{}, map(Log{}, 1 + map(Exp{}, A)), 3))),
        FORM(tape.assign(Y, map(Tanh{}, sum<"k">(tensor<"ik">(a) * tensor<"kj">(b) / 4) +
                                            tensor<"j">(row(b, 3))))),
        FORM(tape.assign(Y, map(Sin{}, sum<"kl">(map(Cos{}, tensor<"ik">(a)) * tensor<"kl">(b) *
                                                 tensor<"lj">(a) / 99)))),
        FORM(tape.assign(Y, sum<"k">((tensor<"ik">(a) * tensor<"jk">(b) - A) / edge))),
        FORM(tape.assign(Y, A / map(Sqrt{}, sum<"k">(map(Square{}, tensor<"ik">(b)) +
                                                     tensor<"i">(row(a, 4)) / 99)))),
        FORM(tape.assign(Y, map(Exp{}, A - max<"j">(A + B)))),
        FORM(tape.assign(Y, sum<"i">(A)); tape.assign(Y, Y / edge - B)),
        FORM(tape.assign(Y, gather<"k">(tensor<"kj">(a), list) *
                                gather<"k">(tensor<"ik">(b), tensor<"ij">(table)))),
        FORM(tape.assign(tensor<"kj">(y), scatter_sum<"k">(A * B, list)); tape.assign(Y, 2 * Y)),
        FORM(tape.assign(Y, A); tape.assign(tensor<"j">(row(y, 5)), tensor<"j">(row(b, 6)) + 1)),
        FORM(const Kokkos::View<double***, Right> two(b.data(), 2, 12, edge); tape.assign(Y, A);
             tape.assign(tensor<"io">(Kokkos::subview(y, Kokkos::ALL, std::pair(0, 12))),
                         sum<"pj">(tensor<"pj">(a) *
                                   gather<"s">(tensor<"soj">(two), tensor<"pi">(kinds)) / 99)))
  };
#undef FORM
}

TEST_CASE("every form of assignment, and random programs of them, have two right derivatives") {
  std::mt19937 random(1);
  const RandomIndices<int> table(random, edge, edge, edge), kinds(random, edge, edge, 2);
  const std::vector<Form> forms = all_forms(table.view, kinds.view);
  for (unsigned seed = 0; seed < 2 * forms.size(); ++seed) {
    INFO("seed ", seed);
    const Differences test(2 * edge, edge, seed);
    const auto half = [](const Doubles& all, Index which) {
      return Doubles(all.data() + which * edge * edge, edge, edge);
    };
    std::vector<Doubles> arrays{half(test.x, 0), half(test.x, 1)};
    std::vector<std::array<std::size_t, 3>> program{{seed % forms.size(), 0, 1}};
    for (std::size_t last = 2; seed >= forms.size() && last < 5; ++last)
      program.push_back({random() % forms.size(), last, random() % last});
    for (std::size_t i = 0; i < program.size(); ++i) arrays.emplace_back("y", edge, edge);
    const auto weights = view_of<double>(noise(edge, edge, 5)),
               slopes = view_of<double>(test.start);
    const Kokkos::View<double> energy("energy");
    const Tape outer(test.engine);
    const Tape inner(outer);
    const auto run = [&](const Kokkos::View<double>& result) {
      for (std::size_t i = 0; const auto& [form, a, b] : program)
        forms[form](inner, arrays[2 + i++], arrays[a], arrays[b]);
      inner.assign(
          tensor<"">(result),
          sum<"ij">(map(Square{}, tensor<"ij">(arrays.back()) - constant(tensor<"ij">(weights)))));
    };
    test.check([&] {
      run(test.loss);
      outer.gradient(test.loss, {{arrays[0], half(test.dx, 0)}, {arrays[1], half(test.dx, 1)}});
    });
    test.check([&] {
      run(energy);
      inner.gradient(energy, {{arrays[0], half(slopes, 0)}, {arrays[1], half(slopes, 1)}});
      outer.assign(tensor<"">(test.loss),
                   sum<"ij">(map(Square{}, tensor<"ij">(slopes))) + tensor<"">(energy));
      outer.gradient(test.loss, {{arrays[0], half(test.dx, 0)}, {arrays[1], half(test.dx, 1)}});
    });
  }
}

TEST_CASE("complex tensors have PyTorch's gradient, also where they meet real ones") {
  using Z = Kokkos::complex<double>;
  const Differences test(15, 6, 1);
  const auto as_complex = [](const Doubles& all, Index first) {
    return Kokkos::View<Z**, Right>(reinterpret_cast<Z*>(all.data()) + first, 3, 3);
  };
  const Kokkos::View<Z**> u("u", 3, 3), v("v", 3, 3);
  const auto real = Kokkos::subview(test.x, std::pair(6, 9), std::pair(0, 3));
  const auto A = tensor<"ik">(as_complex(test.x, 0));
  const auto B = tensor<"kj">(as_complex(test.x, 9));
  const auto U = tensor<"ij">(u), V = tensor<"ij">(v);
  const Tape tape(test.engine);
  test.check([&] {
    tape.assign(U, sum<"k">(Z(1, 2) * conj(A) * map(Square{}, B) + tensor<"ik">(real) * B));
    tape.assign(V, conj(U * tensor<"ij">(real)) / (3 + U));
    tape.assign(tensor<"">(test.loss),
                sum<"ij">(map(Abs{}, V) + map(ImaginaryPart{}, U) * map(RealPart{}, V)));
    tape.gradient(test.loss, {{test.x, test.dx}});
  });
}

/// y = tanh(x·xᵀ), and the loss is the sum of its squares.
struct SmallModel {
  Engine<Exec> engine;
  Tape<Engine<Exec>> tape{engine};
  Kokkos::View<float**, Right> x = view_of(0.1 * noise(64, 64, 1)), dx = view_of(filled(64, 64, 7)),
                               y = view_of(Dense{64, 64});
  Kokkos::View<float> loss{"loss"};

  void forward() const {
    tape.assign(tensor<"ij">(y), map(Tanh{}, sum<"k">(tensor<"ik">(x) * tensor<"jk">(x))));
    tape.assign(tensor<"">(loss), sum<"ij">(map(Square{}, tensor<"ij">(y))));
  }
};

TEST_CASE("a tape allocates nothing the second time, and at most twice what it assigns") {
  const SmallModel m;
  const auto both = [&] {
    m.forward();
    m.tape.gradient(m.loss, {{tensor<"ij">(m.x), tensor<"ij">(m.dx)}});
  };
  CHECK_FALSE(events_of(both).allocations.empty());
  const Dense first = dense(m.dx);
  CHECK(events_of(both).allocations.empty());
  CHECK(dense(m.dx) == first);
  m.tape.assign(tensor<"ij">(m.y),
                map(Sin{}, sum<"k">(tensor<"ik">(m.x) * tensor<"jk">(m.x))));  // which is saved
  m.tape.assign(tensor<"">(m.loss), sum<"ij">(map(Square{}, tensor<"ij">(m.y))));
  m.tape.gradient(m.loss, {{m.x, m.dx}});
  CHECK(m.tape.bytes() > 64 * 64 * 4);
  CHECK(m.tape.bytes() <= 2 * (64 * 64 * 4 + 64));
}

TEST_CASE("a gradient may be by an assigned tensor, by an unused one, or taken twice") {
  const SmallModel m;
  const auto dy = view_of(Dense{64, 64}), unused = view_of(Dense{2, 2}),
             zeros = view_of(filled(2, 2, 7));
  m.forward();
  m.tape.gradient(m.loss, {{m.y, dy}, {unused, zeros}}, AfterGradient::keep);
  CHECK(dense(dy) == 2 * dense(m.y));
  CHECK(dense(zeros) == Dense{2, 2});
  m.tape.gradient(m.loss, {{m.x, m.dx}});
  const Dense y = dense(m.y);
  const Dense slope =
      tabulate(64, 64, [&](Index i, Index j) { return 2 * y(i, j) * (1 - y(i, j) * y(i, j)); });
  CHECK(error(dense(m.dx), 2 * slope * dense(m.x)) < 1e-6);

  fill(m.x, tabulate(64, 64, [](Index i, Index j) { return i == 0 && j < 4 ? -1 : 0; }));
  m.tape.assign(tensor<"">(m.loss), min<"ij">(tensor<"ij">(m.x)));
  m.tape.gradient(m.loss, {{m.x, m.dx}});
  CHECK(dense(m.dx) == -0.25 * dense(m.x));  // ties share it
}

TEST_CASE("tapes nest three deep, and take mixed types and empty tensors") {
  const Engine<Exec> engine;
  const Tape outer(engine);
  const Tape middle(outer);
  const Tape inner(middle);
  const Kokkos::View<double> x("x"), y("y"), first("first"), second("second"), third("third");
  engine.assign(tensor<"">(x), 0.5);
  inner.assign(tensor<"">(y), map(Sin{}, tensor<"">(x)));
  inner.gradient(y, {{x, first}});
  middle.gradient(first, {{x, second}});
  outer.gradient(second, {{x, third}});
  CHECK(std::abs(engine.value(tensor<"">(third)) + std::cos(0.5)) < 1e-15);

  for (const Index rows : {0, 3}) {
    const auto a = view_of<BFloat16>(filled(rows, 2, 3)),
               da = view_of<BFloat16>(filled(rows, 2, 7)), c = view_of<BFloat16>(Dense{rows, 2});
    const auto w = view_of(filled(2, 2, 2));
    const auto dw = view_of<double>(filled(2, 2, 7));
    outer.assign(tensor<"bo">(c), sum<"i">(tensor<"bi">(a) * tensor<"oi">(w)) + tensor<"bo">(a));
    outer.assign(tensor<"">(y), sum<"bo">(tensor<"bo">(c)));
    outer.gradient(y, {{a, da}, {w, dw}});
    CHECK(dense(da) == filled(rows, 2, 5));
    CHECK(dense(dw) == filled(2, 2, 3.0 * static_cast<double>(rows)));
  }
}

TEST_CASE("a tape refuses what it cannot differentiate, and writes nothing then") {
  const SmallModel m;
  const auto Y = tensor<"ij">(m.y);
  CHECK_REFUSED("no assignment to the result", m.tape.gradient(m.loss, {{m.x, m.dx}}));
  m.forward();
  CHECK_REFUSED("a real tensor without axes", m.tape.gradient(Y, {{m.x, m.dx}}));
  CHECK_REFUSED("of 64 x 64 cannot go into",
                m.tape.gradient(m.loss, {{m.x, view_of(Dense{2, 2})}}));
  CHECK_REFUSED("overlaps another gradient, or a tensor on the tape",
                m.tape.gradient(m.loss, {{m.x, m.y}}));
  m.tape.assign(tensor<"j">(Kokkos::subview(m.y, 3, Kokkos::ALL)), 0);
  CHECK_REFUSED("the tensor \"ij\" of 64 x 64 that has been overwritten",
                m.tape.gradient(m.loss, {{m.x, m.dx}}));
  CHECK_REFUSED("only a part", m.tape.gradient(m.loss, {{m.y, m.dx}}));
  m.tape.clear();
  const Kokkos::View<float**, Kokkos::LayoutStride> windows(m.x.data(),
                                                            Kokkos::LayoutStride(64, 1, 64, 1));
  m.tape.assign(tensor<"">(m.loss), sum<"ij">(map(Square{}, tensor<"ij">(windows))));
  CHECK_REFUSED("one element in several places", m.tape.gradient(m.loss, {{m.x, m.dx}}));
  CHECK(dense(m.dx) == filled(64, 64, 7));
}

}  // namespace
}  // namespace kmuon::test
