#include "stand_ins/amx.hpp"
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

using Host = Kokkos::DefaultHostExecutionSpace;

Subject<float, Host> on_host(const char* name, const detail::cpu::Kernels<float>& kernels) {
  return subject(name, 0, detail::ExecutorFor<Host>(), detail::cpu::Gemm<float>{&kernels});
}

/// Each kind of product that the Gram iteration has, on the matrices that `some` picks of a stack.
template <class Layout, class Pick>
Dense gram_step(const Subject<float, Host>& engine, Index count, Index s, Index l, Index together,
                const Pick& pick) {
  const auto stack = [&](Index cols, int seed) {
    const Kokkos::View<float***, Layout> view("stack", count, s, cols);
    return Kokkos::create_mirror_view_and_copy(Host{}, fill(view, noise(count * s, cols, seed)));
  };
  const auto xs = stack(l, 1), ys = stack(l, 2), rs = stack(s, 3), zs = stack(s, 4),
             ts = stack(s, 5);
  for (Index m = 0; m < count; m += together) {
    const auto x = pick(general(xs), m), y = pick(general(ys), m);
    const auto r = pick(symmetric(rs), m), z = pick(symmetric(zs), m), t = pick(symmetric(ts), m);
    engine.assign(r, gram(x) / static_cast<double>(l));
    engine.assign(z, 2 * square(r) - 5 * r);
    engine.assign(t, 3 * r + 0.5 * z + commuting(r, z) - identity());
    engine.assign(y, 0.3 * x + t * x - 0.7 * y);
  }
  return dense(ys);
}

Dense gram_step_alone(const Subject<float, Host>& engine, Index count, Index s, Index l) {
  return gram_step<Right>(engine, count, s, l, 1, [](const auto& all, Index m) { return all[m]; });
}

TEST_CASE("AMX's kernel, over a stand-in for its tiles, has the bits of int16 in vectors") {
  const auto tiles = on_host("tiles", int16_in_scalar_tiles);
  std::vector references{on_host("the stand-in's vectors", int16_in_scalar_vectors)};
  for (const auto* set : detail::cpu::supported()) {
    if (set->int16.lanes > 0) references.push_back(on_host(set->name, set->int16));
  }
  // Edges of every kind, two K blocks, and two macrotiles each way.
  for (const auto& [s, l] :
       {std::pair<Index, Index>(1, 1), {16, 64}, {19, 65}, {50, 300}, {197, 3}}) {
    const Dense result = gram_step_alone(tiles, 1, s, l);
    const Dense x = noise(s, l, 1), r = 1.0 / static_cast<double>(l) * (x * transpose(x));
    const Dense z = 2 * r * r - 5 * r, t = 3 * r + 0.5 * z + r * z - eye(s);
    CHECK(error(result, 0.3 * x + t * x - 0.7 * noise(s, l, 2)) < 5e-4);
    for (const auto& reference : references) {
      INFO(reference.name, ", ", s, " x ", l);
      CHECK(result == gram_step_alone(reference, 1, s, l));
    }
  }

  // Both bytes at their ends, and the largest sums that there can be.
  const Dense a =
      tabulate(18, 260, [](Index i, Index k) { return k <= i * i ? 1 - i % 2 * 2 : 0; });
  const auto product = [&](const Subject<float, Host>& engine) {
    const auto on = [](const Dense& m) {
      return Kokkos::create_mirror_view_and_copy(Host{}, view_of(m));
    };
    const auto result = on(Dense{a.rows, a.rows});
    engine.assign(general(result), general(on(a)) * general(on(transpose(a))));
    return dense(result);
  };
  CHECK(error(product(tiles), a * transpose(a)) < 1e-6);
  CHECK(product(tiles) == product(references.back()));
}

TEST_CASE("an interleaved batch in int16 has the bits of its matrices alone") {
  std::vector all{&int16_in_scalar_tiles};
  for (const auto* set : detail::cpu::supported()) {
    if (set->int16.lanes > 0) all.push_back(&set->int16);
  }
  for (const auto* kernels : all) {
    const auto engine = on_host("", *kernels);
    const Index count = kernels->lanes;
    for (const auto& [s, l] : {std::pair<Index, Index>(1, 2), {2, 128}, {7, 7}, {9, 5}, {14, 19}}) {
      INFO(count, " of ", s, " x ", l);
      const auto whole = [](const auto& batch, Index) { return batch; };
      CHECK(gram_step<Left>(engine, count, s, l, count, whole) ==
            gram_step_alone(engine, count, s, l));
    }
  }
}

TEST_CASE("the amx engine is used only where it is named, and says why it cannot run") {
  constexpr auto cpu = detail::Processor::cpu;
  CHECK(detail::choose_engine(EngineKind::automatic, Precision::fp32, cpu) != EngineKind::amx);
  const std::string why = obstacle(EngineKind::amx, Precision::int16, cpu);
  if (!detail::cpu::has_amx()) {
    CHECK(why == "it needs Linux on a processor with AMX");
  } else {
    CHECK(why == detail::cpu::refusal_of_amx());
    CHECK(detail::choose_engine(EngineKind::automatic, Precision::int16, cpu) == EngineKind::x86);
  }
  // Without the hardware, Linux's own refusal is real.
  CHECK(detail::cpu::refusal_of_amx().starts_with("Linux does not grant") ==
        (detail::cpu::request_amx() != 0));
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
