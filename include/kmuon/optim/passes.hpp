// Passes over every element of every parameter: the norms, and the rules without matrix work.
#pragma once

#include <span>
#include <vector>

#include <kmuon/batch/scheduler.hpp>
#include <kmuon/batch/segments.hpp>

namespace kmuon::detail {

template <class Executor>
class Passes {
 public:
  using ExecSpace = typename Executor::execution_space;
  using Kernel = void (*)(const Executor&, Index, const UpdateElements&);

  struct Member {
    Index size;
    Kernel update;  // null under a rule with matrix work
  };

  Passes(const ExecSpace& exec, std::span<const Member> parameters)
      : slots("kmuon::optim::slots", std::ssize(parameters)),
        exec_(exec),
        ranges_("kmuon::optim::ranges", std::ssize(parameters)),
        totals_("kmuon::optim::totals", std::ssize(parameters)),
        parameters_(std::ssize(parameters)) {
    for (const Member& parameter : parameters) count_ += Chunks{1, parameter.size}.count();
    segments_ = {"kmuon::optim::segments", count_};
    sums_ = {"kmuon::optim::sums", count_ * Index{sizeof(SumOfSquares)}};
    Index end = 0;
    for (const Member& first : parameters) {
      if (std::ranges::count(launches_, first.update, &Launch::kernel) > 0) continue;
      const Index start = end;
      for (Index i = 0; i < std::ssize(parameters); ++i) {
        if (parameters[i].update != first.update) continue;
        const Chunks chunks{1, parameters[i].size};
        ranges_[i] = {end, chunks.count()};
        for (Index c = 0; c < chunks.count(); ++c)
          segments_[end++] = {i, {0, 0, chunks[c].first_column}, chunks[c].columns};
      }
      launches_.push_back({first.update, start, end - start});
    }
    segments_.upload(exec_);
    ranges_.upload(exec_);
  }

  /// One total for each parameter. Waits for the execution space.
  std::vector<SumOfSquares> squares(Quantity quantity) {
    slots.upload(exec_);
    const Executor executor(exec_);
    auto* const sums = reinterpret_cast<SumOfSquares*>(sums_.data());
    executor.for_each(count_, SumSquares{slots.on_device(), segments_.on_device(), quantity, sums});
    executor.for_each(parameters_, AddSums{sums, 0, totals_.on_device(), ranges_.on_device()});
    totals_.download(exec_);
    slots.note_wait();
    std::vector<SumOfSquares> totals(parameters_);
    for (Index i = 0; i < parameters_; ++i) totals[i] = totals_[i].total();
    return totals;
  }

  /// One launch for each type of rule.
  void update() {
    for (const auto& [kernel, first, count] : launches_) {
      if (kernel == nullptr) continue;
      slots.upload(exec_);
      kernel(Executor(exec_), count, {slots.on_device(), segments_.on_device() + first});
    }
  }

  TableFor<Slot, Executor> slots;  // by parameter

 private:
  struct Launch {
    Kernel kernel;
    Index first;
    Index count;
  };

  ExecSpace exec_;
  Index count_ = 0;
  TableFor<Segment, Executor> segments_;
  Buffer<ExecSpace> sums_;  // by segment
  TableFor<AddSums::Range, Executor> ranges_;
  TableFor<SquaresByUnit, Executor> totals_;
  Index parameters_;
  std::vector<Launch> launches_;
};

}  // namespace kmuon::detail
