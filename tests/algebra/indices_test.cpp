// Gathers, scatters and grouped products, in seeded layouts and extents, against plain fp64 loops.
#include "support/indices.hpp"
#include "support/events.hpp"

namespace kmuon::test {
namespace {

using namespace axes;

TEST_SUITE_BEGIN("algebra");

ByLetter with(ByLetter at, char letter, Index value) {
  at[letter] = value;
  return at;
}

TEST_CASE("a gather reads along any axis, with padding, in maps and in sums") {
  for_extents(
      "anxb", {{{'a', 900}, {'n', 12}, {'x', 3}, {'b', 1}}}, [](std::mt19937& random, At n) {
        const Scattered<float> r(random, "axb", n), d(random, "banx", n), w(random, "an", n),
            f(random, "ax", n);
        const RandomIndices<int> j(random, n.at('a'), n.at('n'), n.at('a'));
        const RandomIndices<std::int64_t> own(random, n.at('b'), n.at('a'), n.at('x'));
        const auto R = NAMED("axb", r);
        const auto neighbour = [&](At at) {
          const Index a = j(at.at('a'), at.at('n'));
          return a < 0 ? 0 : r(with(at, 'a', a));
        };
        check_engines(
            d, 1e-6,
            [&](const auto& engine) {
              engine.assign(NAMED("banx", d), gather<"a">(R, tensor<"an">(j.view)) - R);
            },
            [&](At at) { return neighbour(at) - r(at); });
        check_engines(
            f, 2e-6,
            [&](const auto& engine) {
              engine.assign(
                  NAMED("ax", f),
                  sum<"nb">(map(Abs{}, NAMED("an", w) * gather<"a">(R, tensor<"an">(j.view)) +
                                           gather<"x">(R, tensor<"ba">(own.view)))));
            },
            [&](At at) {
              return sum_over("nb", n, at, [&](At i) {
                const Index x = own(i.at('b'), i.at('a'));
                return std::abs(w(i) * neighbour(i) + (x < 0 ? 0 : r(with(i, 'x', x))));
              });
            });
      });
}

TEST_CASE("scatters and grouped products are right, from plain and from sorted indices") {
  const ByLetter grouped{{'s', 3}, {'p', 2}, {'q', 50}, {'i', 17}, {'o', 20}},
      long_segments{{'s', 2}, {'p', 600}, {'q', 3}, {'i', 1}, {'o', 9}};
  for_extents("spqio", {grouped, long_segments}, [](std::mt19937& random, At n) {
    const Scattered<float> x(random, "pqi", n), y(random, "pqo", n), w(random, "soi", n),
        b(random, "os", n);
    const RandomIndices<int> species(random, n.at('p'), n.at('q'), n.at('s'));
    const SortedIndices sorted(Exec{}, species.view, n.at('s'));
    const auto S = random() % 2 == 0 ? tensor<"pq">(species.view) : tensor<"pq">(sorted);
    const auto of = [&](At at) { return species(at.at('p'), at.at('q')); };
    const auto scattered = [&](At at, const std::function<Number(At)>& term) {
      return sum_over("pq", n, at, [&](At i) { return of(i) == at.at('s') ? term(i) : 0; });
    };
    const auto X = NAMED("pqi", x);
    const auto Y = NAMED("pqo", y);
    check_engines(
        b, 2e-6,
        [&](const auto& engine) {
          engine.assign(NAMED("os", b), NAMED("os", b) - scatter_sum<"s">(Y, S));
        },
        [&](At at) { return b(at) - scattered(at, y); });
    check_engines(
        w, 2e-6,
        [&](const auto& engine) {
          engine.assign(NAMED("soi", w), scatter_sum<"s">(Y * map(Abs{}, X) / 2, S));
        },
        [&](At at) { return scattered(at, [&](At i) { return y(i) * std::abs(x(i)) / 2.0; }); });
    w.restore();
    check_engines(
        y, 2e-6,
        [&](const auto& engine) {
          engine.assign(Y, Y + sum<"i">(X * gather<"s">(NAMED("soi", w), S)));
        },
        [&](At at) {
          return y(at) + (of(at) < 0 ? 0 : sum_over("i", n, with(at, 's', of(at)), [&](At i) {
                   return x(i) * w(i);
                 }));
        });
  });
}

TEST_CASE("a matrix for each species is never copied for each atom") {
  const Engine<Exec> engine;
  std::mt19937 random(1);
  const RandomIndices<int> species(random, 1, 2000, 4);
  const auto x = view_of(noise(2000, 32, 1));
  const Kokkos::View<float***> w("w", 4, 32, 32);
  const auto S = tensor<"a">(Kokkos::subview(species.view, 0, Kokkos::ALL));
  Index largest = 0;
  detail::Arena arena([&](Index bytes) {
    largest = std::max(largest, bytes);
    return detail::Arena::allocator_in<Exec>("test")(bytes);
  });
  const auto counted =
      detail::make_engine<float>(engine.executor, engine.kind(), Precision::fp32, arena);
  const auto both = [&] {
    counted.assign(tensor<"ao">(x), sum<"i">(tensor<"ai">(x) * gather<"s">(tensor<"soi">(w), S)));
    counted.assign(tensor<"soi">(w), scatter_sum<"s">(tensor<"ao">(x) * tensor<"ai">(x), S));
  };
  both();
  CHECK(largest < 2000 * 32 * 32);
  CHECK(events_of(both).allocations.empty());
}

TEST_CASE("a scatter has the same bits on any number of threads") {
  NEEDS("a CPU", detail::runs_on_host<Exec>)
  std::mt19937 random(1);
  const RandomIndices<int> list(random, 300, 100, 5);
  const auto terms = view_of<double>(noise(300, 100, 1)), sums = view_of<double>(Dense{1, 5});
  const Exec exec;
  std::vector<Dense> found;
  for (const int threads : {1, exec.concurrency()}) {
    auto arena = detail::Arena::in<Exec>();
    detail::make_engine<float>(detail::ExecutorFor<Exec>(exec, threads), EngineKind::portable,
                               Precision::fp32, arena)
        .assign(tensor<"za">(sums), scatter_sum<"a">(tensor<"pq">(terms), tensor<"pq">(list.view)));
    found.push_back(dense(sums));
  }
  CHECK(found[0] == found[1]);
  CHECK(norm(found[0]) > 1);
}

TEST_CASE("an index outside its axis is named, and a list may be rebuilt in place") {
  const Engine<Exec> engine;
  const Kokkos::View<int*> list("list", 4);
  const auto x = view_of(filled(3, 1, 7)), y = view_of(filled(4, 1, 2));
  const auto X = tensor<"ax">(x);
  const auto Y = tensor<"px">(y);
  SortedIndices sorted(Exec{}, list, 3);
  for (const int bad : {3, -2}) {
    Kokkos::deep_copy(Kokkos::subview(list, 2), bad);
    const std::string words =
        detail::concat("the index ", bad, " at position 2 is outside the axis \"a\", which has 3");
    CHECK_REFUSED(words, engine.assign(Y, gather<"a">(X, tensor<"p">(list))));
    CHECK_REFUSED(words, engine.assign(X, scatter_sum<"a">(Y, tensor<"p">(list))));
    CHECK_REFUSED("outside its axis, which has 3", sorted.update(list, 3));
  }
  CHECK(dense(x) == filled(3, 1, 7));
  CHECK(dense(y) == filled(4, 1, 2));
  engine.assign(X, scatter_sum<"a">(Y, tensor<"p">(sorted)));
  CHECK(dense(x).values == std::vector{8.0, 0.0, 0.0});
  Kokkos::deep_copy(Kokkos::subview(list, 2), 1);
  CHECK(events_of([&] { sorted.update(list, 3); }).allocations.empty());
  engine.assign(X, scatter_sum<"a">(1, tensor<"p">(sorted)));
  CHECK(dense(x).values == std::vector{3.0, 1.0, 0.0});
  CHECK_REFUSED("has 4 elements, but the indices were sorted for 3",
                engine.assign(tensor<"ax">(y), scatter_sum<"a">(1, tensor<"p">(sorted))));
  CHECK_REFUSED(
      "the axis \"p\" has 4",
      engine.assign(tensor<"ax">(y), scatter_sum<"a">(tensor<"px">(x), tensor<"p">(list))));
  CHECK_REFUSED("overlaps an operand",
                engine.assign(Y, gather<"a">(tensor<"ax">(y), tensor<"p">(list))));
}

}  // namespace
}  // namespace kmuon::test
