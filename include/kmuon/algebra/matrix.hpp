// Matrix handles: trivially copyable, non-owning, with their structure in the type.
#pragma once

#include <cstdint>
#include <type_traits>

#include <kmuon/algebra/assignment.hpp>

namespace kmuon {

/// A symmetric matrix is stored whole. If it is complex, it is Hermitian.
enum class Structure : std::uint8_t { general, symmetric };

namespace detail {

template <class AnyMatrix>
KOKKOS_FUNCTION constexpr const Operand<typename AnyMatrix::value_type>& operand_in(
    const AnyMatrix& matrix) {
  return matrix.operand_;
}

}  // namespace detail

/// A trivially copyable handle on one matrix, or on a batch of one shape. It checks no index.
template <class Scalar, Structure S, class Layout = Kokkos::LayoutStride,
          class MemorySpace = Kokkos::DefaultExecutionSpace::memory_space>
class Matrix {
 public:
  using value_type = Scalar;
  using array_layout = Layout;
  using memory_space = MemorySpace;
  static constexpr Structure structure = S;

  Matrix() = default;

  /// Forgets a layout or the right to write.
  template <class OtherScalar, class OtherLayout>
    requires(std::is_convertible_v<OtherScalar*, Scalar*> &&
             (std::is_same_v<Layout, OtherLayout> || std::is_same_v<Layout, Kokkos::LayoutStride>))
  KOKKOS_FUNCTION Matrix(const Matrix<OtherScalar, S, OtherLayout, MemorySpace>& other) {
    if constexpr (std::is_const_v<Scalar>) {
      operand_ = detail::operand_in(other).as_const();
    } else {
      operand_ = detail::operand_in(other);
    }
  }

  [[nodiscard]] KOKKOS_FUNCTION Index batch() const { return operand_.batch; }
  [[nodiscard]] KOKKOS_FUNCTION Index rows() const { return operand_.rows; }
  [[nodiscard]] KOKKOS_FUNCTION Index cols() const { return operand_.cols; }

  /// One matrix of a batch.
  KOKKOS_FUNCTION Matrix operator[](Index matrix) const { return batch_range(matrix, 1); }

  /// Some matrices of a batch.
  [[nodiscard]] KOKKOS_FUNCTION Matrix batch_range(Index first_matrix, Index count) const {
    Matrix some = *this;
    some.operand_.data += first_matrix * operand_.batch_stride;
    some.operand_.batch = count;
    if (count == 1) some.operand_.batch_stride = 0;
    return some;
  }

  /// The first matrices of a batch.
  [[nodiscard]] KOKKOS_FUNCTION Matrix first(Index count) const {
    Matrix some = *this;
    some.operand_.batch = count;
    return some;
  }

  /// Some rows of each matrix.
  [[nodiscard]] KOKKOS_FUNCTION Matrix row_range(Index first_row, Index count) const
    requires(S == Structure::general)
  {
    Matrix some = *this;
    some.operand_.data += first_row * operand_.row_stride;
    some.operand_.rows = count;
    return some;
  }

  [[nodiscard]] KOKKOS_FUNCTION Matrix col_range(Index first_col, Index count) const
    requires(S == Structure::general)
  {
    Matrix some = *this;
    some.operand_.data += first_col * operand_.col_stride;
    some.operand_.cols = count;
    return some;
  }

  /// A reference, but for const complex numbers, which may be those of an adjoint.
  KOKKOS_FUNCTION decltype(auto) operator()(Index i, Index j) const {
    const Index down = std::is_same_v<Layout, Kokkos::LayoutLeft> ? 1 : operand_.row_stride;
    const Index along = std::is_same_v<Layout, Kokkos::LayoutRight> ? 1 : operand_.col_stride;
    if constexpr (detail::Complex<Scalar> && std::is_const_v<Scalar>) {
      return detail::conjugate_if(operand_.conjugated, operand_.data[i * down + j * along]);
    } else {
      return operand_.data[i * down + j * along];
    }
  }

  // The rest is for kmuon itself.

  KOKKOS_FUNCTION explicit Matrix(const detail::Operand<Scalar>& operand) : operand_(operand) {
    operand_.symmetric = S == Structure::symmetric;
  }

 private:
  template <class AnyMatrix>
  friend KOKKOS_FUNCTION constexpr const detail::Operand<typename AnyMatrix::value_type>&
  detail::operand_in(const AnyMatrix&);

