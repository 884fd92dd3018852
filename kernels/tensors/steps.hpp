// The steps that one sum of products is evaluated in. Only the library includes this.
#pragma once

#include <kmuon/core/function_ref.hpp>
#include <kmuon/kernels/tensors/indices.hpp>

namespace kmuon::detail {

/// In each step, `kept` has the axes that are not summed. Scratch lasts as long as the object.
class SumSteps {
 public:
  SumSteps(const TensorDevice& device, const TensorSum& sum);

  void run(const TensorTarget& target);
  /// Sends a tensor or a gather on to the target.
  void store(const TensorFactor& value, Coefficient coefficient, const TensorTarget& target);
  [[nodiscard]] Labeled with_memory(Labeled tensor);

 private:
  using Factors = std::span<const TensorFactor>;

  // steps.cpp: single kernels
  [[nodiscard]] const BuiltinKernels& builtins(ScalarType type) const;
  Labeled scratch(ScalarType type, const AxisList& list);
  void map(const ErasedKernel& kernel, const Operands& operands) const;
  /// Calls use(kernel, operands) with what loads a tensor or a gather into the target's result.
  void with_load(const TensorFactor& value, Coefficient coefficient, const TensorTarget& target,
                 FunctionRef<const ErasedKernel&, const Operands&> use) const;
  void fill(Coefficient value, const TensorTarget& target);
  void reduce(const TensorFactor& formula, AxisSet kept, Coefficient coefficient,
              const TensorTarget& target);
  void contract(const Labeled& a, const Labeled& b, AxisRoles roles, Coefficient coefficient,
                const TensorTarget& target);

  // products.cpp: factors, two at a time
  struct Pair {
    std::size_t a, b;
    double cost;  // with that of the pairs that follow
  };
  static AxisRoles roles_of(AxisSet a, AxisSet b, AxisSet kept);
  [[nodiscard]] Pair cheapest_pair(std::span<const AxisSet> factors, AxisSet kept) const;
  /// For the product of up to two factors.
  Labeled scratch_for(Factors factors, AxisSet kept, ScalarType type);
  /// The factor's own tensor if that will do, with its conjugation.
  Labeled tensor_of(const TensorFactor& factor, AxisSet kept, ScalarType type);
  /// Of up to two factors.
  void multiply(Factors factors, AxisSet kept, Coefficient coefficient, const TensorTarget& target);
  void multiply_two(const TensorFactor& a, const TensorFactor& b, AxisSet kept,
                    Coefficient coefficient, const TensorTarget& target);
  void multiply_all(Factors factors, AxisSet kept, const TensorTarget& target);

  // grouped.cpp: what takes sorted indices
  Segments sorted(const IndexSort& sort, std::vector<Index>& on_host);
  [[nodiscard]] bool suits_groups(const Labeled& index, Index groups, AxisRoles roles) const;
  /// A product whose other axes merge, with the axes of the indices as one, the `indexed_axis`.
  Labeled by_entries(Factors factors, AxisSet kept, const Labeled& index, ScalarType type);
  /// The rows of such a tensor that are in one segment, along '@'.
  Labeled gathered(const Labeled& entries, const Segments& segments, Index segment);
  /// Returns false if `matrices` is no gather of a matrix for each entry, or of too many.
  bool multiply_by_groups(const TensorFactor& x, const TensorFactor& matrices, AxisSet kept,
                          Coefficient coefficient, const TensorTarget& target);
  void scatter(Factors factors, AxisSet kept, const TensorTarget& target);

  const TensorDevice& device_;
  const TensorSum& sum_;
  Arena::Scope scope_;
  AxisExtents extents_;
};

}  // namespace kmuon::detail
