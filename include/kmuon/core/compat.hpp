// The only header that knows Kokkos versions, backends and device compilers.
#pragma once

#include <Kokkos_Core.hpp>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

// For code that serves a host-only engine as well as one inside a device kernel: a member of a
// class template, and a function template.
#ifdef __NVCC__
#define KMUON_MAY_CALL_HOST _Pragma("nv_exec_check_disable")
#else
#define KMUON_MAY_CALL_HOST
#endif
#define KMUON_ANY_EXECUTOR KMUON_MAY_CALL_HOST KOKKOS_INLINE_FUNCTION
#define KMUON_ANY_EXECUTOR_TEMPLATE(...)     \
  KMUON_MAY_CALL_HOST template <__VA_ARGS__> \
  KOKKOS_INLINE_FUNCTION

// Hints for a host loop. An INDEPENDENT one may write an element where it has read one, but touches
// no other twice. KEEP_LOOP is for a short one that vectorizes only if it is not unrolled first.
#if defined(__GNUC__) && !defined(__clang__) && !defined(__NVCC__)
#define KMUON_INDEPENDENT _Pragma("GCC ivdep")
#define KMUON_KEEP_LOOP _Pragma("GCC unroll 1")
#else
#define KMUON_INDEPENDENT
#define KMUON_KEEP_LOOP
#endif

// Unrolling a loop on a GPU costs registers, and so threads in flight.
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#define KMUON_KEEP_DEVICE_LOOP _Pragma("unroll 1")
#else
#define KMUON_KEEP_DEVICE_LOOP
#endif

// The execution spaces for which the library holds compiled engines, plans and optimizers. A header
// passes `extern` as the `prefix` of its instantiations, and one source file passes nothing.
#if defined(KOKKOS_ENABLE_CUDA) || defined(KOKKOS_ENABLE_HIP) || defined(KOKKOS_ENABLE_SYCL)
#define KMUON_FOR_DEFAULT_SPACES(DO, prefix) \
  DO(Kokkos::DefaultExecutionSpace, prefix) DO(Kokkos::DefaultHostExecutionSpace, prefix)
#else
#define KMUON_FOR_DEFAULT_SPACES(DO, prefix) DO(Kokkos::DefaultExecutionSpace, prefix)
#endif

