#include <algorithm>

#include "subjects.hpp"
#include "support/events.hpp"

namespace kmuon::test {
namespace {

TEST_SUITE_BEGIN("kernels");

template <Precision P>
void check_vendor_is_reached() {
  using T = Storage<P>;
  Engine<Exec, P> engine(Exec{}, EngineKind::kokkos_kernels);
  const auto a = view_of<T, Left>(noise(40, 50, 1));
  const auto b = fill(Kokkos::View<T***, Right>("b", 50, 30, 2), noise(1500, 2, 2));
  const auto c = view_of<T, Right>(Dense{40, 30});
  const Events seen = events_of([&] {
    engine.assign(general(c),
                  general(a) * general(Kokkos::subview(b, Kokkos::ALL, Kokkos::ALL, 1)));
  });
  CHECK(std::ranges::count_if(seen.regions, [](const std::string& r) {
          return r.starts_with("KokkosBlas::gemm[TPL_");
        }) == 1);
}

TEST_CASE("the kokkos-kernels engine reaches a vendor's BLAS from any mix of layouts") {
  constexpr detail::Processor host = detail::Processor::cpu;
  NEEDS("a CPU build, with Kokkos Kernels over a BLAS",
        detail::runs_on_host<Exec> && runs_here(EngineKind::kokkos_kernels, Precision::fp64) &&
            traits_of(EngineKind::kokkos_kernels, host).is_tuned)
  check_vendor_is_reached<Precision::fp32>();
  check_vendor_is_reached<Precision::fp64>();
}

// The calls that a vendor's engine would make.
template <class Space = Kokkos::DefaultHostExecutionSpace, class Assign>
std::vector<detail::blas::Call> calls_of(const Assign& assign) {
  using Executor = detail::HostExecutor<Space>;
  const Space host;
  std::vector<std::byte> scratch(Index{16} << 20);
  HostBlas::calls.clear();
  assign(detail::BoundEngine<Executor, detail::blas::Gemm<Float16, HostBlas>>{
      Executor(host), {}, {scratch.data()}});
  return HostBlas::calls;
}

TEST_CASE("a vendor gets a batch in one call, a triangle by strips, and a bare product's result") {
  using Stack = Kokkos::View<Float16***, Right, Kokkos::HostSpace>;
  const Stack x("x", 3, 640, 16), y("y", 3, 640, 16), r("r", 3, 640, 640);

  const auto strips =
      calls_of([&](const auto& engine) { engine.assign(symmetric(r), gram(general(x))); });
  Index elements = 0;
  for (const detail::blas::Call& call : strips) {
    elements += Index{call.m} * call.n;
    CHECK(call.batch == 3);
    CHECK(call.c.type == ScalarType::fp32);
    CHECK(call.c.leading_dimension % 8 == 0);
  }
  CHECK(elements == 256 * 256 + 256 * 512 + 128 * 640);

  const auto direct = calls_of([&](const auto& engine) {
    engine.assign(general(y), 0 * general(x) + symmetric(r) * general(x));
  });
  REQUIRE(direct.size() == 1);
  CHECK(direct[0].c.data == y.data());
}

TEST_CASE("extents past 32 bits are refused before a BLAS sees them") {
  CHECK_REFUSED("32-bit",
                detail::blas::Gemm<float, HostBlas>::scratch_bytes({1, 1, 1, Index{1} << 31}, 1));
}

}  // namespace
}  // namespace kmuon::test
