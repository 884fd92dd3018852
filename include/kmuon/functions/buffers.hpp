#pragma once

#include <kmuon/core/sum_of_squares.hpp>
#include <kmuon/exec/elementwise.hpp>
#include <kmuon/kernels/arena.hpp>

namespace kmuon::detail {

/// Where a function wants a batch loaded, and the two buffers in one of which it leaves the result.
struct Buffers {
  Index count;
  Chunks chunks;  // of one matrix
  BatchLayout layout;
  BatchBuffer input{};  // which may lie in one of the two
  BatchBuffer x{}, y{};
  SumOfSquares* sums = nullptr;                 // by chunk, if it wants the input's squares summed
  std::array<std::span<std::byte>, 2> zeros{};  // what must be zeros before the load

  [[nodiscard]] Index tasks() const { return count * chunks.count(); }

  template <class Engine>
  void fill_padding(const Engine& engine) const {
    for (const std::span<std::byte> bytes : zeros) {
      if (!bytes.empty()) fill_with_zeros(engine, bytes.data(), std::ssize(bytes));
    }
  }
};

}  // namespace kmuon::detail
