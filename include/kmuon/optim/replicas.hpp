// The traffic of a step that takes local gradients: from the caller's whole views to the owners'
// shards, and the new weights back. Both go bucket by bucket, in which each owner has a block.
#pragma once

#include <kmuon/distributed/moves.hpp>
#include <kmuon/distributed/subset_channel.hpp>
#include <kmuon/optim/owners.hpp>

namespace kmuon::detail {

template <class Executor>
class Replicas {
 public:
  using ExecSpace = typename Executor::execution_space;

  /// For these parameters, which have owners. It does not communicate.
  Replicas(const ExecSpace& exec, const Communicator& comm, const Registry& registry,
           std::vector<Index> which, Index bucket)
      : parameters(std::move(which)),
        bucket_bytes(bucket),
        exec_(exec),
        comm_(comm),
        registry_(registry),
        gradients_(way(Direction::to_owners)),
        weights_(way(Direction::from_owners)) {
    const Index bytes = SubsetChannel<Executor>::buffer_bytes(capacity_);
    buffer_ = region_of<Executor>(exec, Buffer<ExecSpace>("kmuon::distributed::bucket", bytes));
    fill_with_zeros(Executor(exec), buffer_.bytes.data(), bytes);
  }

  /// Collective. The owners get the sum of all ranks' gradients, each times its share.
  void reduce_gradients(double share) {
    describe(gradients_, share, [](const Record& record) {
      return std::pair(record.replica->gradient->tensor,
                       record.window.whole(record.replica->mean.tensor));
    });
    const ScalarType summed = sum_type(registry_, parameters);
    for (const Bucket& bucket : gradients_.buckets) {
      // A rank without weight may have no samples, and so NaNs for a mean.
      share == 0 ? fill_with_zeros(Executor(exec_), buffer_.bytes.data(), bucket.starts.back())
                 : make(gradients_, bucket.in);
      channel().reduce_scatter(bucket.blocks(), summed);
      make(gradients_, bucket.out);
    }
  }

  /// Collective. Every rank gets the owners' weights.
  void gather_weights() {
    describe(weights_, 1, [](const Record& record) {
      return std::pair(record.window.whole(record.weight.tensor), record.replica->weight.tensor);
    });
    for (const Bucket& bucket : weights_.buckets) {
      make(weights_, bucket.in);
      channel().all_gather(bucket.blocks());
      make(weights_, bucket.out);
    }
  }

  /// The caller has waited for the execution space since the last call.
  void note_wait() {
    gradients_.slots.note_wait();
    weights_.slots.note_wait();
  }
  [[nodiscard]] Index workspace_bytes() const { return std::ssize(buffer_.bytes); }

  std::vector<Index> parameters;
  Index bucket_bytes;

 private:
  struct Bucket {
    std::vector<Index> starts;
    Moves<Executor> in, out;

    [[nodiscard]] BlockStarts blocks() const {
      return [this](int rank) { return starts[rank]; };
    }
  };
  struct Way {
    TableFor<Slot, Executor> slots;  // by place among the parameters
    std::vector<Bucket> buckets{};
  };

  [[nodiscard]] Way way(Direction direction) {
    const auto moves = [&](std::span<const Move> list) {
      return Moves<Executor>(exec_, list,
                             [](const Move&) { return launch_pass<CopyUpdate, Executor, Carry>; });
    };
    Way result{{"kmuon::optim::slots", std::ssize(parameters)}};
    for (OwnersBucket& bucket :
         fill_buckets(registry_, parameters, direction, comm_.place(), bucket_bytes)) {
      capacity_ = greater(capacity_, bucket.starts.back());
      result.buckets.push_back({std::move(bucket.starts), moves(bucket.in), moves(bucket.out)});
    }
    return result;
  }

  /// ends_of(record) gives the tensors that are read and written, in the whole one's indices.
  template <class EndsOf>
  void describe(Way& way, double factor, const EndsOf& ends_of) const {
    const auto row_of = [](const Tensor& tensor) {
      const Elements all = elements(tensor, row_major_order);
      return MatrixStack{all.data, all.type, {}, {}, all.axes};
    };
    for (Index i = 0; i < std::ssize(parameters); ++i) {
      const auto [from, to] = ends_of(registry_.records[parameters[i]]);
      way.slots[i] = CopyUpdate::slot({}, row_of(from), row_of(to));
      way.slots[i].gradient_factor = factor;
    }
    way.slots.upload(exec_);
  }

  void make(const Way& way, const Moves<Executor>& moves) const {
    moves.make(exec_, way.slots.on_device(), buffer_.bytes.data(), nullptr);
  }
  [[nodiscard]] SubsetChannel<Executor> channel() const {
    return {exec_, comm_, {0, comm_.size()}, buffer_};
  }

  ExecSpace exec_;
  Communicator comm_;
  const Registry& registry_;
  Index capacity_ = 0;
  Way gradients_, weights_;
  Region buffer_;
};

}  // namespace kmuon::detail
