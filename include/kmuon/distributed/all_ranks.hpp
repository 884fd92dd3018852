// The placement of `gram`: all ranks share each matrix. Symmetric matrices travel as triangles.
#pragma once

#include <kmuon/distributed/plan.hpp>
#include <kmuon/distributed/region.hpp>
#include <kmuon/ns/local_plan.hpp>

namespace kmuon::detail {

/// Between matrices and their packed rows. A task is a band of rows.
struct PackMatrices {
  static constexpr const char* label = "kmuon::distributed::pack";
  static constexpr int band = 16;

  Target matrices;  // its stride is that along a row
  Index matrix_stride, row_stride, rows, columns;
  bool symmetric;
  Target packed;
  double factor;  // for packing; 0 unpacks

  [[nodiscard]] KOKKOS_FUNCTION Index bands() const { return ceil_div(rows, band); }
  [[nodiscard]] KOKKOS_FUNCTION Index start_of(Index row) const {
    return symmetric ? triangle_size(row) : row * columns;
  }

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team, Index index) const {
    const Index top = index % bands() * band;
    const Index bottom = lesser(top + band, rows);
    std::byte* const whole =
        matrices.data + index / bands() * matrix_stride * size_of(matrices.type);
    const Target lines = packed.from(index / bands() * start_of(rows));
    for (Index i = top; i < bottom; ++i) {
      const Target row{whole + i * row_stride * size_of(matrices.type), matrices.type,
                       matrices.stride};
      const Index length = symmetric ? i + 1 : columns;
      const Target line = lines.from(start_of(i));
      factor == 0 ? copy_elements(team, length, line.to_read(), row)
                  : copy_elements(team, length, row.to_read(), line, factor);
    }
    if (factor != 0 || !symmetric) return;
    team.template for_grid<band>(bottom, bottom - top, [&](int j, int down) {
      const Index i = top + down;
      if (j >= i) return;
      const int parts = is_complex(lines.type) ? 2 : 1;
      for (int p = 0; p < parts; ++p) {
        const auto x =
            load_scalar<double>(lines.data, part_type(lines.type), parts * (start_of(i) + j) + p);
        store_scalar(whole, part_type(matrices.type),
                     parts * (j * row_stride + i * matrices.stride) + p, p == 0 ? x : -x);
      }
    });
  }
};

template <class Executor>
class AllRanks final : public Collectives {
 public:
  using ExecSpace = typename Executor::execution_space;

  AllRanks(const ExecSpace& exec, const Communicator& comm, Region buffer)
      : exec_(exec), comm_(comm), buffer_(std::move(buffer)) {}

  /// The buffer that a batch needs.
  static Index bytes_for(const BatchPlan& plan, Index count, int world) {
    const Index side = plan.slice.tall ? plan.slice.columns : plan.slice.rows;
    Index bytes = greater(count * Index{sizeof(SquaresByUnit)},
                          (count + ceil_div(count, world)) * triangle_size(side) *
                              size_of(arithmetic_type(plan.stored_type())));
    for (const Slab& slab : plan.lay_out(count).function.scratch)
      bytes = greater(bytes, count * slab.rows * slab.columns * size_of(slab.type));
    return bytes;
  }

  [[nodiscard]] int size() const override { return comm_.size(); }

  void sum(const Tensor& matrices, bool symmetric, double factor) override {
    const Region all = pack(matrices, symmetric, 0, factor);
    channel().all_reduce(all, summed_as(matrices.type), Combine::sum);
    pack(matrices, symmetric, 0, unpack);
  }

  Index sum_and_deal(const Tensor& matrices, double factor) override {
    if (matrices.shape[0] == 1) {
      sum(matrices, true, factor);
      return 1;
    }
    const Region all = pack(matrices, true, 0, factor);
    const Tensor own = own_share(matrices);
    const Index bytes = triangle_bytes(matrices), end = std::ssize(all.bytes);
    channel().reduce_scatter(all, summed_as(matrices.type), shares(matrices).block * bytes,
                             buffer_.part(end, own.shape[0] * bytes));
    pack(own, true, end, unpack);
    return own.shape[0];
  }

  void broadcast(const Tensor& matrices) override {
    const Region all = pack(matrices, false, 0, 1);
    channel().broadcast(all, 0);
    pack(matrices, false, 0, unpack);
  }

  void all_gather(const Tensor& matrices) override {
    if (matrices.shape[0] == 1) return;
    const Index bytes = triangle_bytes(matrices);
    pack(own_share(matrices), true, shares(matrices).start(comm_.rank()) * bytes, 1);
    channel().all_gather(buffer_.part(0, matrices.shape[0] * bytes),
                         shares(matrices).block * bytes);
    pack(matrices, true, 0, unpack);
  }

 private:
  static constexpr double unpack = 0;

  static Index triangle_bytes(const Tensor& matrices) {
    return triangle_size(matrices.shape[1]) * size_of(arithmetic_type(matrices.type));
  }
  [[nodiscard]] Spread shares(const Tensor& matrices) const {
    return {1, matrices.shape[0], ceil_div(matrices.shape[0], size()), 0, 1};
  }
  [[nodiscard]] Tensor own_share(Tensor matrices) const {
    matrices.shape = matrices.shape.with(0, shares(matrices).length(comm_.rank()));
    return matrices;
  }

  /// Returns the packed part of the buffer.
  Region pack(const Tensor& matrices, bool symmetric, Index offset, double factor) const {
    const auto& [data, type, shape, strides] = matrices;
    const PackMatrices task{{static_cast<std::byte*>(data), type, strides[2]},
                            strides[0],
                            strides[1],
                            shape[1],
                            shape[2],
                            symmetric,
                            {buffer_.bytes.data() + offset, arithmetic_type(type)},
                            factor};
    const Index bytes = shape[0] * task.start_of(shape[1]) * size_of(arithmetic_type(type));
    require(offset + bytes <= std::ssize(buffer_.bytes),
            "it sums a matrix that is larger than any of its scratch");
    Executor(exec_).for_each(shape[0] * task.bands(), task);
    return buffer_.part(offset, bytes);
  }

  [[nodiscard]] Channel& channel() const {
    wait_for(exec_);
    return channel_of(comm_);
  }

  const ExecSpace& exec_;
  const Communicator& comm_;
  Region buffer_;
};

}  // namespace kmuon::detail