namespace kmuon {

/// For extents, offsets and counts.
using Index = std::int64_t;

namespace detail {

inline constexpr int kokkos_version = KOKKOS_VERSION;

inline std::string kokkos_release() {
  return std::to_string(kokkos_version / 10000) + "." + std::to_string(kokkos_version / 100 % 100) +
         "." + std::to_string(kokkos_version % 100);
}

template <class ExecSpace, class MemorySpace>
inline constexpr bool can_reach = Kokkos::SpaceAccessibility<ExecSpace, MemorySpace>::accessible;

template <class ExecSpace>
inline constexpr bool runs_on_host =
    std::is_same_v<typename ExecSpace::memory_space, Kokkos::HostSpace>;

#ifdef KOKKOS_ENABLE_HPX
inline constexpr bool host_kernels_may_be_asynchronous = true;
#else
inline constexpr bool host_kernels_may_be_asynchronous = false;
#endif

#ifdef KOKKOS_HAS_SHARED_SPACE
using SharedMemory = Kokkos::SharedSpace;
#else
using SharedMemory = Kokkos::HostSpace;
#endif

#ifdef KOKKOS_HAS_SHARED_HOST_PINNED_SPACE
using PinnedMemory = Kokkos::SharedHostPinnedSpace;
#else
using PinnedMemory = Kokkos::HostSpace;
#endif

#if defined(KOKKOS_ENABLE_SYCL) && KOKKOS_VERSION >= 40500
using SyclSpace = Kokkos::SYCL;
#elif defined(KOKKOS_ENABLE_SYCL)
using SyclSpace = Kokkos::Experimental::SYCL;
#endif

template <class T>
concept KokkosView = bool(Kokkos::is_view<T>::value);

// Kokkos's 16-bit types are plain float wherever the backend has none.
template <class T>
inline constexpr bool is_kokkos_half =
    sizeof(T) == 2 && std::is_same_v<T, Kokkos::Experimental::half_t>;

#if KOKKOS_VERSION >= 30600
template <class T>
inline constexpr bool is_kokkos_bhalf =
    sizeof(T) == 2 && std::is_same_v<T, Kokkos::Experimental::bhalf_t>;
#else
template <class T>
inline constexpr bool is_kokkos_bhalf = false;
#endif

/// How often this thread has waited for an execution space. The dry run reads it.
inline thread_local std::int64_t host_waits = 0;

template <class ExecSpace>
void wait_for(const ExecSpace& exec) {
  ++host_waits;
#if KOKKOS_VERSION >= 30500
  static const std::string label = "kmuon::wait";
  exec.fence(label);
#else
  exec.fence();
#endif
}

/// The bytes of memory that its GPU has. A CPU that stands in for one has a typical amount.
template <class ExecSpace>
std::int64_t device_memory(const ExecSpace&) {
  return std::int64_t{32} << 30;
}
#if defined(KOKKOS_ENABLE_CUDA)
inline std::int64_t device_memory(const Kokkos::Cuda& exec) {
  return static_cast<std::int64_t>(exec.cuda_device_prop().totalGlobalMem);
}
#elif defined(KOKKOS_ENABLE_HIP)
inline std::int64_t device_memory(const Kokkos::HIP& exec) {
  return static_cast<std::int64_t>(exec.hip_device_prop().totalGlobalMem);
}
#elif defined(KOKKOS_ENABLE_SYCL)
inline std::int64_t device_memory(const SyclSpace& exec) {
  return static_cast<std::int64_t>(
      exec.sycl_queue().get_device().get_info<sycl::info::device::global_mem_size>());
}
#endif

/// An instance with a stream of its own, where Kokkos can make one.
template <class ExecSpace>
ExecSpace new_instance(const ExecSpace& exec) {
#if KOKKOS_VERSION >= 40100
  return Kokkos::Experimental::partition_space(exec, std::vector{1}).front();
#else
  return exec;
#endif
}

/// The default execution space on a caller's cudaStream_t or hipStream_t, or on the sycl::queue
/// that `stream` points to. Nothing in a build without a GPU.
inline std::optional<Kokkos::DefaultExecutionSpace> instance_on([[maybe_unused]] void* stream) {
#if defined(KOKKOS_ENABLE_CUDA)
  return Kokkos::Cuda(static_cast<cudaStream_t>(stream));
#elif defined(KOKKOS_ENABLE_HIP)
  return Kokkos::HIP(static_cast<hipStream_t>(stream));
#elif defined(KOKKOS_ENABLE_SYCL)
  return SyclSpace(*static_cast<sycl::queue*>(stream));
#else
  return std::nullopt;
#endif
}

/// Without the hint, Kokkos passes a functor of over 512 bytes through constant memory, and waits
/// for the last kernel that did.
template <class Policy, class Functor>
void launch(const std::string& label, const Policy& policy, const Functor& functor) {
  namespace hints = Kokkos::Experimental;
  Kokkos::parallel_for(label, hints::require(policy, hints::WorkItemProperty::HintLightWeight),
                       functor);
}

/// Kokkos for a program whose output and flags are its own.
struct QuietKokkos {
  /// With 0, Kokkos chooses the number of threads, and with -1 the GPU.
#if KOKKOS_VERSION >= 30700
  explicit QuietKokkos(int threads = 0, int gpu = -1) : guard(settings(threads, gpu)) {}
  static Kokkos::InitializationSettings settings(int threads, int gpu) {
    auto quiet = Kokkos::InitializationSettings().set_disable_warnings(true);
    if (gpu >= 0) quiet.set_device_id(gpu);
    return threads > 0 ? quiet.set_num_threads(threads) : quiet;
  }
#else
  explicit QuietKokkos(int threads = 0, int gpu = -1)
      : guard(Kokkos::InitArguments(threads > 0 ? threads : -1, -1, gpu,
                                    /*disable_warnings=*/true)) {}
#endif

