#pragma once

#include <kmuon/comm/communicator.hpp>
#include <kmuon/exec/executor.hpp>

namespace kmuon::detail {

/// A buffer to communicate. Under a GPU's executor it is staged even on a CPU, where tests run
/// that.
template <class Executor>
Region region_of(const typename Executor::execution_space& exec,
                 const Buffer<typename Executor::execution_space>& buffer) {
  return region_in<typename Executor::execution_space::memory_space>(
      exec, std::span(buffer.data(), buffer.size()), buffer.owner(),
      Executor::processor == Processor::gpu);
}

}  // namespace kmuon::detail
