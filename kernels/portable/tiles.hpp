#pragma once

#include <kmuon/algebra/assignment.hpp>

namespace kmuon::detail {

struct Tile {
  Index matrix;
  Index row;
  Index col;
  Index rows;
  Index cols;

  [[nodiscard]] KOKKOS_FUNCTION Tile transposed() const { return {matrix, col, row, cols, rows}; }
};

/// Numbers the square tiles of a batch of results: for a symmetric one, those of the lower
/// triangle.
class Tiles {
 public:
  template <class T>
  KOKKOS_FUNCTION Tiles(const Operand<T>& result, Index side)
      : batch_(result.batch),
        rows_(result.rows),
        cols_(result.cols),
        side_(side),
        triangle_(result.symmetric) {}

  [[nodiscard]] KOKKOS_FUNCTION Index count() const { return batch_ * per_matrix(); }

  KOKKOS_FUNCTION Tile operator[](Index index) const {
    const Index within = index % per_matrix();
    Index i = 0;
    Index j = 0;
    if (triangle_) {
      i = static_cast<Index>((std::sqrt(8 * static_cast<double>(within) + 1) - 1) / 2);
      j = within - i * (i + 1) / 2;
    } else if (rows_ <= cols_) {  // along the short side first, which stays in cache
      i = within % ceil_div(rows_, side_);
      j = within / ceil_div(rows_, side_);
    } else {
      i = within / ceil_div(cols_, side_);
      j = within % ceil_div(cols_, side_);
    }
    return {index / per_matrix(), i * side_, j * side_, lesser(side_, rows_ - i * side_),
            lesser(side_, cols_ - j * side_)};
  }

 private:
  [[nodiscard]] KOKKOS_FUNCTION Index per_matrix() const {
    const Index down = ceil_div(rows_, side_);
    return triangle_ ? down * (down + 1) / 2 : down * ceil_div(cols_, side_);
  }

  Index batch_;
  Index rows_;
  Index cols_;
  Index side_;
  bool triangle_;
};

inline constexpr int tile_side = 32;

/// The odd width lets a team read a column without conflicts between the banks of scratch.
template <class T>
using TileSums = Arithmetic<T>[tile_side][tile_side + 1];

template <class T>
KOKKOS_INLINE_FUNCTION bool runs_along_rows(const Operand<T>& a) {
  return a.col_stride <= a.row_stride;
}

/// Calls body(i, j) so that neighbouring threads take neighbours in a row, or else in a column.
template <class Team, class Body>
KOKKOS_FUNCTION void for_tile(const Team& team, Index rows, Index cols, bool along_rows,
                              const Body& body) {
  const auto height = static_cast<int>(rows);
  const auto width = static_cast<int>(cols);
  if (along_rows) {
    team.template for_grid<tile_side>(height, width, body);
  } else {
    team.template for_grid<tile_side>(width, height, [&](int j, int i) { body(i, j); });
  }
}

/// Applies the epilogue to a tile; product(i, j) counts from the tile's corner. The mirror image
/// passes through `spare`, so that it too is written along memory.
template <class Team, class T, class ProductAt>
KOKKOS_FUNCTION void finish_tile(const Team& team, const Assignment<T>& assignment,
                                 const Tile& tile, TileSums<T>& spare, const ProductAt& product) {
  const Operand<T>& result = assignment.result;
  const bool on_diagonal = result.symmetric && tile.row == tile.col;
  for_tile(team, tile.rows, tile.cols, runs_along_rows(result), [&](int i, int j) {
    if (on_diagonal && j > i) return;
    spare[i][j] = assignment.value_at(tile.matrix, tile.row + i, tile.col + j, product(i, j));
    result(tile.matrix, tile.row + i, tile.col + j) = T(spare[i][j]);
  });
  team.barrier();
  if (!result.symmetric) return;
  for_tile(team, tile.cols, tile.rows, runs_along_rows(result), [&](int j, int i) {
    if (!on_diagonal || j < i)
      result(tile.matrix, tile.col + j, tile.row + i) = T(conjugate_if(true, spare[i][j]));
  });
  team.barrier();
}

}  // namespace kmuon::detail
