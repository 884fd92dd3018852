// An assignment of named tensors with its types erased. Only its element kernels are compiled with
// the user's code. The library chooses the steps, and a tape keeps and differentiates these.
#pragma once

#include <kmuon/core/precision.hpp>
#include <kmuon/kernels/arena.hpp>
#include <kmuon/kernels/catalog.hpp>
#include <kmuon/kernels/contraction.hpp>
#include <kmuon/kernels/portable/segment_sum.hpp>

namespace kmuon::detail {

struct ErasedKernel;

/// An element kernel, compiled for one type of executor. What it is not used for may be null.
struct KernelCode {
  ScalarType type;  // that it writes
  KernelLoops loops{};
  void (*map)(const void* executor, const ErasedKernel&, const Operands&) = nullptr;
  void (*reduce)(const void* executor, const ErasedKernel&, const Operands&,
                 const ReductionPass&) = nullptr;
  const KernelCode* (*of_parts)() = nullptr;  // that reduces the partial results in turn
};

struct ErasedKernel {
  const KernelCode* code = nullptr;
  const void* element = nullptr;
  bool only_copies = false;

  [[nodiscard]] DenseLoop loop() const { return {element, code->loops, only_copies}; }
};

/// A formula, or else a tensor, or a tensor and the indices that gather from it.
struct TensorFactor {
  std::span<const Labeled> tensors{};
  ErasedKernel kernel{};
  bool conjugated = false;
  bool is_constant = false;  // to a tape

  [[nodiscard]] bool is_formula() const { return kernel.code != nullptr; }
  [[nodiscard]] bool is_gather() const { return !is_formula() && tensors.size() == 2; }
  [[nodiscard]] bool is_plain() const { return !is_formula() && tensors.size() == 1; }
  [[nodiscard]] ScalarType type() const {
    return is_formula() ? kernel.code->type : tensors[0].type;
  }
  [[nodiscard]] AxisSet axes() const { return axes_of(tensors); }
};

/// The tensor must outlive it.
inline TensorFactor as_factor(const Labeled& tensor) { return {{&tensor, 1}}; }
AxisSet axes_of(std::span<const TensorFactor> factors);

/// A tape's derivatives add a factor for each level.
inline constexpr int max_factors = max_tensors + 8;

using Coefficient = Kokkos::complex<double>;
struct TensorDevice;

/// The coefficient times the reduction of the factors' product. Without axes to reduce, it is a
/// map.
struct TensorSum {
  /// Returns the product, unless that has gone through the epilogue or straight to the result.
  using Contract = std::optional<Labeled> (*)(const TensorDevice&, Precision, const Contraction&,
                                              Coefficient, const ErasedKernel& epilogue,
                                              const Reserve&);

  std::span<const TensorFactor> factors{};
  ScalarType type = ScalarType::fp32;  // of its value, and of its contractions' factors
  Coefficient coefficient = 1.0;
  AxisSet summed = 0;
  Reducer op = Reducer::sum;       // any other has one formula for its factors
  const Labeled* index = nullptr;  // that scatters the terms
  Contract contract = nullptr;
  Precision precision = Precision::fp32;
  TensorFactor whole{};             // the product as one formula, in case it has too many axes
  const TensorSum* next = nullptr;  // which is added to it
};

/// Where the value of a sum goes. It is repeated along the axes that only the result has.
struct TensorTarget {
  Labeled result;
  TensorFactor epilogue{};  // if it is a formula, one of its tensors `is_reduced`
  bool is_bare = true;      // the epilogue does nothing but convert
  bool adds = false;        // to the result, without an epilogue
};

/// The library's own kernels that write one scalar type. See tensors/builtins.hpp.
struct BuiltinKernels {
  const KernelCode *fill, *copy, *convert, *add, *multiply;
  void (*sum_segments)(const void* executor, const SegmentSum&);
};

/// An engine, as the library sees it.
struct TensorDevice {
  const void* executor;
  Arena* arena;
  Processor processor;
  EngineKind kind;
  void (*fetch)(const void* executor, const std::byte* from, std::span<std::byte> to);
  /// It waits, as `fetch` does.
  void (*send)(const void* executor, std::span<const std::byte> from, std::byte* to);
  /// By type. A lone formula with an epilogue needs none, and then they are not compiled.
  const BuiltinKernels* builtins = nullptr;
};

/// It checks the indices before it writes. The result may overlap what a reduction reads.
void evaluate_sum(const TensorDevice& device, const TensorTarget& target, const TensorSum& sum);
/// The name that the axis of a scatter's segments has in its result.
char scattered_axis(const Labeled& result, const Labeled& index);
/// A dense tensor for the value of a sum and of those that follow it, without memory.
Labeled value_of_sum(const TensorTarget& target, const TensorSum& sum);

}  // namespace kmuon::detail
