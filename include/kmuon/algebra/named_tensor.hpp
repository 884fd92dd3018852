// Handles for tensors with named axes. The set of names is part of the type, and their order is
// not.
#pragma once

#include <kmuon/algebra/expression.hpp>
#include <kmuon/algebra/formula.hpp>
#include <kmuon/algebra/labeled.hpp>

namespace kmuon {
namespace detail {

/// A string literal as a template argument.
struct Letters {
  std::uint64_t bytes = 0;  // the first eight
  int size = 0;
  AxisSet set = 0;

  /// nvcc spells a template argument by its members when it hands the code to the host compiler.
  KOKKOS_FUNCTION constexpr Letters(std::uint64_t text, int length, AxisSet letters)
      : bytes(text), size(length), set(letters) {}

  template <std::size_t N>
  KOKKOS_FUNCTION constexpr Letters(const char (&text)[N]) : size(N - 1) {
    for (int i = 0; i < size && i < 8; ++i) {
      const bool is_letter =
          (text[i] >= 'a' && text[i] <= 'z') || (text[i] >= 'A' && text[i] <= 'Z');
      bytes |= std::uint64_t{static_cast<unsigned char>(text[i])} << 8 * i;
      set |= is_letter ? set_of(text[i]) : 0;
    }
  }
};

template <int Size, AxisSet Set>
KOKKOS_FUNCTION constexpr auto check_letters() {
  static_assert(Size <= max_axes, "kmuon: a tensor or a reduction has at most six axes.");
  static_assert(Size > max_axes || count_of(Set) == Size,
                "kmuon: each axis needs a letter of its own, from a to z or from A to Z.");
}

/// What is known of a tensor expression at compile time.
struct TensorForm {
  AxisSet axes = 0;
  unsigned types = 0;  // a bit for each scalar type that it reads
};

/// Those of each tensor of an expression.
template <AxisSet...>
struct AxesList {};

KOKKOS_INLINE_FUNCTION constexpr unsigned bit_of(ScalarType type) {
  return 1U << static_cast<int>(type);
}

struct NoReduction {};

}  // namespace detail

namespace axes {

// A tensor, or an expression of tensors. It is trivially copyable, and owns no memory.
template <detail::TensorForm F, class Formula, class Axes, class Spaces,
          class Reduction = detail::NoReduction>
struct TensorExpression {
  using formula_type = Formula;
  using axes_list = Axes;
  using spaces = Spaces;
  using reduction_type = Reduction;
  static constexpr detail::TensorForm form = F;

  Formula formula;
  detail::Labeled tensors[Formula::tensors > 0 ? Formula::tensors : 1] = {};
  Reduction reduction{};
};

}  // namespace axes

namespace detail {

template <class T>
inline constexpr bool is_tensor_expression = false;
template <TensorForm F, class Formula, class Axes, class Spaces, class Reduction>
inline constexpr bool
    is_tensor_expression<axes::TensorExpression<F, Formula, Axes, Spaces, Reduction>> = true;

template <class T>
concept TensorValued = is_tensor_expression<T>;

/// It is one tensor. If that is const, so is T.
template <class T, AxisSet Axes, class MemorySpace>
using NamedTensor = axes::TensorExpression<TensorForm{Axes, bit_of(scalar_type<T>())}, Read<T>,
                                           AxesList<Axes>, SpaceList<MemorySpace>>;

/// `names` has a letter in each byte.
template <KokkosView View>
KOKKOS_FUNCTION Labeled labeled(const View& view, std::uint64_t names, ScalarType type) {
  Labeled own{const_cast<typename View::non_const_value_type*>(view.data()), type};
  if constexpr (int{View::rank} > 0) {
    for (int a = 0; a < int{View::rank}; ++a) {
      own.axes[own.rank++] = {static_cast<char>(names >> 8 * a), static_cast<Index>(view.extent(a)),
                              static_cast<Index>(view.stride(a))};
    }
  }
  return own;
}

template <int Size, AxisSet Set, int Rank>
KOKKOS_FUNCTION constexpr auto check_letters_of_view() {
  check_letters<Size, Set>();
  static_assert(Size == Rank, "kmuon: a tensor needs one letter for each axis of its view.");
}

/// A matrix's batch, rows and columns, under these names. Where an axis has one element and
/// `Spreads`, it is left out, and so broadcast.
template <bool Spreads, AxisSet Axes, AnyMatrix A>
KOKKOS_FUNCTION auto named_matrix(const A& matrix, char batch, char rows, char cols) {
  using T = typename A::value_type;
  const Operand<T>& a = operand_in(matrix);
  NamedTensor<T, Axes, typename A::memory_space> named{{a.conjugated}};
  Labeled& own = named.tensors[0];
  own = {const_cast<std::remove_const_t<T>*>(a.data), scalar_type<T>(), a.conjugated};
  if (!Spreads || a.batch != 1) own.axes[own.rank++] = {batch, a.batch, a.batch_stride};
  if (!Spreads || a.rows != 1) own.axes[own.rank++] = {rows, a.rows, a.row_stride};
  if (!Spreads || a.cols != 1) own.axes[own.rank++] = {cols, a.cols, a.col_stride};
  return named;
}

/// As `map` sees a matrix.
template <bool Spreads, AnyMatrix A>
KOKKOS_FUNCTION auto as_bij(const A& matrix) {
  return named_matrix < Spreads, set_of('b') | set_of('i') | set_of('j') > (matrix, 'b', 'i', 'j');
}

}  // namespace detail

namespace axes {

/// A view of rank 0 to 6 and of any layout, with a letter of its own for each axis. The view must
/// outlive the handle.
template <detail::Letters Names, detail::KokkosView View>
KOKKOS_FUNCTION auto tensor(const View& view) {
  constexpr std::uint64_t names = Names.bytes;
  detail::check_letters_of_view<Names.size, Names.set, int{View::rank}>();
  using T = detail::Element<View>;
  return detail::NamedTensor<T, Names.set, typename View::memory_space>{
      {}, {detail::labeled(view, names, detail::scalar_type<T>())}};
}

/// A matrix handle, with letters for its batch, its rows and its columns. A column needs only the
/// first two, and a 1 × 1 matrix only the first.
template <detail::Letters Names, AnyMatrix A>
KOKKOS_FUNCTION auto tensor(const A& matrix) {
  constexpr std::uint64_t names = Names.bytes;
  constexpr int rank = Names.size;
  detail::check_letters<rank, Names.set>();
  static_assert(rank >= 1 && rank <= 3,
                "kmuon: a matrix takes up to three letters: its batch, rows and columns.");
  auto named = detail::named_matrix<false, Names.set>(matrix, static_cast<char>(names),
                                                      static_cast<char>(names >> 8),
                                                      static_cast<char>(names >> 16));
  detail::Labeled& own = named.tensors[0];
  own.rank = rank;
  const Index unnamed = (rank < 3 ? matrix.cols() : 1) * (rank < 2 ? matrix.rows() : 1);
  if (unnamed != 1) own.axes[own.rank++] = {'@', unnamed, 0};  // for the engine to refuse
  return named;
}

}  // namespace axes
}  // namespace kmuon