  Kokkos::ScopeGuard guard;
};

/// For a host program that knows nothing of Kokkos. That may leave arrays and threads alive at
/// exit, so Kokkos ends only where it must.
inline void start_kokkos_for_good(int threads, int gpu, bool has_gpu) {
  static const auto* const kokkos = new QuietKokkos(threads, has_gpu ? gpu : -1);
  if (has_gpu || Kokkos::Tools::profileLibraryLoaded()) std::atexit([] { delete kokkos; });
}

/// Before 3.7, only the thread that started Kokkos may launch with OpenMP. Once that thread has
/// called this, so may any other that calls it, one at a time.
inline void admit_this_thread() {
#if KOKKOS_VERSION < 30700 && defined(KOKKOS_ENABLE_OPENMP)
  static auto* const instance = Kokkos::Impl::t_openmp_instance;
  Kokkos::Impl::t_openmp_instance = instance;
#endif
}

/// Leaves this thread's current GPU as it found it.
class KeepCurrentDevice {
 public:
  KeepCurrentDevice(const KeepCurrentDevice&) = delete;
  KeepCurrentDevice& operator=(const KeepCurrentDevice&) = delete;
  KeepCurrentDevice() : before_(current()) {}
  ~KeepCurrentDevice() {
    if (before_ >= 0 && current() != before_) choose(before_);
  }

 private:
  static int current() {
    int device = -1;
#if defined(KOKKOS_ENABLE_CUDA)
    static_cast<void>(cudaGetDevice(&device));
#elif defined(KOKKOS_ENABLE_HIP)
    static_cast<void>(hipGetDevice(&device));
#endif
    return device;
  }
  static void choose([[maybe_unused]] int device) {
#if defined(KOKKOS_ENABLE_CUDA)
    static_cast<void>(cudaSetDevice(device));
#elif defined(KOKKOS_ENABLE_HIP)
    static_cast<void>(hipSetDevice(device));
#endif
  }

  int before_;
};

/// Whether that is a CUDA or HIP device's memory.
inline bool is_device_memory([[maybe_unused]] const void* data) {
#if defined(KOKKOS_ENABLE_CUDA)
  cudaPointerAttributes found{};
  return cudaPointerGetAttributes(&found, data) == cudaSuccess &&
         found.type == cudaMemoryTypeDevice;
#elif defined(KOKKOS_ENABLE_HIP)
  hipPointerAttribute_t found{};
  return hipPointerGetAttributes(&found, data) == hipSuccess && found.type == hipMemoryTypeDevice;
#else
  return false;
#endif
}

// Calls Kokkos Kernels with the execution space where its version takes one.
template <class Blas, class ExecSpace, class... Arguments>
void call_blas(const Blas& blas, [[maybe_unused]] const ExecSpace& exec,
               const Arguments&... arguments) {
#if KOKKOS_VERSION >= 30500
  blas(exec, arguments...);
#else
  blas(arguments...);
#endif
}

template <class T>
KOKKOS_INLINE_FUNCTION constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
KOKKOS_INLINE_FUNCTION constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

template <class T>
KOKKOS_INLINE_FUNCTION void swap_values(T& a, T& b) {
  const T former = a;
  a = b;
  b = former;
}

/// Lets a loop use AVX2 in a binary built for plain x86-64. FMA stays off, so that both versions
/// give the same bits. GCC's `flatten` stops at a function that is forced inline, so tasks use
/// none.
#ifdef __x86_64__
bool has_avx2();
bool has_avx512();

template <class Body>
[[gnu::target("avx2"), gnu::flatten]] void call_with_avx2(const Body& body) {
  body();
}

template <class Body>
[[gnu::target("avx512f,avx512bw,avx512dq,avx512vl"), gnu::flatten]] void call_with_avx512(
    const Body& body) {
  body();
}
#endif

template <class Body>
void with_wide_loops(const Body& body) {
#ifdef __x86_64__
  if (has_avx2()) return call_with_avx2(body);
#endif
  body();
}

/// For a short loop that does much arithmetic, which is worth compiling once more.
template <class Body>
void with_widest_loops(const Body& body) {
#ifdef __x86_64__
  if (has_avx512()) return call_with_avx512(body);
#endif
  with_wide_loops(body);
}

/// An entry of a table that the kernel does not write. An AMD GPU then reads it once for all
/// threads, into scalar registers.
template <class T>
KOKKOS_INLINE_FUNCTION const T& read_only(const T& entry) {
#ifdef __HIP_DEVICE_COMPILE__
  using Constant = const T __attribute__((address_space(4)));
  return *(const T*)(Constant*)reinterpret_cast<std::uintptr_t>(&entry);
#else
  return entry;  // NOLINT(bugprone-return-const-ref-from-parameter): it lies in the table
#endif
}

/// The same number or pointer, of which nvcc then knows nothing. It must compute it by now, and
/// nothing that follows from it any earlier. Either would hold more registers.
template <class T>
KOKKOS_INLINE_FUNCTION T opaque(T value) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(T) == 8) {
    asm volatile("" : "+l"(value));
  } else {
    asm volatile("" : "+r"(value));
  }
#endif
  return value;
}

