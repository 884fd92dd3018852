// The GPU vendor's library, for the backend that Kokkos was built with.
// The vendor's file beside this one defines it.
#pragma once

#include <optional>

#include <kmuon/kernels/blas/gemm.hpp>

namespace kmuon::detail::blas {

#if defined(KOKKOS_ENABLE_CUDA)
using VendorSpace = Kokkos::Cuda;
inline constexpr std::optional<EngineKind> vendor_engine = EngineKind::cuda;
inline constexpr const char* vendor_library = "cuBLAS";
#elif defined(KOKKOS_ENABLE_HIP)
using VendorSpace = Kokkos::HIP;
inline constexpr std::optional<EngineKind> vendor_engine = EngineKind::hip;
inline constexpr const char* vendor_library = "rocBLAS";
#elif defined(KOKKOS_ENABLE_SYCL)
using VendorSpace = SyclSpace;
inline constexpr std::optional<EngineKind> vendor_engine = EngineKind::sycl;
inline constexpr const char* vendor_library = "oneMKL";
#else
struct VendorSpace;
inline constexpr std::optional<EngineKind> vendor_engine;
inline constexpr const char* vendor_library = "";
#endif

// An MI200's matrix cores flush fp16's subnormal numbers, which many entries of a large matrix are.
#if defined(KOKKOS_ARCH_AMD_GFX90A) || defined(KOKKOS_ARCH_VEGA90A)
inline constexpr Precision vendor_fast = Precision::fp32;
#else
inline constexpr Precision vendor_fast = Precision::fp16;
#endif

struct Vendor {
  static constexpr Index least_tile = 256;
  static constexpr bool takes_lists = true;
  static constexpr bool takes_addends = vendor_engine != EngineKind::sycl;
  // oneMKL does not promise fp32 sums for a 16-bit result, and on a CPU it overwrites its padding.
  static constexpr bool writes_16_bits = vendor_engine != EngineKind::sycl;

  /// Queues the call on the space's stream. Throws Error for any status but success.
  static void gemm(const VendorSpace& exec, const Call& call);
  static bool gemm_plus(const VendorSpace& exec, const Call& call, const Argument& addend);
  /// The upper triangle of a call whose `b` is its `a` transposed, for the benchmarks' baseline.
  /// It returns false, and queues nothing, where the library has no such product.
  static bool syrk(const VendorSpace& exec, const Call& call);
  static std::string version();
  /// Makes the stream's handle, which takes memory and may fail.
  static void start(const VendorSpace& exec);
  static Index free_bytes(const VendorSpace& exec);
  static std::string device_name(const VendorSpace& exec);
};

/// A plan calls this, so that the library cannot fail to start once a step has begun to write.
template <class ExecSpace>
void start_library([[maybe_unused]] const ExecSpace& exec) {
  if constexpr (std::is_same_v<ExecSpace, VendorSpace>) Vendor::start(exec);
}

template <EngineKind Kind>
struct VendorBackend {
  static constexpr EngineKind kind = Kind;

  static BackendTraits traits(Processor processor) {
    // A build without a GPU plans for one as CUDA's does, in the dry run and in tests.
    if (kind != vendor_engine.value_or(processor == Processor::gpu ? EngineKind::cuda
                                                                   : EngineKind::automatic))
      return {"Kokkos was built without that backend"};
    if (processor != Processor::gpu) return {"it does not run in a host execution space"};
    // On shorter sides than these, fp16 does not keep the accuracy promise.
    return {.details = vendor_library,
            .fast = vendor_fast,
            .least_side_for_fast = 33,
            .least_side_for_fast_runs = 384,
            // Matrix cores want 16 bytes. With 16 elements, long rows get an odd number of those,
            // as an MI300 is slow on strides that are multiples of 512 bytes.
            .row_multiple = kind == EngineKind::hip ? 16 : 8};
  }

  template <class Executor, class T>
    requires(kind == vendor_engine &&
             std::is_same_v<typename Executor::execution_space, VendorSpace>)
  static Gemm<T, Vendor> gemm(Precision) {
    return {};
  }

  /// For an executor that brings a stand-in for the vendor's library.
  template <class Executor, class T>
  static Gemm<T, typename Executor::Library> gemm(Precision) {
    return {};
  }
};

}  // namespace kmuon::detail::blas
