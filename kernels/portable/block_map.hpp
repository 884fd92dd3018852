// Maps and reductions on a CPU. They copy operands that are not dense to small dense blocks.
#pragma once

#include <kmuon/kernels/portable/kernel_loops.hpp>

namespace kmuon::detail {

/// A rectangle of each operand. Strides are in bytes.
struct Rectangles {
  std::byte* data[max_tensors];
  Index across[max_tensors];
  Index down[max_tensors];
  Index width = 1;
  Index height = 1;
  Index planes = 1;  // a reduction takes several small rectangles at once
  const Index* back = nullptr;

  /// At the operands' starts, with the strides of the fastest axis of each of two loops.
  Rectangles(const Operands& operands, const Index* across_strides, const Index* down_strides);
};

void map_rectangle(const DenseLoop& loop, const Operands& operands, const Rectangles& all);

/// A whole map, cut into tasks.
class BlockMap {
 public:
  BlockMap(const DenseLoop& loop, const Operands& operands, int workers);

  [[nodiscard]] Index tasks() const;
  void run(Index task) const;

 private:
  DenseLoop loop_;
  const Operands& operands_;
  Loops loops_;
  Index width_, height_;
};

/// One pass of a reduction. It leaves `parts` partial results for each output, in operand 0.
struct ReductionPass {
  Reducer op;
  Loops kept, reduced;
  bool along;  // the largest operand's fastest axis is a reduced one
  Index parts;
  Index part_stride;  // in bytes
};

class BlockReduction {
 public:
  /// `values` is the type that the loop writes.
  BlockReduction(const DenseLoop& loop, ScalarType values, const Operands& operands,
                 const ReductionPass& pass);

  [[nodiscard]] Index tasks() const;
  void run(Index task) const;

 private:
  template <Reducer Op, class Value>
  void reduce(Index first_output, Index count, Index planes, Index part) const;

  DenseLoop loop_;
  ScalarType values_;
  const Operands& operands_;
  const ReductionPass& pass_;
  Index block_outputs_, terms_;  // of a block, along the fastest kept and the fastest reduced axis
  Index outputs_;                // of a run, whose totals are kept together
  Index planes_ = 1;             // of a run, along the second kept axis
  bool in_place_;                // it reads short rows where they lie
  bool is_triples_;
  Index runs_;
  Index runs_per_task_;
};

template <Reducer Op, class Total>
KOKKOS_INLINE_FUNCTION Total neutral_element() {
  if constexpr (Op == Reducer::sum) return 0;
  return Op == Reducer::max ? -HUGE_VAL : HUGE_VAL;
}

template <Reducer Op, class Total>
KOKKOS_INLINE_FUNCTION Total combined(const Total& total, const Total& x) {
  if constexpr (Op == Reducer::sum) {
    return total + x;
  } else {
    const Total best = (Op == Reducer::max ? x > total : x < total) ? x : total;
    return std::isnan(x) ? x : best;
  }
}

template <class Total>
KOKKOS_INLINE_FUNCTION void store_total(std::byte* to, ScalarType type, const Total& total) {
  if constexpr (Complex<Total>) {
    store_scalar(to, part_type(type), 0, total.real());
    store_scalar(to, part_type(type), 1, total.imag());
  } else {
    store_scalar(to, type, 0, total);
  }
}

}  // namespace kmuon::detail
