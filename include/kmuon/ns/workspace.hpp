// Where the buffers of a batch lie. A batch is some matrices of one kind that are computed
// together.
#pragma once

#include <kmuon/core/sum_of_squares.hpp>
#include <kmuon/exec/elementwise.hpp>
#include <kmuon/ns/polar.hpp>

namespace kmuon::detail {

/// A batch of matrices, stored by rows, with their type known at run time.
struct Slab {
  std::byte* data = nullptr;
  ScalarType type = ScalarType::fp32;
  Index rows = 0;
  Index columns = 0;
  Index row_stride = 0;
  Index matrix_stride = 0;

  [[nodiscard]] KOKKOS_FUNCTION Target write(Position at) const {
    return Target{data, type}.from(at.matrix * matrix_stride + at.row * row_stride + at.column);
  }
  [[nodiscard]] KOKKOS_FUNCTION Source read(Position at) const { return write(at).to_read(); }
  [[nodiscard]] KOKKOS_FUNCTION bool rows_adjoin(Index length) const {
    return row_stride == length;
  }

  /// With each complex number as two columns.
  [[nodiscard]] Slab as_parts() const {
    const Index n = is_complex(type) ? 2 : 1;
    return {data, part_type(type), rows, n * columns, n * row_stride, n * matrix_stride};
  }

  /// The matrices from `first` on, in the algebra.
  template <class AnyMatrix>
  [[nodiscard]] KOKKOS_FUNCTION AnyMatrix as(Index first, Index count,
                                             bool transposed = false) const {
    using T = typename AnyMatrix::value_type;
    const Operand<T> operand{reinterpret_cast<T*>(data) + first * matrix_stride,
                             count,
                             rows,
                             columns,
                             matrix_stride,
                             row_stride,
                             1};
    return AnyMatrix(transposed ? operand.transposed() : operand);
  }

  /// The same memory, with a vector for each element. An odd number of them in a row spreads a
  /// column over all sets of a cache.
  template <class T>
  [[nodiscard]] KOKKOS_FUNCTION Operand<T> interleaved(Index lanes) const {
    return {reinterpret_cast<T*>(data), lanes, rows, columns, 1, (columns | 1) * lanes, lanes};
  }
};

/// Copies a batch between two layouts, of which one is interleaved, by transposing squares.
template <AnyEngine Engine, class T>
void transpose_batch(const Engine& engine, const Operand<T>& to, const Operand<T>& from) {
  const auto by_rows = [](const Operand<T>& a) {
    return MatrixFor<Engine>(
        {a.data, a.rows, a.cols, a.batch, a.row_stride, a.col_stride, a.batch_stride});
  };
  engine.assign(by_rows(to), by_rows(from));
}

struct Workspace {
  Index count;
  Chunks chunks;  // of one matrix, without the zeros that may fill its sides up
  bool tall;
  Slab input{};  // until it is normalized
  Slab x{}, y{}, squares[5]{}, column{};
  SumOfSquares* sums = nullptr;    // by chunk
  SquaresByUnit* norms = nullptr;  // by matrix
  std::byte* deflation = nullptr;
  Index lanes = 1;  // above 1, so many matrices iterate interleaved: one in each lane of a vector

  [[nodiscard]] KOKKOS_FUNCTION Index tasks() const { return count * chunks.count(); }

  template <AnyEngine Engine>
  [[nodiscard]] KOKKOS_FUNCTION PolarMatrices<Engine> matrices(Index first, Index size) const {
    using Symmetric = MatrixFor<Engine, Structure::symmetric>;
    const auto square = [&](int i) { return iterating<Symmetric>(squares[i], first, size, false); };
    return {iterating<MatrixFor<Engine>>(x, first, size, tall),
            iterating<MatrixFor<Engine>>(y, first, size, tall),
            {square(0), square(1), square(2), square(3), square(4)},
            column.as<decltype(PolarMatrices<Engine>::column)>(first, size),
            deflation};
  }

 private:
  template <class AnyMatrix>
  [[nodiscard]] KOKKOS_FUNCTION AnyMatrix iterating(const Slab& slab, Index first, Index size,
                                                    bool flip) const {
    if (lanes == 1) return slab.as<AnyMatrix>(first, size, flip);
    const auto all = slab.interleaved<typename AnyMatrix::value_type>(lanes);
    return AnyMatrix(flip ? all.transposed() : all);
  }
};

/// What a rule's function needs beside that. Where the types agree, it uses the X and Y above.
struct FunctionWorkspace {
  Slab x, y;
  std::vector<Slab> state, scratch;
};

}  // namespace kmuon::detail
