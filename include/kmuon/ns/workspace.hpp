// Where the buffers of a batch lie. A batch is some matrices of one kind that are computed
// together.
#pragma once

#include <kmuon/core/sum_of_squares.hpp>
#include <kmuon/exec/elementwise.hpp>
#include <kmuon/ns/polar.hpp>
#include <kmuon/ns/slab.hpp>

namespace kmuon::detail {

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

/// What deflating a batch on a GPU needs beside that. The block has some rows for each matrix.
struct ThinWorkspace {
  Slab v, w, spare;          // block × s, in fp32 or fp64
  Slab narrow_v, narrow_w;   // the same in the type of X, which may be V and W themselves
  Slab top;                  // block × l, in the type of X
  Slab square, combination;  // block × block
};

/// What a rule's function needs beside that. Where the types agree, it uses the X and Y above.
struct FunctionWorkspace {
  Slab x, y;
  std::vector<Slab> state, scratch;
};

}  // namespace kmuon::detail
