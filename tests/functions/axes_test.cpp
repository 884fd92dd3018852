// Which axes make a matrix, and splits that repeat.
#include "support/ranks.hpp"

namespace kmuon::test {
namespace {

TEST_SUITE_BEGIN("functions");

TEST_CASE("repeats of a block are one matrix") {
  const auto ones = view_of(filled(6, 1, 1));
  orthogonalize(Exec{}, ones, ones, {}, {.split_sizes = {1, 2}, .split_repeats = 2});
  CHECK(error(dense(ones), {6, 1, {0.492455, 0.348218, 0.348218, 0.492455, 0.348218, 0.348218}}) <
        1e-4);
}

TEST_CASE("any axes make the matrices, in any order, with interleaved splits") {
  const Shape shape{3, 20, 2, 6, 4};
  const Dense x = noise(1, shape.size(), 1);
  // Outputs are numbered by (axis 3, axis 1), as 8 repeats of 5 + 10. Inputs are (axis 4, axis 0).
  const MatrixForm form{
      .split_sizes = {5, 10}, .output_axes = {3, 1}, .input_axes = {4, 0}, .split_repeats = 8};
  Dense expected = x;
  for (Index matrix = 0; matrix < 2; ++matrix) {
    for (const auto& [first, size] : {std::pair<Index, Index>(0, 5), {5, 10}}) {
      const auto place = [&, first = first, size = size](Index i, Index j) {
        const Index output = i / size * 15 + first + i % size;
        return (((j % 3 * 20 + output % 20) * 2 + matrix) * 6 + output / 20) * 4 + j / 3;
      };
      const Dense block =
          exact_ns(tabulate(8 * size, 12, [&](Index i, Index j) { return x(0, place(i, j)); }));
      for (Index e = 0; e < block.rows * 12; ++e)
        expected(0, place(e / 12, e % 12)) = block.values[e];
    }
  }
  for (const Order order : {Order::row_major, Order::column_major}) {
    const Array tensor = Array(shape, ScalarType::fp32, order).set(x.values);
    orthogonalize(Exec{}, tensor.ref, tensor.ref, {.precision = Precision::fp32}, form);
    CHECK(error({1, shape.size(), tensor.values()}, expected) < 1e-4);
    orthogonalize(Exec{}, tensor.ref, tensor.ref, {.tolerance = 1e-4}, form);
    CHECK(residual(Exec{}, tensor.ref, form) < 1e-4);
  }
}

TEST_CASE("axes that make no matrix are refused") {
  const Array x({4, 6, 2});
  const auto with = [&](const MatrixForm& form) {
    return orthogonalize(Exec{}, x.ref, x.ref, {}, form);
  };
  CHECK_REFUSED("both axes and a fold",
                with({.fold = Fold::stack, .output_axes = {0}, .input_axes = {1}}));
  CHECK_REFUSED("both axes and a fold",
                with({.transposed = true, .output_axes = {0}, .input_axes = {1}}));
  CHECK_REFUSED("the input axes []; expected some of each", with({.output_axes = {0}}));
  CHECK_REFUSED("distinct axes of shape", with({.output_axes = {0}, .input_axes = {1, 0}}));
  CHECK_REFUSED("distinct axes of shape", with({.output_axes = {3}, .input_axes = {-1}}));
  CHECK_REFUSED("split_repeats is 3; expected a positive number that divides the 4",
                with({.fold = Fold::flatten, .split_repeats = 3}));
  CHECK_REFUSED("add up to the 2 outputs of a repeat",
                with({.fold = Fold::flatten, .split_sizes = {1, 3}, .split_repeats = 2}));
}

}  // namespace
}  // namespace kmuon::test