  detail::Operand<Scalar> operand_{};
};

namespace detail {

template <class T>
inline constexpr bool is_matrix = false;
template <class Scalar, Structure S, class Layout, class MemorySpace>
inline constexpr bool is_matrix<Matrix<Scalar, S, Layout, MemorySpace>> = true;

template <class Layout>
using Flipped = std::conditional_t<std::is_same_v<Layout, Kokkos::LayoutRight>, Kokkos::LayoutLeft,
                                   std::conditional_t<std::is_same_v<Layout, Kokkos::LayoutLeft>,
                                                      Kokkos::LayoutRight, Kokkos::LayoutStride>>;

template <class View, class Scalar = Canonical<typename View::value_type>>
using Element =
    std::conditional_t<std::is_const_v<typename View::value_type>, const Scalar, Scalar>;

/// A view's last `MatrixRank` axes as a matrix or a column; an axis before them counts the batch.
template <int MatrixRank, class View>
KOKKOS_FUNCTION Operand<Element<View>> operand_of(const View& view) {
  constexpr int row_axis = int{View::rank} - MatrixRank;
  Operand<Element<View>> operand{reinterpret_cast<Element<View>*>(view.data())};
  operand.cols = 1;
  if constexpr (row_axis == 1) {
    operand.batch = static_cast<Index>(view.extent(0));
    operand.batch_stride = operand.batch == 1 ? 0 : static_cast<Index>(view.stride(0));
  }
  operand.rows = static_cast<Index>(view.extent(row_axis));
  operand.row_stride = static_cast<Index>(view.stride(row_axis));
  if constexpr (MatrixRank == 2) {
    operand.cols = static_cast<Index>(view.extent(row_axis + 1));
    operand.col_stride = static_cast<Index>(view.stride(row_axis + 1));
  }
  return operand;
}

template <Structure S, KokkosView View>
KOKKOS_FUNCTION auto matrix_of(const View& view) {
  static_assert(int{View::rank} == 2 || int{View::rank} == 3,
                "kmuon: a matrix is a view of rank 2, or of rank 3 for a batch.");
  // In a LayoutLeft batch the unit stride runs across the matrices.
  using Layout =
      std::conditional_t<int{View::rank} == 3 &&
                             std::is_same_v<typename View::array_layout, Kokkos::LayoutLeft>,
                         Kokkos::LayoutStride, typename View::array_layout>;
  return Matrix<Element<View>, S, Layout, typename View::memory_space>(operand_of<2>(view));
}

template <Structure S, class Scalar, Structure Former, class Layout, class MemorySpace>
KOKKOS_FUNCTION auto matrix_of(const Matrix<Scalar, Former, Layout, MemorySpace>& matrix) {
  return Matrix<Scalar, S, Layout, MemorySpace>(operand_in(matrix));
}

template <class T>
concept ViewOrMatrix = KokkosView<T> || is_matrix<T>;

}  // namespace detail

/// Any such handle.
template <class T>
concept AnyMatrix = detail::is_matrix<T>;

/// A rank-2 view as a matrix, or a rank-3 view as a batch. The view must outlive the handle.
/// Of a matrix, it forgets the structure.
template <detail::ViewOrMatrix View>
KOKKOS_FUNCTION auto general(const View& view) {
  return detail::matrix_of<Structure::general>(view);
}

/// The same, with the caller's word that both triangles agree whenever it is read.
template <detail::ViewOrMatrix View>
KOKKOS_FUNCTION auto symmetric(const View& view) {
  return detail::matrix_of<Structure::symmetric>(view);
}

/// A handle on the transpose.
template <class Scalar, Structure S, class Layout, class MemorySpace>
KOKKOS_FUNCTION auto transposed(const Matrix<Scalar, S, Layout, MemorySpace>& matrix) {
  return Matrix<Scalar, S, detail::Flipped<Layout>, MemorySpace>(
      detail::operand_in(matrix).transposed());
}

/// The conjugate transpose. That of a complex matrix can only be read.
template <class Scalar, Structure S, class Layout, class MemorySpace>
KOKKOS_FUNCTION auto adjoint(const Matrix<Scalar, S, Layout, MemorySpace>& matrix) {
  if constexpr (detail::Complex<Scalar>) {
    auto operand = detail::operand_in(matrix).transposed().as_const();
    operand.conjugated = !operand.conjugated;
    return Matrix<const Scalar, S, detail::Flipped<Layout>, MemorySpace>(operand);
  } else {
    return transposed(matrix);
  }
}

}  // namespace kmuon
