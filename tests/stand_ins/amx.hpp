// The CPU engine's int16 kernels over plain loops, in place of AVX-512's and AMX's instructions.
#pragma once

#include <kmuon/kernels/cpu/interface.hpp>

namespace kmuon::test {

extern const detail::cpu::Kernels<float> int16_in_scalar_tiles, int16_in_scalar_vectors;

}  // namespace kmuon::test
