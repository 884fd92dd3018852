// The only loops of a CPU that are compiled with a formula. All around them is in the library.
#pragma once

#include <algorithm>
#include <utility>

#include <kmuon/algebra/functions.hpp>
#include <kmuon/algebra/tensor_expression.hpp>

namespace kmuon::detail {

/// Three nested loops over all operands, the innermost first. Strides are in bytes.
struct StridedNest {
  std::byte* const* data;
  Index extent[3];
  const Index* stride[3];
  bool is_triples;  // whole sums over x, y and z, in dense arrays
  bool starts;      // the totals, which hold nothing yet
};

/// A formula of a few additions and multiplications, which gains less from vectors than it costs to
/// copy short rows together. It has no gather.
template <class Formula>
inline constexpr bool is_polynomial = Leaf<Formula> && Formula::tensors == 1;
template <class T>
inline constexpr bool is_polynomial<Literal<T>> = true;
template <class Functor, class... A>
inline constexpr bool is_polynomial<Call<Functor, A...>> =
    // NOLINTNEXTLINE(misc-redundant-expression)
    OneOf<Functor, Plus, Minus, Times, Negative, axes::Square> && (is_polynomial<A> && ...);

struct KernelLoops {
  void (*dense)(const void* kernel, std::byte* const* arrays, Index count) = nullptr;
  /// Adds the terms of the innermost loop to each total, and reads them where they lie.
  void (*sum)(const void* kernel, const StridedNest& nest, double* totals) = nullptr;

  template <class Kernel, bool Sums>
  static KernelLoops of() {
    if constexpr (Sums && is_polynomial<decltype(Kernel::formula)> &&
                  !Complex<typename Kernel::value_type>) {
      return {run_dense<Kernel>, run_sum<Kernel>};
    } else {
      return {run_dense<Kernel>};
    }
  }

 private:
  // All is copied to locals, or each store might change it.
  template <class Kernel>
  static void run_dense(const void* erased, std::byte* const* arrays, Index count) {
    with_widest_loops([=] {
      const Kernel element = *static_cast<const Kernel*>(erased);
      const Index end = count;
      std::byte* data[Kernel::tensors];
      for (int t = 0; t < Kernel::tensors; ++t) data[t] = arrays[t];
      KMUON_INDEPENDENT
      for (Index i = 0; i < end; ++i) element.write(data, i);
    });
  }

  template <class Kernel>
  static void sum_triples(const Kernel& given, std::byte* const* arrays, Index rows,
                          double* totals) {
    with_wide_loops([=] {
      const Kernel element = given;
      std::byte* data[Kernel::tensors];
      std::copy_n(arrays, Kernel::tensors, data);
      const auto term = [&](Index i) -> double { return element.value(data, i); };
      KMUON_INDEPENDENT
      for (Index i = 0, end = rows; i < end; ++i)
        totals[i] = 0 + term(3 * i) + term(3 * i + 1) + term(3 * i + 2);
    });
  }

  template <class Kernel>
  static void run_sum(const void* erased, const StridedNest& nest, double* totals) {
    constexpr int count = Kernel::tensors;
    const Kernel element = *static_cast<const Kernel*>(erased);
    const Index length = nest.extent[0], rows = nest.extent[1];
    const bool starts = nest.starts;
    Index along[count], down[count];
    std::byte* data[count];
    for (int t = 0; t < count; ++t) along[t] = nest.stride[0][t];
    for (int t = 0; t < count; ++t) down[t] = nest.stride[1][t];
    const auto term = [&](Index k) -> double {
      std::byte* own[count];
      for (int t = 0; t < count; ++t) own[t] = data[t] + k * along[t];
      return element.value(own, Here{});
    };
    for (Index plane = 0; plane < nest.extent[2]; ++plane) {
      for (int t = 0; t < count; ++t) data[t] = nest.data[t] + plane * nest.stride[2][t];
      if (nest.is_triples) {
        sum_triples(element, data, rows, std::exchange(totals, totals + rows));
        continue;
      }
      for (Index i = 0; i < rows; ++i) {
        double total = starts ? 0 : *totals;
        for (Index k = 0; k < length; ++k) total += term(k);
        *totals++ = total;
        for (int t = 0; t < count; ++t) data[t] += down[t];
      }
    }
  }
};

struct DenseLoop {
  const void* kernel;
  KernelLoops loops;
  bool only_copies;

  template <class Kernel>
  static DenseLoop of(const Kernel& element) {
    return {&element, KernelLoops::of<Kernel, false>(), is_real_copy<Kernel>};
  }
};

}  // namespace kmuon::detail
