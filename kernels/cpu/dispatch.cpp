#include <kmuon/kernels/cpu/interface.hpp>

#include <array>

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

}  // namespace kmuon::detail
