#include "peaks.hpp"

#include "../product.hpp"
#include "native.hpp"

namespace kmuon::bench {
namespace {

/// Of at least two calls, since the first may touch pages or compile a kernel.
double least_seconds(const std::function<void()>& work, double seconds) {
  double least = INFINITY;
  const Kokkos::Timer all;
  for (int call = 0; call < 2 || all.seconds() < seconds; ++call) {
    const Kokkos::Timer one;
    work();
    Kokkos::fence();
    least = std::min(least, one.seconds());
  }
  return least;
}

// On ever larger matrices, while they stay quick.
double best_rate(const std::function<std::function<void()>(Index side)>& product_of,
                 double seconds) {
  double best = 0;
  for (const Index side : {768, 1536, detail::runs_on_host<Exec> ? 3072 : 8192}) {
    const double flops = 2 * std::pow(side, 3);
    if (best > 0 && flops / best > seconds / 2) break;
    best = std::max(best, flops / least_seconds(product_of(side), seconds));
  }
  return best;
}

/// a = b, or a = b + 0.4·c
struct Stream {
  Kokkos::View<double*> a, b, c;

  KOKKOS_FUNCTION void operator()(Index i) const {
    a(i) = c.size() == 0 ? b(i) : b(i) + 0.4 * c(i);
  }
};

}  // namespace

double Peaks::flops(Precision precision) {
  if (flops_.contains(precision)) return flops_[precision];
  double best = 0;
  if (has_native(precision))
    best = best_rate([=](Index side) { return native_product(precision, side); }, seconds_);
  for (const EngineKind engine : engines_for(precision)) {
    const auto product_of = [=](Index side) { return product(engine, precision, side, false); };
    best = std::max(best, best_rate(product_of, seconds_));
  }
  return flops_[precision] = best;
}

double Peaks::bandwidth() {
  if (bandwidth_ > 0) return bandwidth_;
  // Caches grow with the threads: a CPU's are up to 12 MB a core, and a GPU's up to 256 MB.
  const Index bytes = std::min({std::max<Index>(128 << 20, Index{Exec{}.concurrency()} << 24),
                                Index{2} << 30, detail::available_memory() / 8});
  const auto array = [&] { return Kokkos::View<double*>("kmuon::bench::stream", bytes / 8); };
  const Stream triad{array(), array(), array()};
  for (const Stream& loop : {Stream{triad.a, triad.b, {}}, triad}) {
    const auto pass = [&] {
      Kokkos::parallel_for("kmuon::bench::stream",
                           Kokkos::RangePolicy<Exec, Kokkos::IndexType<Index>>(0, bytes / 8), loop);
    };
    const double moved = static_cast<double>(bytes) * (loop.c.size() == 0 ? 2 : 3);
    bandwidth_ = std::max(bandwidth_, moved / least_seconds(pass, seconds_));
  }
  return bandwidth_;
}

}  // namespace kmuon::bench
