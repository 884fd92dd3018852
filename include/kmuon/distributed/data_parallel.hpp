// What a data-parallel code calls before and after a step.
#pragma once

#include <vector>

#include <kmuon/comm/agreement.hpp>
#include <kmuon/distributed/distribution.hpp>
#include <kmuon/distributed/region.hpp>
#include <kmuon/partition/shards.hpp>

namespace kmuon {

/// Each call is collective, goes through one bucket that the helper keeps, and leaves its last
/// copy queued on the execution space. A rank's `weight` is its share of the mean, such as its
/// number of samples. Sums are in fp32, or in fp64 if any view is.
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
    reduce_scatter(detail::readable<ExecSpace>(whole), detail::writable<ExecSpace>(shard), weight);
  }

  /// The way back, for the weights after a step.
  template <class Part, class Whole>
  void all_gather_weights(const Part& shard, const Whole& whole) {
    all_gather(detail::readable<ExecSpace>(shard), detail::writable<ExecSpace>(whole));
  }

 private:
  using Tensor = detail::Tensor;

  struct Agreed {
    double share;    // this rank's weight over all ranks'
    Index capacity;  // of the bucket, in elements
  };
  struct Lines {
    Index first;
    Index count;
    Index length;
    Index stride = 0;
  };

  /// Compares the ranks' calls. The bucket gets room for `parts` equal parts of up to `size`.
  Agreed open(const std::function<detail::Fingerprint()>& fingerprint, double weight,
              ScalarType type, Index parts, Index size);
  [[nodiscard]] detail::Fingerprint flat_fingerprint(const char* call, const Tensor& whole,
                                                     const Tensor& shard) const;
  void copy(bool filling, const Tensor& tensor, Lines lines, detail::Target place,
            double factor = 1) const;
  void reduce_scatter(const Tensor& whole, const Tensor& shard, double weight);
  void all_gather(const Tensor& shard, const Tensor& whole);

  [[nodiscard]] detail::Region filled(Index offset, Index bytes) const {
    detail::wait_for(exec_);
    return detail::region_of<detail::ExecutorFor<ExecSpace>>(exec_, bucket_).part(offset, bytes);
  }

  ExecSpace exec_;
  Communicator comm_;
  Index bucket_bytes_;
  detail::Buffer<ExecSpace> bucket_;
};

template <class ExecSpace>
auto DataParallel<ExecSpace>::open(const std::function<detail::Fingerprint()>& fingerprint,
                                   double weight, ScalarType type, Index parts, Index size)
    -> Agreed {
  using namespace detail;
  const Index capacity = greater<Index>(1, lesser(size, bucket_bytes_ / size_of(type) / parts));
  Fingerprint known;
  const Attempt attempt([&] {
    require_non_negative("a rank's weight", weight);
    known = fingerprint();
    known.push_back({"the bucket's bytes", std::to_string(bucket_bytes_)});
    // An abandoned collective may still write to the old one.
    if (bucket_.has_other_owners() || bucket_.size() < parts * capacity * size_of(type))
      bucket_ = {"kmuon::distributed::bucket", parts * capacity * size_of(type)};
  });
  const std::vector<double> weights =
      agree_and_tell(comm_, attempt, digest(known), [&] { return known; }, weight);
  return {share_of(weight, weights), capacity};
}

template <class ExecSpace>
void DataParallel<ExecSpace>::copy(bool filling, const Tensor& tensor, Lines lines,
                                   detail::Target place, double factor) const {
  using namespace detail;
  const Chunks chunks{lines.count, lines.length};
  // A rank without weight may have no samples, and so NaNs for a mean.
  const Index end = factor == 0 ? 0 : tensor.shape.size();
  ExecutorFor<ExecSpace>(exec_).for_each(chunks.count(),
                                         CopyLines{elements(tensor, memory_order(tensor)),
                                                   lines.first,
                                                   lines.stride,
                                                   lines.length,
                                                   end,
                                                   {place.data, place.type},
                                                   chunks,
                                                   filling,
                                                   factor});
}

