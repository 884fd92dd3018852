// Tensors whose axes have names, with their types erased, and the loops over those axes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include <kmuon/core/tensor.hpp>

namespace kmuon::detail {

inline constexpr int max_axes = 6;
inline constexpr int max_tensors = 16;  // of one loop, with its result

/// A bit for each letter, and for '@' and '[', which kmuon keeps for itself.
using AxisSet = std::uint64_t;
inline constexpr AxisSet all_axes = ~AxisSet{0};

KOKKOS_INLINE_FUNCTION constexpr AxisSet set_of(char name) { return AxisSet{1} << (name - '@'); }

KOKKOS_INLINE_FUNCTION constexpr int count_of(AxisSet set) {
  int count = 0;
  for (; set != 0; set &= set - 1) ++count;
  return count;
}

/// The name of the axis that indices point into, which no loop of a gather runs along.
inline constexpr char indexed_axis = '[';

struct Segments;

/// Some names, from the fastest axis to the slowest.
struct AxisList {
  int size = 0;
  char names[max_axes + 1] = {};

  [[nodiscard]] KOKKOS_FUNCTION AxisList then(const AxisList& slower) const {
    AxisList both = *this;
    for (int a = 0; a < slower.size; ++a) both.names[both.size++] = slower.names[a];
    return both;
  }
};

struct Labeled {
  struct Axis {
    char name;
    Index extent;
    Index stride;  // in elements
  };

  void* data = nullptr;
  ScalarType type = ScalarType::fp32;
  bool conjugated = false;
  bool is_reduced = false;  // it stands for the value of a reduction, and has no memory yet
  /// If it holds indices, the user's letter for the axis that they point into. Of their `type`,
  /// only the size counts. In a list of tensors, they follow the one that they gather from.
  char indexes = 0;
  int rank = 0;
  Axis axes[max_axes + 1] = {};
  const Segments* segments = nullptr;  // of indices that have been sorted

  /// An axis that it lacks has the extent -1, and the stride 0.
  KOKKOS_FUNCTION Axis operator[](char name) const {
    for (int a = 0; a < rank; ++a) {
      if (axes[a].name == name) return axes[a];
    }
    return {name, -1, 0};
  }

  [[nodiscard]] KOKKOS_FUNCTION Index size(AxisSet among = all_axes) const {
    Index product = 1;
    for (int a = 0; a < rank; ++a)
      product *= (set_of(axes[a].name) & among) != 0 ? axes[a].extent : 1;
    return product;
  }

  /// Its axes in the order of its memory. Those of one element come last.
  [[nodiscard]] KOKKOS_FUNCTION AxisList by_stride(AxisSet among = all_axes) const {
    const auto slowness = [](const Axis& axis) {
      return axis.extent == 1 ? INT64_MAX : axis.stride;
    };
    AxisList list;
    for (int a = rank - 1; a >= 0; --a) {
      if ((set_of(axes[a].name) & among) == 0) continue;
      int place = list.size++;
      for (; place > 0 && slowness((*this)[list.names[place - 1]]) > slowness(axes[a]); --place)
        list.names[place] = list.names[place - 1];
      list.names[place] = axes[a].name;
    }
    return list;
  }

  [[nodiscard]] bool runs_along(AxisSet some) const {
    return rank > 0 && (set_of(by_stride().names[0]) & some) != 0;
  }
  [[nodiscard]] KOKKOS_FUNCTION Labeled renamed(char from, char to) const {
    Labeled other = *this;
    for (int a = 0; a < rank; ++a) other.axes[a].name = axes[a].name == from ? to : axes[a].name;
    return other;
  }
  [[nodiscard]] AxisSet names() const;
  /// `count` elements along one axis.
  [[nodiscard]] Labeled part(char name, Index first, Index count) const;
  /// Without its other axes.
  [[nodiscard]] Labeled along(AxisSet some) const;
  [[nodiscard]] Tensor tensor() const;
};

/// Whether indices follow the tensor numbered t.
bool is_gathered(std::span<const Labeled> tensors, std::size_t t);
/// The axes of a loop over these.
AxisSet axes_of(std::span<const Labeled> tensors);
void require_few_axes(AxisSet axes);
/// The largest tensor orders the axes that it has, and the next largest some of the others.
AxisList axes_by_stride(std::span<const Labeled> tensors, AxisSet among);

/// The extent of each axis of a loop.
class AxisExtents {
 public:
  AxisExtents() = default;
  explicit AxisExtents(std::span<const Labeled> tensors) { add(tensors); }

  void add(std::span<const Labeled> tensors);
  Index& operator[](char name) { return of_[name - '@']; }
  /// As a double, since a product that is never formed may have any size.
  [[nodiscard]] double size(AxisSet axes) const;
  /// A dense tensor without memory.
  [[nodiscard]] Labeled packed(ScalarType type, const AxisList& list) const;

 private:
  Index of_[64] = {};
};

/// The tensors of one loop. The first is its result.
struct Operands {
  int count = 0;
  Labeled at[max_tensors];

  KOKKOS_FUNCTION Operands(const Labeled& result, const Labeled* inputs, int input_count)
      : count(1 + input_count), at{result} {
    for (int t = 0; t < input_count; ++t) at[1 + t] = inputs[t];
  }

  [[nodiscard]] KOKKOS_FUNCTION Index extent(char name) const {
    Index found = -1;
    for (int t = 0; t < count && found < 0; ++t) found = at[t][name].extent;
    return found;
  }
  [[nodiscard]] std::span<const Labeled> inputs() const { return {at + 1, at + count}; }
  /// The number of the one that `is_reduced`.
  [[nodiscard]] int reduced() const;
  /// A dense tensor with these axes, of the extents that they have here.
  [[nodiscard]] Labeled packed(void* data, ScalarType type, const AxisList& list) const;
};

/// Nested loops, which move a pointer into each operand. Axes are merged where all operands allow.
struct Loops {
  int rank = 0;
  Index extent[max_axes] = {1, 1, 1, 1, 1, 1};  // the fastest first
  Index stride[max_axes][max_tensors] = {};     // in bytes

  KOKKOS_FUNCTION Loops(const AxisList& list, const Operands& operands) {
    for (int a = 0; a < list.size; ++a) {
      const Index length = operands.extent(list.names[a]);
      if (length == 1) continue;
      bool merges = rank > 0;
      for (int t = 0; t < operands.count; ++t) {
        stride[rank][t] = operands.at[t][list.names[a]].stride * size_of(operands.at[t].type);
        merges = merges && stride[rank][t] == stride[rank - 1][t] * extent[rank - 1];
      }
      extent[merges ? rank - 1 : rank++] *= length;
    }
  }

  [[nodiscard]] KOKKOS_FUNCTION Index size() const {
    Index product = 1;
    for (int a = 0; a < rank; ++a) product *= extent[a];
    return product;
  }

  /// Moves `count` pointers on to iteration i.
  KOKKOS_FUNCTION void advance(std::byte** data, int count, Index i) const {
    for (int a = 0; i > 0; ++a) {
      const Index rest = i < extent[a] ? 0 : i / extent[a];
      for (int t = 0; t < count; ++t) data[t] += (i - rest * extent[a]) * stride[a][t];
      i = rest;
    }
  }
};

/// The axes that two or more of the operands have must agree.
void require_same_extents(const Operands& operands, AxisSet among = all_axes);
/// Each input must be the result, element for element, or lie apart from it.
void require_same_or_apart(const Operands& operands);
bool overlaps_an_input(const Operands& operands);

}  // namespace kmuon::detail
