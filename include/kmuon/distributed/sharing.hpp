// The collectives of a subset of the ranks that shares a batch of matrices.
//
// Each rank has a slice of the long side. They sum their norms once, and the triangle of their Gram
// matrices once for each run. Of a product on the short side each computes a band, unless the cost
// model finds gathering the bands slower than the product. The short sides of a larger batch are
// dealt out whole, which takes fewer messages. Every rank repeats all else on the short side, such
// as deflation's factorizations, and the cost model leaves that out.
#pragma once

#include <kmuon/batch/local_plan.hpp>
#include <kmuon/distributed/bands.hpp>
#include <kmuon/distributed/subset_channel.hpp>

namespace kmuon::detail {

template <class Executor>
class Sharing final : public Collectives {
 public:
  using ExecSpace = typename Executor::execution_space;

  Sharing(const ExecSpace& exec, const Communicator& comm, Subset ranks, const CostModel& model,
          const Region& buffer)
      : exec_(exec),
        channel_(exec, comm, ranks, buffer),
        size_(ranks.size),
        member_(comm.rank() - ranks.first),
        model_(model) {}

  /// The buffer that a batch needs. It holds a whole square too, and a function's column.
  static Index bytes_for(const MatrixFunction& function, Index count) {
    const Index side = function.slice.tall ? function.slice.columns : function.slice.rows;
    const Block& block = function.problem.block;
    const Index column =
        function.problem.has_function() ? greater(block.outputs, block.real_inputs()) : 0;
    return SubsetChannel<Executor>::buffer_bytes(
        std::max({count * Index{sizeof(SquaresByUnit)}, count * column * Index{sizeof(double)},
                  (count + 1) * triangle_size(side) * size_of(function.summed_type())}));
  }

  [[nodiscard]] int size() const override { return size_; }

  void sum(const Tensor& matrices, bool symmetric, double factor) override {
    const ScalarType type = arithmetic_type(matrices.type);
    const Shape& shape = matrices.shape;
    if (shape[0] * PackedShape{shape[1], shape[2], symmetric}.size() * size_of(type) >
        channel_.capacity())
      return sum_by_halves(matrices, factor);
    const Packing all = packing(matrices, symmetric, type);
    const BlockStarts blocks =
        even_blocks(matrices.shape[0] * all.task.shape.size(), size_of(type), size_);
    all.pack(factor);
    channel_.reduce_scatter(blocks, part_type(type));
    channel_.all_gather(blocks);
    all.unpack();
  }

  Index sum_and_deal(const Tensor& matrices, double factor) override {
    if (matrices.shape[0] == 1) {
      sum(matrices, true, factor);
      return 1;
    }
    const ScalarType type = arithmetic_type(matrices.type);
    const Packing all = packing(matrices, true, type);
    all.pack(factor);
    channel_.reduce_scatter(dealt(all, size_of(type)), part_type(type));
    const Packing own = own_share(all);
    own.unpack();
    return own.count;
  }

  void broadcast(const Tensor& matrices) override {
    const Packing all = packing(matrices, false, matrices.type);
    if (member_ == 0) all.pack();
    channel_.all_gather(even_blocks(1, matrices.shape.size() * size_of(matrices.type), size_));
    if (member_ != 0) all.unpack();
  }

  void all_gather(const Tensor& matrices) override {
    if (matrices.shape[0] == 1) return;
    const Packing all = packing(matrices, true, matrices.type);
    own_share(all).pack();
    channel_.all_gather(dealt(all, size_of(matrices.type)));
    all.unpack();
  }

  [[nodiscard]] std::optional<Band> own_band(const Tensor& result, bool symmetric,
                                             Index depth) const override {
    const Bands bands = bands_of(result, symmetric);
    if (!bands.pay(model_, depth)) return std::nullopt;
    return Band{bands.first_row(member_), bands.first_row(member_ + 1)};
  }

  void gather_bands(const Tensor& result, bool symmetric) override {
    const Bands bands = bands_of(result, symmetric);
    const Index first = bands.first_row(member_), end = bands.first_row(member_ + 1);
    const Packing all = packing(result, symmetric, result.type);
    all.rows(first, end).pack();
    channel_.all_gather(bands.blocks());
    all.rows(0, first).unpack();
    all.rows(end, result.shape[1]).unpack();
  }

 private:
  /// Some matrices, and their place in the buffer.
  struct Packing {
    Executor executor;
    PackMatrices task;
    Index count;

    [[nodiscard]] Packing rows(Index first, Index end) const {
      Packing some = *this;
      some.task.first_row = first;
      some.task.end_row = end;
      return some;
    }
    void pack(double factor = 1) const {
      PackMatrices scaled = task;
      scaled.factor = factor;
      executor.for_each(count * task.tasks_per_matrix(), scaled);
    }
    void unpack() const { pack(0); }
  };

  /// A function may sum more than the buffer holds.
  void sum_by_halves(const Tensor& matrices, double factor) {
    std::array extents{matrices.shape[0], matrices.shape[1], matrices.shape[2]};
    const auto axis = std::ranges::max_element(extents) - extents.begin();
    Tensor half = matrices;
    for (const Index length : {extents[axis] / 2, extents[axis] - extents[axis] / 2}) {
      extents[axis] = length;
      half.shape = Shape(std::span<const Index>(extents));
      sum(half, false, factor);
      half.data =
          static_cast<std::byte*>(half.data) + length * half.strides[axis] * size_of(half.type);
    }
  }

  [[nodiscard]] Packing packing(const Tensor& matrices, bool symmetric, ScalarType wire) const {
    const auto& [data, type, shape, strides] = matrices;
    const PackedShape packed{shape[1], shape[2], symmetric};
    require<Error>(shape[0] * packed.size() * size_of(wire) <= channel_.capacity(),
                   "a subset's buffer has no room for matrices of ", shape);
    const Target first{static_cast<std::byte*>(data), type, strides[2]};
    return {Executor(exec_),
            {first, strides[0], strides[1], packed, 0, shape[1], {channel_.blocks(), wire}, 0},
            shape[0]};
  }

  [[nodiscard]] BlockStarts dealt(const Packing& all, Index element) const {
    return even_blocks(all.count, all.task.shape.size() * element, size_);
  }
  /// It lies at the start of the batch, but in its own block of the buffer.
  [[nodiscard]] Packing own_share(Packing all) const {
    const BlockStarts first = even_blocks(all.count, 1, size_);
    all.task.packed = all.task.packed.from(first(member_) * all.task.shape.size());
    all.count = first(member_ + 1) - first(member_);
    return all;
  }
  [[nodiscard]] Bands bands_of(const Tensor& result, bool symmetric) const {
    return {{result.shape[1], result.shape[2], symmetric}, result.type, size_};
  }

  const ExecSpace& exec_;
  SubsetChannel<Executor> channel_;
  int size_;
  int member_;
  CostModel model_;
};

}  // namespace kmuon::detail
