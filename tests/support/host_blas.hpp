#pragma once

#include <vector>

#include <kmuon/kernels/blas/call.hpp>

namespace kmuon::test {

/// Stands in for the vendors: it refuses what one of them refuses, and passes the rest, with the
/// very same transposes, leading dimensions and strides, to the host's dgemm.
struct HostBlas {
  static constexpr Index least_tile = 256;
  static constexpr bool takes_lists = true;
  static constexpr bool writes_16_bits = true;
  static inline std::vector<detail::blas::Call> calls;

  template <class ExecSpace>
  static void gemm(const ExecSpace&, const detail::blas::Call& call) {
    run(call);
  }

 private:
  static void run(const detail::blas::Call& call);
};

}  // namespace kmuon::test
