// Tensors of indices, and the two expressions that take them.
#pragma once

#include <kmuon/algebra/tensor_expression.hpp>

namespace kmuon {
namespace detail {

template <class View>
concept IndexView = KokkosView<View> && std::integral<typename View::value_type>;

template <class Given>
KOKKOS_FUNCTION constexpr ScalarType type_of_indices() {
  static_assert(sizeof(Given) == 4 || sizeof(Given) == 8, "kmuon: indices have 32 or 64 bits.");
  return sizeof(Given) == 4 ? ScalarType::fp32 : ScalarType::fp64;
}

template <AxisSet Axes, ScalarType Type, class MemorySpace>
struct IndexTensor {
  using integer = std::conditional_t<Type == ScalarType::fp32, std::int32_t, std::int64_t>;
  using spaces = SpaceList<MemorySpace>;
  static constexpr AxisSet axes = Axes;

  Labeled indices;

  template <int Size>
  [[nodiscard]] KOKKOS_FUNCTION Labeled into(char axis) const {
    static_assert(Size == 1, "kmuon: gather and scatter_sum name one axis.");
    Labeled named = indices;
    named.indexes = axis;
    return named;
  }
};

template <class Indices>
KOKKOS_FUNCTION constexpr auto check_indices() {
  static_assert(
      requires { typename Indices::integer; },
      "kmuon: indices are a named tensor of integers, such as tensor<\"p\">(view_of_int).");
}

/// Along with the axes that are kept, its value has the one that the indices point into.
template <AxisSet Reduced, class Inner>
struct ScatterSum : AxisReduction<Reducer::sum, Reduced, Inner> {
  static constexpr bool scatters = true;

  Labeled index;
};

}  // namespace detail

namespace axes {

/// A view of 32-bit or 64-bit integers is a tensor of indices. An index of −1 is padding.
template <detail::Letters Names, detail::IndexView View>
KOKKOS_FUNCTION auto tensor(const View& view) {
  constexpr std::uint64_t names = Names.bytes;
  constexpr ScalarType type = detail::type_of_indices<typename View::value_type>();
  detail::check_letters_of_view<Names.size, Names.set, int{View::rank}>();
  return detail::IndexTensor<Names.set, type, typename View::memory_space>{
      detail::labeled(view, names, type)};
}

/// The elements of a tensor that the indices pick along the named axis. That axis becomes the
/// indices' own axes. Padding reads zero.
template <detail::Letters Name, detail::TensorValued A, class Indices>
KOKKOS_FUNCTION auto gather(const A& a, const Indices& indices) {
  using Source = typename A::formula_type;
  constexpr char name = static_cast<char>(Name.bytes);
  constexpr detail::AxisSet others = A::form.axes & ~Name.set;
  detail::check_indices<Indices>();
  static_assert(detail::Leaf<Source> && Source::tensors == 1,
                "kmuon: gather takes a tensor; assign the expression to one first.");
  static_assert(others != A::form.axes,
                "kmuon: gather names an axis that its tensor does not have.");
  constexpr detail::TensorForm form{others | Indices::axes, A::form.types};
  const detail::Labeled::Axis axis = a.tensors[0][name];
  return TensorExpression<form, detail::Gather<Source, typename Indices::integer>,
                          detail::AxesList<others, Indices::axes>, detail::SpacesOf<A, Indices>>{
      {a.formula, axis.extent, axis.stride},
      {a.tensors[0].renamed(name, detail::indexed_axis), indices.template into<Name.size>(name)}};
}

/// Sums over the indices' axes, and adds each term to the place along the named axis that its
/// index gives. Padding adds nothing. It counts as the assignment's reduction.
template <detail::Letters Name, class Terms, class Indices>
  requires(detail::TensorValued<Terms> || detail::Number<Terms>)
KOKKOS_FUNCTION auto scatter_sum(const Terms& terms, const Indices& indices) {
  using A = decltype(detail::as_tensor(terms));
  constexpr char name = static_cast<char>(Name.bytes);
  detail::check_indices<Indices>();
  detail::check_no_reduction<A>();
  constexpr detail::AxisSet others = A::form.axes & ~Indices::axes, all = others | Name.set;
  static_assert(others != all, "kmuon: scatter_sum names an axis that its terms already have.");
  constexpr detail::TensorForm form{all, A::form.types};
  return TensorExpression<form, detail::ReadReduced, detail::AxesList<all>,
                          detail::SpacesOf<A, Indices>, detail::ScatterSum<Indices::axes, A>>{
      {},
      {detail::Labeled{.is_reduced = true}},
      {{detail::as_tensor(terms)}, indices.template into<Name.size>(name)}};
}

}  // namespace axes
}  // namespace kmuon
