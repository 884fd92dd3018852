#include <kmuon/core/matrix_form.hpp>

#include <algorithm>

namespace kmuon::detail {
namespace {

bool has_axes(const MatrixForm& form) {
  return !form.output_axes.empty() || !form.input_axes.empty();
}

Folding folding_by_axes(const Shape& shape, const MatrixForm& form) {
  require(form.fold == Fold::none && !form.transposed,
          "both axes and a fold or transposition are set; expected one of them");
  std::vector<int> own = form.output_axes;
  own.insert(own.end(), form.input_axes.begin(), form.input_axes.end());
  const auto is_unique_axis = [&](int axis) {
    return axis >= 0 && axis < shape.rank() && std::ranges::count(own, axis) == 1;
  };
  require(!form.output_axes.empty() && !form.input_axes.empty() &&
              std::ranges::all_of(own, is_unique_axis),
          "the output axes are [", joined(form.output_axes), "] and the input axes [",
          joined(form.input_axes), "]; expected some of each, which are distinct axes of shape ",
          shape, ", counted from 0");
  Folding folding;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (std::ranges::count(own, axis) == 0) folding.order[folding.first_row_axis++] = axis;
  }
  std::ranges::copy(own, folding.order.begin() + folding.first_row_axis);
  folding.first_column_axis = folding.first_row_axis + static_cast<int>(form.output_axes.size());
  return folding;
}

Folding folding_of(const Shape& shape, const MatrixForm& form) {
  if (has_axes(form)) return folding_by_axes(shape, form);
  const int rank = shape.rank();
  require(form.fold != Fold::none || rank == 2, "shape ", shape,
          " is not a matrix; expected two axes, a fold (flatten or stack), or the axes of its "
          "matrices");
  const int fewest = form.fold == Fold::flatten ? 1 : 2;
  require(rank >= fewest, "shape ", shape, " cannot fold by ", name_of(form.fold),
          "; expected at least ", fewest, " axes");
  return form.fold == Fold::stack ? Folding{rank - 2, rank - 1} : Folding{0, 1};
}

struct Sides {
  Index matrices, rows, columns;
};

Sides sides_of(const Shape& whole, const Folding& folding) {
  const Shape shape = permuted({.shape = whole}, folding.order).shape;
  return {shape.size() == 0 ? 0 : shape.size(0, folding.first_row_axis),
          shape.size(folding.first_row_axis, folding.first_column_axis),
          shape.size(folding.first_column_axis, shape.rank())};
}

// Those of one repeat.
std::vector<Index> split_sizes(const MatrixForm& form, Index all_outputs, bool empty) {
  require(form.split >= 1, "split is ", form.split, "; expected at least 1");
  require(form.split_repeats >= 1 && all_outputs % form.split_repeats == 0, "split_repeats is ",
          form.split_repeats, "; expected a positive number that divides the ", all_outputs,
          " outputs");
  const Index outputs = all_outputs / form.split_repeats;
  const char* const which = form.split_repeats == 1 ? " outputs" : " outputs of a repeat";
  if (form.split_sizes.empty()) {
    require(outputs % form.split == 0, outputs, which, " do not split into ", form.split,
            " equal blocks");
    return std::vector<Index>(empty ? 1 : form.split, outputs / form.split);
  }
  require(form.split == 1, "both split and split_sizes are set; expected one of them");
  Index left = outputs;
  for (const Index size : form.split_sizes) left = size >= 1 && size <= left ? left - size : -1;
  require(left == 0, "the split sizes are [", joined(form.split_sizes),
          "]; expected positive numbers that add up to the ", outputs, which);
  return form.split_sizes;
}

// Rows follow the smaller stride, unless that would make them shorter than a cache line.
bool better_swapped(const MatrixStack& stack, Index rows, Index columns) {
  constexpr Index shortest_row = 16;
  if (lesser(rows, columns) < shortest_row) return rows > columns;
  return stack.rows.axis[0].stride < stack.columns.axis[0].stride;
}

}  // namespace

void Matricized::swap() {
  folding.swapped = !folding.swapped;
  for (Block& block : blocks) {
    std::swap(block.first_row, block.first_column);
    std::swap(block.rows, block.columns);
    block.outputs_are_rows = !block.outputs_are_rows;
  }
}

Matricized matricize(const Tensor& tensor, const MatrixForm& form) {
  Folding folding = folding_of(tensor.shape, form);
  const auto [matrices, rows, columns] = sides_of(tensor.shape, folding);
  // With its outputs for rows, a complex matrix is also a real one of twice the inputs.
  const bool complex = is_complex(tensor.type);
  folding.swapped =
      complex ? form.transposed : better_swapped(fold(tensor, folding), rows, columns);

  Matricized result{folding, matrices, {}};
  const auto [outputs, inputs] =
      form.transposed ? std::pair(columns, rows) : std::pair(rows, columns);
  const bool outputs_are_rows = form.transposed == folding.swapped;
  Index first = 0;
  for (const Index run : split_sizes(form, outputs, matrices == 0)) {
    const Index size = run * form.split_repeats,
                period = form.split_repeats == 1 ? 0 : outputs / form.split_repeats;
    result.blocks.push_back(
        outputs_are_rows
            ? Block{size, inputs, first, 0, size, inputs, true, complex, run, period}
            : Block{size, inputs, 0, first, inputs, size, false, complex, run, period});
    first += run;
  }
  return result;
}

std::optional<std::string> doubt_about_fold(const Shape& shape, const MatrixForm& form) {
  if (has_axes(form)) return std::nullopt;
  const Fold fold = form.fold;
  const auto [matrices, rows, columns] = sides_of(shape, folding_of(shape, form));
  const auto long_axes = std::count_if(shape.begin(), shape.end(), [](Index n) { return n > 1; });
  if (lesser(rows, columns) != 1 || long_axes < 2) return std::nullopt;
  return concat("the fold `", name_of(fold), "` takes shape ", shape, " as ",
                fold == Fold::stack ? "matrices of " : "one matrix of ", rows, " x ", columns,
                ", which Newton-Schulz only rescales; ",
                fold == Fold::stack ? "`flatten` takes the first axis against all others"
                                    : "`stack` takes the last two axes as matrices");
}

Index count_outputs(const Shape& shape, const MatrixForm& form) {
  const auto [matrices, rows, columns] = sides_of(shape, folding_of(shape, form));
  return matrices * (form.transposed ? columns : rows);
}

}  // namespace kmuon::detail