/// A GPU holds nothing in registers that it has read before this, and could read again.
KOKKOS_INLINE_FUNCTION void forget_memory() {
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
  asm volatile("" ::: "memory");
#endif
}

/// Divides in place, and returns the remainder. Neither number is negative.
KOKKOS_INLINE_FUNCTION Index divide(Index& number, Index divisor) {
  Index remainder = 0;
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
  // A GPU's own routine for 64 bits takes a dozen registers.
  if ((number | divisor) >> 32 != 0) {
    auto bits = static_cast<std::uint64_t>(number);
    KMUON_KEEP_DEVICE_LOOP
    for (int i = 0; i < 64; ++i) {
      remainder = 2 * remainder + static_cast<Index>(bits >> 63);
      bits = 2 * bits + (remainder >= divisor ? 1 : 0);
      if (remainder >= divisor) remainder -= divisor;
    }
    number = static_cast<Index>(bits);
    return remainder;
  }
  remainder = unsigned(number) % unsigned(divisor);
  number = unsigned(number) / unsigned(divisor);
#else
  remainder = number % divisor;
  number /= divisor;
#endif
  return remainder;
}

// Fused only where the build's instruction set has it: elsewhere std::fma is a slow library call.
template <class Real>
KOKKOS_INLINE_FUNCTION Real multiply_add(Real a, Real b, Real c) {
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__) || defined(__SYCL_DEVICE_ONLY__) || \
    defined(FP_FAST_FMA)
  return std::fma(a, b, c);
#else
  return a * b + c;
#endif
}

// std::bit_cast is not callable from every device compiler.
template <class To, class From>
KOKKOS_INLINE_FUNCTION To bits_as(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// A GPU converts between fp32 and fp16 in one instruction. Elsewhere these call `in_software`.
template <class Software>
KOKKOS_INLINE_FUNCTION std::uint16_t narrow_to_half(float value,
                                                    [[maybe_unused]] Software in_software) {
#if defined(__CUDA_ARCH__)
  std::uint16_t bits = 0;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#elif defined(__HIP_DEVICE_COMPILE__)
  return bits_as<std::uint16_t>(static_cast<_Float16>(value));
#elif defined(__SYCL_DEVICE_ONLY__)
  return sycl::bit_cast<std::uint16_t>(sycl::half(value));
#else
  return in_software(value);
#endif
}

template <class Software>
KOKKOS_INLINE_FUNCTION float widen_half(std::uint16_t bits, [[maybe_unused]] Software in_software) {
#if defined(__CUDA_ARCH__)
  float value = 0;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
#elif defined(__HIP_DEVICE_COMPILE__)
  return bits_as<_Float16>(bits);
#elif defined(__SYCL_DEVICE_ONLY__)
  return sycl::bit_cast<sycl::half>(bits);
#else
  return in_software(bits);
#endif
}

}  // namespace detail
}  // namespace kmuon
