#include <kmuon/algebra/labeled.hpp>

#include <algorithm>
#include <bit>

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

AxisSet Labeled::names() const {
  AxisSet all = 0;
  for (const Axis& axis : std::span(axes, rank)) all |= set_of(axis.name);
  return all;
}

Labeled Labeled::part(char name, Index first, Index count) const {
  Labeled some = *this;
  Axis& axis = *std::ranges::find(some.axes, name, &Axis::name);
  axis.extent = count;
  some.data = static_cast<std::byte*>(data) + first * axis.stride * size_of(type);
  return some;
}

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

bool is_gathered(std::span<const Labeled> tensors, std::size_t t) {
  return t + 1 < tensors.size() && tensors[t + 1].indexes != 0;
}

AxisSet axes_of(std::span<const Labeled> tensors) {
  AxisSet all = 0;
  for (std::size_t t = 0; t < tensors.size(); ++t)
    all |= tensors[t].names() & ~(is_gathered(tensors, t) ? set_of(indexed_axis) : 0);
  return all;
}

void require_few_axes(AxisSet axes) {
  require(count_of(axes) <= max_axes, "this needs a tensor or a sum of ", count_of(axes),
          " axes; expected at most ", max_axes, ", so assign a part of it first");
}

AxisList axes_by_stride(std::span<const Labeled> tensors, AxisSet among) {
  require_few_axes(among);
  // Indices come last, so that what is gathered stays in its rows.
  const auto claim = [&among](const Labeled& tensor) {
    return std::tuple((tensor.names() & among) != 0, tensor.indexes == 0, tensor.size());
  };
  AxisList list;
  for (std::size_t turn = 0; turn < tensors.size() && among != 0; ++turn) {
    const Labeled& largest = *std::ranges::max_element(tensors, {}, claim);
    list = list.then(largest.by_stride(among));
    among &= ~largest.names();
  }
  return list;
}

void AxisExtents::add(std::span<const Labeled> tensors) {
  for (std::size_t t = 0; t < tensors.size(); ++t) {
    for (const Labeled::Axis& axis : std::span(tensors[t].axes, tensors[t].rank)) {
      if (axis.name != indexed_axis || !is_gathered(tensors, t)) (*this)[axis.name] = axis.extent;
    }
  }
}

double AxisExtents::size(AxisSet axes) const {
  double product = 1;
  for (; axes != 0; axes &= axes - 1) product *= static_cast<double>(of_[std::countr_zero(axes)]);
  return product;
}

Labeled AxisExtents::packed(ScalarType type, const AxisList& list) const {
  Labeled dense{nullptr, type};
  for (const char name : std::span(list.names, list.size)) {
    dense.axes[dense.rank] = {name, of_[name - '@'], dense.size()};
    ++dense.rank;
  }
  return dense;
}

int Operands::reduced() const {
  return static_cast<int>(std::ranges::find_if(at, &Labeled::is_reduced) - at);
}

Labeled Operands::packed(void* data, ScalarType type, const AxisList& list) const {
  Labeled dense = AxisExtents(std::span(at, count)).packed(type, list);
  dense.data = data;
  return dense;
}

void require_same_extents(const Operands& operands, AxisSet among) {
  among &= ~set_of(indexed_axis);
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
