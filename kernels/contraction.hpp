// The sum of a product of two named tensors, as a batch of matrix products.
#pragma once

#include <functional>
#include <optional>

#include <kmuon/core/memory.hpp>
#include <kmuon/kernels/gemm.hpp>
#include <kmuon/kernels/portable/map.hpp>

namespace kmuon::detail {

/// Returns scratch of at least that many bytes. In a rehearsal it returns nothing, and the caller
/// stops there.
using Reserve = std::function<std::optional<std::byte*>(Index bytes)>;

struct AxisRoles {
  AxisSet batch, rows, cols, depth;
};

struct Contraction {
  /// Puts each role's axes in the order that suits the tensors' memory.
  Contraction(const Operands& around, Labeled a, Labeled b, AxisRoles roles, bool has_epilogue);

  /// A tensor as a batch of matrices, if each role's axes merge into one.
  template <class T>
  [[nodiscard]] std::optional<Operand<T>> as_matrices(const Labeled& tensor, const AxisList& down,
                                                      const AxisList& across) const {
    const Operands alone(tensor, nullptr, 0);
    const Loops b(batch, alone), i(down, alone), j(across, alone);
    if (tensor.type != scalar_type<T>() || b.rank > 1 || i.rank > 1 || j.rank > 1)
      return std::nullopt;
    constexpr Index size = sizeof(T);
    return Operand<T>{static_cast<T*>(tensor.data),
                      b.extent[0],
                      i.extent[0],
                      j.extent[0],
                      b.stride[0][0] / size,
                      i.stride[0][0] / size,
                      j.stride[0][0] / size,
                      false,
                      tensor.conjugated};
  }

  /// The result, if the product can be written straight to it.
  template <class T>
  [[nodiscard]] std::optional<Operand<T>> direct() const {
    return is_bare && !is_broadcast ? as_matrices<T>(outer.at[0], rows, cols) : std::nullopt;
  }

  const Operands& outer;  // the result, and what the epilogue reads
  Labeled left, right;
  AxisList batch, rows, cols, depth;
  ProductShape shape;
  bool is_bare;       // there is no epilogue
  bool is_broadcast;  // the result has axes that the product lacks
};

/// For any GEMM: it copies the factors whose axes do not merge. Returns the product, unless that
/// went straight to the result.
template <class Executor, class Gemm, class T = typename Gemm::value_type>
std::optional<Labeled> multiply_as_matrices(const Executor& executor, const Gemm& gemm,
                                            const Contraction& c, Arithmetic<T> coefficient,
                                            const Reserve& reserve) {
  auto a = c.as_matrices<const T>(c.left, c.rows, c.depth);
  auto b = c.as_matrices<const T>(c.right, c.depth, c.cols);
  const std::optional<Operand<T>> direct = c.direct<T>();
  const auto bytes = [](Index elements) {
    return round_up(elements * Index{sizeof(T)}, 4 * cache_line);
  };
  const Index sums_bytes = direct ? 0 : bytes(c.shape.batch * c.shape.rows * c.shape.cols);
  const std::optional<std::byte*> memory =
      reserve(sums_bytes + (a ? 0 : bytes(c.left.size())) + (b ? 0 : bytes(c.right.size())) +
              gemm.scratch_bytes(c.shape, executor.workers()));
  if (!memory) return std::nullopt;
  std::byte* free = *memory;

  const std::array factors{c.left, c.right};
  const Operands both({}, factors.data(), 2);
  const auto copied = [&](const Labeled& factor, const AxisList& down, const AxisList& across) {
    const Labeled copy = both.packed(std::exchange(free, free + bytes(factor.size())),
                                     scalar_type<T>(), across.then(down).then(c.batch));
    map_tensors(executor, CopyKernel<T>{{factor.conjugated}}, {copy, &factor, 1});
    return c.as_matrices<const T>(copy, down, across);
  };
  if (!a) a = copied(c.left, c.rows, c.depth);
  if (!b) b = copied(c.right, c.depth, c.cols);

  const Labeled sums = both.packed(free, scalar_type<T>(), c.cols.then(c.rows).then(c.batch));
  GemmScratch scratch{free + sums_bytes};
  Assignment<T> product{direct ? *direct : *c.as_matrices<T>(sums, c.rows, c.cols)};
  product.sum.product = {coefficient, *a, *b};
  gemm.evaluate(executor, product, scratch);
  return direct ? std::nullopt : std::optional(sums);
}

}  // namespace kmuon::detail
