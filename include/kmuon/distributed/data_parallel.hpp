// What a data-parallel code calls before and after a step.
#pragma once

#include <vector>

#include <kmuon/comm/agreement.hpp>
#include <kmuon/distributed/buckets.hpp>
#include <kmuon/partition/window.hpp>

namespace kmuon {

/// Each call is collective, and leaves its last copy queued. A rank's `weight` is its share of the
/// mean, such as its number of samples. Sums are in fp32, or in fp64 if any view is, and their
/// order does not depend on the transport. It keeps a buffer of twice `bucket_bytes`, and the plans
/// of up to 256 different calls.
template <class ExecSpace = Kokkos::DefaultExecutionSpace>
class DataParallel {
 public:
  /// Any view that can be written.
  struct Gradient {
    template <detail::AnyView View>
    Gradient(const View& view) : tensor(detail::as_parts(detail::writable<ExecSpace>(view))) {}
    detail::Tensor tensor;
  };

  DataParallel(const ExecSpace& exec, const Communicator& comm,
               Index bucket_bytes = Distribution{}.bucket_bytes)
      : exec_(exec), comm_(comm), bucket_bytes_(bucket_bytes) {
    detail::validate(Distribution{.bucket_bytes = bucket_bytes});
  }

  /// Replaces replicated gradients by their mean over the ranks.
  void average_gradients(const std::vector<Gradient>& gradients, double weight = 1);

  /// Rank r's `shard` gets part r of the mean of a flat buffer, cut as by Partition::flat. It may
  /// be that part of `whole`, and may lack the padding.
  template <class Whole, class Part>
  void reduce_scatter_gradients(const Whole& whole, const Part& shard, double weight = 1) {
    run_flat(detail::CollectiveOp::reduce_scatter, detail::readable<ExecSpace>(whole),
             detail::writable<ExecSpace>(shard), weight);
  }

  /// The way back, for the weights after a step.
  template <class Part, class Whole>
  void all_gather_weights(const Part& shard, const Whole& whole) {
    run_flat(detail::CollectiveOp::all_gather, detail::writable<ExecSpace>(whole),
             detail::readable<ExecSpace>(shard), 1);
  }

 private:
  using Tensor = detail::Tensor;
  using Executor = detail::ExecutorFor<ExecSpace>;

  /// One call's rows, and what the ranks must agree on.
  struct Call {
    detail::Fingerprint fingerprint{};
    std::vector<detail::SpreadRow> rows{};
    std::vector<detail::RowEnds> ends{};
  };

  /// describe() may refuse the call, which then fails on every rank.
  void run(detail::CollectiveOp collective, double weight, const std::function<Call()>& describe);
  void run_flat(detail::CollectiveOp collective, const Tensor& whole, const Tensor& shard,
                double weight);
  detail::Buckets<Executor>& buckets_for(detail::CollectiveOp collective,
                                         const std::vector<detail::SpreadRow>& rows);

  ExecSpace exec_;
  Communicator comm_;
  Index bucket_bytes_;
  std::vector<detail::Buckets<Executor>> known_;  // of earlier calls, which mostly come again
  detail::Buffer<ExecSpace> bucket_;
};

template <class ExecSpace>
auto DataParallel<ExecSpace>::buckets_for(detail::CollectiveOp collective,
                                          const std::vector<detail::SpreadRow>& rows)
    -> detail::Buckets<Executor>& {
  constexpr std::size_t most_known = 256;
  for (auto& buckets : known_) {
    if (buckets.collective == collective && buckets.rows == rows) return buckets;
  }
  if (known_.size() == most_known) known_.clear();
  return known_.emplace_back(exec_, comm_, collective, rows, bucket_bytes_);
}

template <class ExecSpace>
void DataParallel<ExecSpace>::run(detail::CollectiveOp collective, double weight,
                                  const std::function<Call()>& describe) {
  using namespace detail;
  Call call;
  Buckets<Executor>* buckets = nullptr;
  const Attempt attempt([&] {
    require_non_negative("a rank's weight", weight);
    call = describe();
    call.fingerprint.push_back({"the bucket's bytes", std::to_string(bucket_bytes_)});
    buckets = &buckets_for(collective, call.rows);
    // An abandoned collective may still write to the old one.
    if (bucket_.has_other_owners() || bucket_.size() < buckets->buffer_bytes)
      bucket_ = bucket_buffer<Executor>(exec_, buckets->buffer_bytes);
  });
  const std::vector<double> weights = agree_and_tell(
      comm_, attempt, digest(call.fingerprint), [&] { return call.fingerprint; }, weight);
  buckets->run(region_of<Executor>(exec_, bucket_), call.ends,
               collective == CollectiveOp::all_gather ? 1 : share_of(weight, weights));
}

template <class ExecSpace>
void DataParallel<ExecSpace>::average_gradients(const std::vector<Gradient>& gradients,
                                                double weight) {
  using namespace detail;
  run(CollectiveOp::all_reduce, weight, [&] {
    Call call{{{"the call", concat("average_gradients of ", gradients.size(), " views")}}};
    Index size = 0, offset = 0;
    for (const Gradient& gradient : gradients) size += gradient.tensor.shape.size();
    // They lie end to end, as in a flat buffer.
    for (const Gradient& gradient : gradients) {
      const Tensor& tensor = gradient.tensor;
      const AxisOrder order = memory_order(tensor);
      call.fingerprint.push_back(
          {concat("gradient ", call.rows.size()),
           concat(name_of(tensor.type), " ", tensor.shape, " with its axes in the order ",
                  joined(std::span(order).first(tensor.shape.rank())))});
      const Partition part = Partition::flat_buffer(tensor.shape, offset, size);
      call.rows.push_back({spread_of(part, comm_.size()), tensor.type});
      call.ends.push_back({elements(tensor, order), elements(tensor, order)});
      offset += tensor.shape.size();
    }
    return call;
  });
}

template <class ExecSpace>
void DataParallel<ExecSpace>::run_flat(detail::CollectiveOp collective, const Tensor& whole,
                                       const Tensor& shard, double weight) {
  using namespace detail;
  const bool sums = collective == CollectiveOp::reduce_scatter;
  Index held = 0;
  run(collective, weight, [&] {
    require(whole.shape.rank() == 1, "the flat buffer is ", whole.shape, "; expected one axis");
    require_same_field("the shard", shard.type, whole.type);
    const Window window{Partition::flat(whole.shape), comm_.place()};
    held = window.shard.length;
    require(shard.shape == window.shard.shape || shard.shape == Shape{held}, "the shard is ",
            shard.shape, "; expected ", window.shard.shape, " of a buffer of ", whole.shape[0]);
    const Elements all = elements(whole, row_major_order);
    const Elements own = elements(window.whole(shard), row_major_order);
    return Call{{{"the call", concat(sums ? "reduce_scatter_gradients" : "all_gather_weights",
                                     " of ", name_of(whole.type), " ", whole.shape,
                                     ", in shards of ", name_of(shard.type))}},
                {{spread_of(window.partition, comm_.size()),
                  sums ? wider(whole.type, shard.type) : whole.type}},
                {sums ? RowEnds{all, own} : RowEnds{own, all}}};
  });
  const Lines padding{elements(shard, row_major_order), held};
  if (sums) map_matrices(Executor(exec_), 1, {1, shard.shape[0] - held}, Zero{}, padding, padding);
}

#define KMUON_DATA_PARALLEL(Space, prefix) prefix template class DataParallel<Space>;
KMUON_FOR_DEFAULT_SPACES(KMUON_DATA_PARALLEL, extern)

}  // namespace kmuon
