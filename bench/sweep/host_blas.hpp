// The BLAS that comes with LAPACK, behind the same thin calls as a GPU vendor's library.
#pragma once

#include <kmuon/kernels/blas/call.hpp>

#include "../workloads.hpp"

namespace kmuon::bench {

struct HostBlas {
  static constexpr bool writes_16_bits = false;

  static void gemm(const Exec&, const detail::blas::Call& call);
  static bool syrk(const Exec&, const detail::blas::Call& call);
  /// With its name.
  static std::string version();
};

}  // namespace kmuon::bench
