// Starts Kokkos, and lets Python's threads use it one at a time.
#pragma once

#include <nanobind/nanobind.h>

#include <bit>
#include <mutex>

#include "../runtime/runtime.hpp"

namespace kmuon::python {

namespace nb = nanobind;

inline constexpr bool has_gpu = !detail::runs_on_host<detail::DeviceExec>;

/// The number of threads, the GPU's number, and its stream unless the call is for the host.
using Context = std::tuple<int, int, std::optional<std::uintptr_t>>;

/// Kokkos starts at the first lock, when the host program has chosen its threads and its GPU.
class KokkosLock {
 public:
  explicit KokkosLock(const Context& context) : stream_(std::get<2>(context)) {
    const auto [threads, wanted, stream] = context;
    if (gpu_ < 0) {
      detail::start_kokkos_for_good(threads, wanted, has_gpu);
      gpu_ = wanted;
    }
    detail::require(!stream || (has_gpu && wanted == gpu_), "a tensor is on GPU ", wanted,
                    ", but kmuon uses one GPU in a process, and has started on GPU ", gpu_);
    detail::admit_this_thread();
    detail::thread_limit = threads > 0 ? threads : INT_MAX;
  }

  /// Kokkos's own stream is ordered with the null stream.
  [[nodiscard]] std::optional<detail::DeviceExec> device() const {
    if (!stream_) return std::nullopt;
    return *stream_ == 0 ? detail::DeviceExec{}
                         : detail::instance_on(std::bit_cast<void*>(*stream_));
  }
  static int gpu() { return gpu_; }

  /// A fork waits for its turn too, so that the child inherits no lock of kmuon's or of Kokkos's.
  static void before_fork() {
    const nb::gil_scoped_release released;  // a step may need it, for its transport
    mutex_.lock();
  }
  static void after_fork() { mutex_.unlock(); }

 private:
  static inline int gpu_ = -1;  // until Kokkos has started
  static inline std::mutex mutex_;
  std::optional<std::uintptr_t> stream_;
  nb::gil_scoped_release released_;
  std::scoped_lock<std::mutex> lock_{mutex_};
};

}  // namespace kmuon::python