template <class ExecSpace>
void DataParallel<ExecSpace>::average_gradients(const std::vector<Gradient>& gradients,
                                                double weight) {
  using namespace detail;
  ScalarType type = ScalarType::fp32;
  Index size = 0;
  for (const Gradient& gradient : gradients) {
    type = wider(type, gradient.tensor.type);
    size += gradient.tensor.shape.size();
  }
  const auto fingerprint = [&] {
    Fingerprint known{{"the call", concat("average_gradients of ", gradients.size(), " views")}};
    for (const Gradient& gradient : gradients) {
      const Tensor& tensor = gradient.tensor;
      const AxisOrder order = memory_order(tensor);
      known.push_back(
          {concat("gradient ", known.size() - 1),
           concat(name_of(tensor.type), " ", tensor.shape, " with its axes in the order ",
                  joined(std::span(order).first(tensor.shape.rank())))});
    }
    return known;
  };
  const Agreed agreed = open(fingerprint, weight, type, 1, size);
  // The gradients lie end to end, and the bucket moves along them.
  for (Index start = 0; start < size; start += agreed.capacity) {
    const Index end = lesser(size, start + agreed.capacity);
    const auto copy_all = [&](bool filling, double factor) {
      Index offset = 0;
      for (const Gradient& gradient : gradients) {
        const Index first = greater(start, offset);
        const Index length = lesser(end, offset + gradient.tensor.shape.size()) - first;
        if (length > 0) {
          copy(filling, gradient.tensor, {first - offset, 1, length},
               Target{bucket_.data(), type}.from(first - start), factor);
        }
        offset += gradient.tensor.shape.size();
      }
    };
    copy_all(true, agreed.share);
    detail::channel_of(comm_).all_reduce(filled(0, (end - start) * size_of(type)), summed_as(type),
                                         Combine::sum);
    copy_all(false, 1);
  }
}

template <class ExecSpace>
detail::Fingerprint DataParallel<ExecSpace>::flat_fingerprint(const char* call, const Tensor& whole,
                                                              const Tensor& shard) const {
  detail::require(whole.shape.rank() == 1, "the flat buffer is ", whole.shape,
                  "; expected one axis");
  detail::require_same_field("the shard", shard.type, whole.type);
  const Shard own = Partition::flat(whole.shape).shard(comm_.place());
  detail::require(shard.shape == own.shape || shard.shape == Shape{own.length}, "the shard is ",
                  shard.shape, "; expected ", own.shape, " of a buffer of ", whole.shape[0]);
  return {{"the call", detail::concat(call, " of ", name_of(whole.type), " ", whole.shape,
                                      ", in shards of ", name_of(shard.type))}};
}

template <class ExecSpace>
void DataParallel<ExecSpace>::reduce_scatter(const Tensor& whole, const Tensor& shard,
                                             double weight) {
  using namespace detail;
  const ScalarType type = wider(whole.type, shard.type);
  const int world = comm_.size();
  const Index block = ceil_div(whole.shape.size(), world);
  const auto [share, capacity] =
      open([&] { return flat_fingerprint("reduce_scatter_gradients", whole, shard); }, weight, type,
           world + 1, block);
  const Target bucket{bucket_.data(), type};
  for (Index first = 0; first < block; first += capacity) {
    const Index length = lesser(capacity, block - first);
    const Index bytes = length * size_of(type);
    copy(true, whole, {first, world, length, block}, bucket, share);
    detail::channel_of(comm_).reduce_scatter(filled(0, world * bytes), summed_as(type), bytes,
                                             filled(world * bytes, bytes));
    copy(false, shard, {first, 1, length}, bucket.from(world * length));
  }
}

template <class ExecSpace>
void DataParallel<ExecSpace>::all_gather(const Tensor& shard, const Tensor& whole) {
  using namespace detail;
  const int world = comm_.size();
  const Index block = ceil_div(whole.shape.size(), world);
  const Index capacity = open([&] { return flat_fingerprint("all_gather_weights", whole, shard); },
                              1, whole.type, world, block)
                             .capacity;
  const Target bucket{bucket_.data(), whole.type};
  for (Index first = 0; first < block; first += capacity) {
    const Index length = lesser(capacity, block - first);
    const Index bytes = length * size_of(whole.type);
    copy(true, shard, {first, 1, length}, bucket.from(comm_.rank() * length));
    detail::channel_of(comm_).all_gather(filled(0, world * bytes), bytes);
    copy(false, whole, {first, world, length, block}, bucket);
  }
}

#define KMUON_DATA_PARALLEL(Space, prefix) prefix template class DataParallel<Space>;
KMUON_FOR_DEFAULT_SPACES(KMUON_DATA_PARALLEL, extern)

}  // namespace kmuon
