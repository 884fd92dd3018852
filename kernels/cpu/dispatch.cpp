#include <kmuon/kernels/cpu/interface.hpp>

#include <array>
#include <cerrno>

#if defined(__x86_64__) && defined(__linux__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace kmuon::detail {

#ifdef __x86_64__

bool has_avx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

bool has_avx512() {
  return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

std::span<const cpu::InstructionSet* const> cpu::supported() {
  static constexpr std::array all{&avx512_bf16, &avx512_vnni, &avx512, &avx2};
  if (!has_avx2()) return {};
  if (!has_avx512()) return std::span(all).last(1);
  if (!__builtin_cpu_supports("avx512vnni")) return std::span(all).last(2);
  return std::span(all).last(__builtin_cpu_supports("avx512bf16") ? 4 : 3);
}

#elif defined(__aarch64__)

std::span<const cpu::InstructionSet* const> cpu::supported() {
  static constexpr std::array all{&neon};
  return all;
}

#else

std::span<const cpu::InstructionSet* const> cpu::supported() { return {}; }

#endif

#if defined(__x86_64__) && defined(__linux__)

bool cpu::has_amx() {
  constexpr unsigned tiles_and_int8 = 3U << 24;
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx);
  return (edx & tiles_and_int8) == tiles_and_int8 && !supported().empty() &&
         supported().front() == &avx512_bf16;
}

int cpu::request_amx() {
  // ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA, which the headers of older kernels lack.
  constexpr int request_permission = 0x1023, tile_data = 18;
  static const int refusal =
      syscall(SYS_arch_prctl, request_permission, tile_data) == 0 ? 0 : errno;
  return refusal;
}

#else

bool cpu::has_amx() { return false; }
int cpu::request_amx() { return ENOSYS; }

#endif

}  // namespace kmuon::detail
