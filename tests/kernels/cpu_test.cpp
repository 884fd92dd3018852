#include "subjects.hpp"

namespace kmuon::test {
namespace {

TEST_SUITE_BEGIN("kernels");

template <class T>
Dense product_of(const Subject<T>& engine, const Dense& a, const Dense& b) {
  const auto result = view_of<T>(Dense{a.rows, b.cols});
  engine.assign(general(result), general(view_of<T>(a)) * general(view_of<T>(b)));
  return dense(result);
}

/// Calls check(engines) with those of each precision in which all instruction sets round alike.
template <class Check>
void for_precisions(const Check& check) {
  check(cpu_subjects(Precision::int16));
  check(cpu_subjects(Precision::fp32));
  check(cpu_subjects<double>(Precision::fp64));
}

TEST_CASE("every instruction set and executor gives the same bits") {
  NEEDS("a CPU engine", has_cpu_engine())
  const Dense a = noise(210, 600, 1);
  const Dense b = noise(600, 201, 2);
  for_precisions([&](const auto& engines) {
    for (const auto& engine : engines) {
      INFO(engine.name);
      CHECK(product_of(engine, a, b) == product_of(engines.front(), a, b));
    }
  });
}

TEST_CASE("a factor that is packed by strips, or is not packed, gives the same bits") {
  NEEDS("a CPU engine", has_cpu_engine())
  const Dense a = noise(200, 300, 1);
  const Dense b = noise(300, 1712, 2);
  for_precisions([&](const auto& engines) {
    for (const auto& engine : engines) {
      INFO(engine.name);
      const Dense whole = product_of(engine, a, b);
      const Dense last_rows = product_of(engine, rows_of(transpose(b), 1500, 200), transpose(a));
      CHECK(rows_of(transpose(whole), 1500, 200) == last_rows);
      CHECK(rows_of(product_of(engine, transpose(b), transpose(a)), 1500, 200) == last_rows);
      CHECK(product_of(engine, rows_of(a, 0, 3), b) == rows_of(whole, 0, 3));
    }
  });
}

TEST_CASE("an interleaved batch has the bits of its matrices alone, at every side") {
  NEEDS("a CPU engine", has_cpu_engine())
  for_precisions([&]<class T>(const std::vector<Subject<T>>& engines) {
    for (const Index s : {1, 2, 3, 6, 7, 11, 17, 33}) {
      const Index l = s == 17 ? 128 : s + 5;
      const auto results = [&]<class Layout>(const Subject<T>& engine, Layout, Index together) {
        using Stack = Kokkos::View<T***, Layout>;
        const Stack x = fill(Stack("x", 16, s, l), noise(16 * s, l, 1)), r("r", 16, s, s);
        const Stack y = fill(Stack("y", 16, s, l), noise(16 * s, l, 2));
        for (Index m = 0; m < 16; m += together) {
          const auto some = [&](const auto& all) { return together == 1 ? all[m] : all; };
          engine.assign(some(symmetric(r)), 0.3 * gram(some(general(x))) + identity());
          engine.assign(some(general(y)),
                        some(symmetric(r)) * some(general(x)) - 0.7 * some(general(y)));
        }
        return dense(y);
      };
      for (const Subject<T>& engine : engines) {
        INFO(engine.name, ", side ", s);
        CHECK(results(engine, Left{}, 16) == results(engine, Right{}, 1));
      }
    }
  });
}

TEST_CASE("int16 sums do not overflow on parallel rows, at any scale") {
  NEEDS("the x86 engine", runs_here(EngineKind::x86, Precision::int16))
  for (const Subject<float>& engine : cpu_subjects(Precision::int16)) {
    for (const Index used : {1, 2, 3, 16, 255, 256, 700}) {
      for (const double scale : {0x1p-90, 1.0, 0x1p90}) {
        INFO(engine.name, ": ", used, " entries of ", scale);
        const Dense a = tabulate(3, 700, [&](Index, Index k) { return k < used ? -scale : 0; });
        const Dense b = 1 / scale / scale * transpose(a);
        CHECK(error(product_of(engine, a, b), filled(3, 3, static_cast<double>(used))) < 1e-6);
      }
    }
  }
}

TEST_CASE("a large diagonal costs the rest of a symmetric factor no int16 bits") {
  NEEDS("the x86 engine", runs_here(EngineKind::x86, Precision::int16))
  const Dense half = noise(300, 300, 1);
  const auto s = view_of(half + transpose(half) + 1e5 * eye(300));
  const Dense off_diagonal = dense(s) - 1e5 * eye(300);
  const Dense x = noise(300, 20, 2);
  for (const Subject<float>& engine : cpu_subjects(Precision::int16)) {
    const auto y = view_of(x);
    engine.assign(general(y), symmetric(s) * general(view_of(x)) - 1e5 * general(y));
    CHECK(error(dense(y), off_diagonal * x) < 5e-4);
  }
}

TEST_CASE("rounding to int16 does not lengthen or shorten a row of two values") {
  NEEDS("the x86 engine", runs_here(EngineKind::x86, Precision::int16))
  const Dense a = tabulate(40, 256, [](Index i, Index k) { return k == 0 ? 3 + 0.01 * i : 1; });
  for (const Subject<float>& engine : cpu_subjects(Precision::int16))
    CHECK(error(product_of(engine, a, transpose(a)), a * transpose(a)) < 5e-6);
}

}  // namespace
}  // namespace kmuon::test
