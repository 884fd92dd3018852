#include <kmuon/algebra/labeled.hpp>

#include <algorithm>

#include <kmuon/algebra/checks.hpp>

namespace kmuon::detail {
namespace {

bool is_the_same(const Labeled& result, const Labeled& input) {
  const auto is_alike = [&](const Labeled::Axis& axis) {
    return axis.extent == 1 || input[axis.name].stride == axis.stride;
  };
  return result.data == input.data && result.type == input.type &&
         std::all_of(result.axes, result.axes + result.rank, is_alike);
}

}  // namespace

Labeled Labeled::along(AxisSet some) const {
  Labeled part = *this;
  const auto is_other = [some](const Axis& axis) { return (set_of(axis.name) & some) == 0; };
  part.rank = static_cast<int>(std::remove_if(part.axes, part.axes + rank, is_other) - part.axes);
  return part;
}

Tensor Labeled::tensor() const {
  Tensor plain{data, type};
  std::array<Index, max_rank> extents{};
  for (int a = 0; a < rank; ++a) {
    extents[a] = axes[a].extent;
    plain.strides[a] = axes[a].stride;
  }
  plain.shape = Shape(std::span<const Index>(extents.data(), rank));
  return plain;
}

int Operands::reduced() const {
  return static_cast<int>(std::ranges::find_if(at, &Labeled::is_reduced) - at);
}

Labeled Operands::packed(void* data, ScalarType type, const AxisList& list) const {
  Labeled dense{data, type};
  for (const char name : std::span(list.names, list.size)) {
    dense.axes[dense.rank] = {name, extent(name), dense.size()};
    ++dense.rank;
  }
  return dense;
}

void require_same_extents(const Operands& operands, AxisSet among) {
  for (const Labeled& tensor : std::span(operands.at, operands.count)) {
    require(tensor['@'].extent < 0, "a matrix has no letter for ", tensor['@'].extent,
            " rows or columns; only a side of 1 needs none");
    require(tensor.data != nullptr || tensor.rank == 0 || tensor.size() == 0, "a tensor",
            has_no_memory);
    for (const auto& [name, extent, stride] : std::span(tensor.axes, tensor.rank)) {
      require((set_of(name) & among) == 0 || extent == operands.extent(name), "the axis \"", name,
              "\" has ", operands.extent(name), " elements in one tensor, but ", extent,
              " in another");
    }
  }
}

void require_same_or_apart(const Operands& operands) {
  const Labeled& result = operands.at[0];
  for (const Labeled& input : std::span(operands.at, operands.count).subspan(1)) {
    require(input.is_reduced || is_the_same(result, input) ||
                !overlaps(result.tensor(), input.tensor()),
            "the result overlaps an operand without being that very tensor");
  }
}

bool overlaps_an_input(const Operands& operands) {
  const Tensor result = operands.at[0].tensor();
  return std::any_of(operands.at + 1, operands.at + operands.count,
                     [&](const Labeled& input) { return overlaps(result, input.tensor()); });
}

}  // namespace kmuon::detail
