// A GPU that counts its launches, and runs none.
#pragma once

#include <sys/mman.h>

#include <numbers>

#include "work.hpp"

namespace kmuon::bench {

inline constexpr const char* product_label = "the vendor's products";

/// Addresses without memory behind them, so that nothing touches them unnoticed.
inline std::shared_ptr<std::byte> reserve_addresses(Index bytes) {
  void* const start = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  detail::require<Error>(start != MAP_FAILED, "the system has no ", bytes, " free addresses");
  return {static_cast<std::byte*>(start), [bytes](std::byte* data) { munmap(data, bytes); }};
}

struct DryExecutor {
  using execution_space = Kokkos::DefaultHostExecutionSpace;
  static constexpr detail::Processor processor = detail::Processor::gpu;

  static inline Tally tally{};
  static inline Index tiles_per_matrix = 1;  // in the last list

  struct Library {
    static constexpr Index least_tile = detail::blas::Vendor::least_tile;
    static constexpr bool takes_lists = true;
    static constexpr bool writes_16_bits = true;

    static void gemm(const execution_space&, const detail::blas::Call& call) {
      tally.add(product_label, work::of(call, tiles_per_matrix));
    }
  };

  const execution_space* exec;

  explicit DryExecutor(const execution_space& space, int /*workers*/ = 1) : exec(&space) {}

  static int workers() { return 1; }
  static Index batch_bytes() {
    return detail::gpu_batch_bytes(static_cast<Index>(tally.rates.gigabytes * 1e9));
  }

  template <class Task>
  static void for_each(Index count, const Task& task) {
    if (count == 0) return;
    tally.add(Task::label, work::of(count, task));
    answer(count, task);
  }

  template <class T>
  void fetch(const T*, std::span<T>) const {
    throw Error("the dry run has no values to fetch");
  }

 private:
  // What the host reads of a kernel's results.
  static void answer(Index, const auto&) {}
  static void answer(Index count, const detail::AddSegments& task) {
    std::fill_n(task.totals, count, detail::SumOfSquares{1, 1});
  }
  /// The spectrum of the benchmarks' gradients: singular values that fall like 1/k.
  template <class T>
  static void answer(Index count, const detail::Jacobi<T>& task) {
    for (Index matrix = 0; matrix < count; ++matrix) {
      for (Index k = 1; k <= task.of.rows; ++k)
        task.values(matrix, k - 1, 0) =
            static_cast<T>(6 / std::pow(std::numbers::pi * static_cast<double>(k), 2));
    }
  }
  /// Every pair has settled, and every check passes.
  template <class T>
  static void answer(Index count, const detail::TakeMeasure<T>& task) {
    const auto& values = task.measurement.values;
    for (Index i = 0; i < count; ++i) values(i / values.rows, i % values.rows, 0) = 0;
  }
  template <class T, class U>
  static void answer(Index count, const detail::blas::ListTiles<T, U>& task) {
    tiles_per_matrix = task.tiles.count() / count;
  }
};

}  // namespace kmuon::bench

/// The optimizer's state.
template <>
struct kmuon::detail::DeviceOf<kmuon::bench::DryExecutor> final : Device {
  explicit DeviceOf(const bench::DryExecutor::execution_space&) {}

  [[nodiscard]] Region allocate(const std::string&, Index bytes, bool) const override {
    const auto addresses = bench::reserve_addresses(bytes);
    return {std::span(addresses.get(), bytes), addresses};
  }
  void copy(const Tensor&, const Tensor&) const override {
    throw Error("the dry run has no state to copy");
  }
  void cut(const Window&, const Tensor& whole, const Tensor& shard) const override {
    copy(whole, shard);
  }
  void adopt(const AdoptWrittenWeights&) const override { copy({}, {}); }
  void wait() const override {}
};
