// Presents one vector's worth of a batch as a matrix whose elements are vectors.
#pragma once

#include <kmuon/kernels/cpu/blocks.hpp>

namespace kmuon::detail::cpu {

template <class Isa>
struct Interleaving {
  static constexpr int lanes = Isa::lanes;
  using Real = typename Isa::Real;
  using Floats = typename Isa::Floats;
  using B = Blocks<Isa>;
  using Copy = Floats[longest_tiny_side * longest_tiny_side + lanes];

  /// A matrix whose elements are vectors.
  struct Lanes {
    Real* data;
    Index down, across;

    [[gnu::always_inline]] Real* operator()(Index i, Index j) const {
      return data + i * down + j * across;
    }
    [[nodiscard]] Lanes transposed() const { return {data, across, down}; }
  };

  /// In place if the batch is interleaved, and else by way of a copy.
  struct Group {
    const StridedMatrix<Real>& m;
    Index stride, first, count;
    Floats* copy;

    [[nodiscard]] Lanes lanes_of() const {
      if (is_in_place()) return {m.data + first, m.row_stride, m.col_stride};
      auto* const data = reinterpret_cast<Real*>(copy);
      return by_columns() ? Lanes{data, lanes, m.rows * lanes} : Lanes{data, m.cols * lanes, lanes};
    }
    [[nodiscard]] Lanes load() const {
      for_blocks([](const auto& line, Index e, Floats* block) { B::copy(line, e, 0, block); });
      return lanes_of();
    }
    void store() const {
      for_blocks([](const auto& line, Index e, Floats* block) {
        B::store(line, e, 0, *reinterpret_cast<typename B::Block*>(block));
      });
    }

   private:
    [[nodiscard]] bool is_in_place() const { return stride == 1 && count == lanes; }
    [[nodiscard]] bool by_columns() const {
      return m.cols == 1 || (m.rows > 1 && m.row_stride < m.col_stride);
    }

    // A line's elements, by the matrices, are a matrix themselves.
    template <class Visit>
    void for_blocks(const Visit& visit) const {
      if (is_in_place()) return;
      StridedMatrix<Real> lines = by_columns() ? B::transposed(m) : m;
      if (lines.row_stride == lines.cols * lines.col_stride) {
        lines.cols *= lines.rows;
        lines.rows = 1;
      }
      for (Index i = 0; i < lines.rows; ++i) {
        const StridedMatrix<Real> line{lines.data + first * stride + i * lines.row_stride,
                                       lines.cols,
                                       count,
                                       lines.col_stride,
                                       stride,
                                       false};
        for (Index e = 0; e < lines.cols; e += lanes) visit(line, e, copy + i * lines.cols + e);
      }
    }
  };
};

}  // namespace kmuon::detail::cpu
