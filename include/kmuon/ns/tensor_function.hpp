// Matrix work from one tensor to another, on one rank, in a workspace of its own.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include <kmuon/ns/scheduler.hpp>

namespace kmuon::detail {

template <class ExecSpace>
class TensorFunction {
 public:
  using Executor = ExecutorFor<ExecSpace>;

  /// For inputs like `model`, which are read as `source`.
  TensorFunction(const ExecSpace& exec, const Tensor& model, const MatrixForm& form,
                 const std::shared_ptr<const MatrixWork>& work, ScalarType source,
                 const decltype(RuleKernels<Executor>::function)& function = {});

  /// It only queues the work, unless that reads values.
  void run(const Tensor& input, const Tensor& output);
  [[nodiscard]] Index workspace_bytes() const { return scheduler_.workspace_bytes(); }

  Cut cut;
  std::vector<Problem> problems;  // by block
  Slots<Executor> slots;

 private:
  [[nodiscard]] LocalPlan local_plan(const std::shared_ptr<const MatrixWork>& work,
                                     ScalarType source);

  ExecSpace exec_;
  Tensor model_;
  Scheduler<Executor> scheduler_;
  Buffer<ExecSpace> workspace_;
  std::optional<std::pair<Tensor, Tensor>> last_call_;
};

template <class ExecSpace>
TensorFunction<ExecSpace>::TensorFunction(const ExecSpace& exec, const Tensor& model,
                                          const MatrixForm& form,
                                          const std::shared_ptr<const MatrixWork>& work,
                                          ScalarType source,
                                          const decltype(RuleKernels<Executor>::function)& function)
    : cut(detail::cut(model, form)),
      slots(std::ssize(cut.blocks),
            {{launch_pass<CopyUpdate>, launch_pass<CopyUpdate>, nullptr, nullptr, function}}),
      exec_(exec),
      model_(model),
      scheduler_(exec, local_plan(work, source)),
      workspace_("kmuon::ns::workspace", scheduler_.workspace_bytes()) {}

template <class ExecSpace>
LocalPlan TensorFunction<ExecSpace>::local_plan(const std::shared_ptr<const MatrixWork>& work,
                                                ScalarType source) {
  LocalPlan plan(Executor::processor);
  for (int slot = 0; slot < std::ssize(cut.blocks); ++slot) {
    problems.push_back({cut.blocks[slot], cut.matrices, source, work});
    slots.outcomes[slot] = Outcome(problems.back());
    for (Index matrix = 0; matrix < cut.matrices; ++matrix)
      plan.add(problems.back(), {slot, {matrix, 0, 0}});
  }
  return plan;
}

template <class ExecSpace>
void TensorFunction<ExecSpace>::run(const Tensor& input, const Tensor& output) {
  require(input.shape == model_.shape && input.type == model_.type, "the input is ",
          name_of(input.type), " ", input.shape, "; the plan is for ", name_of(model_.type), " ",
          model_.shape);
  require_same_field("the output", output.type, input.type);
  require(output.shape == input.shape, "the output is ", output.shape, "; expected ", input.shape);
  require(coincides(input, output) || !overlaps(input, output),
          "the output overlaps the input without being the very same view");
  // The same views leave the slots as they are, so that a GPU needs no upload and no wait.
  if (last_call_ != std::pair(input, output)) {
    for (Index i = 0; i < std::ssize(cut.blocks); ++i)
      slots.table[i] =
          CopyUpdate::slot(cut.blocks[i], fold(input, cut.folding), fold(output, cut.folding));
    last_call_ = {input, output};
  }
  slots.table.upload(exec_);
  for (Outcome& outcome : slots.outcomes) outcome.most = {};
  scheduler_.run(slots, workspace_.data());
}

#define KMUON_TENSOR_FUNCTION(Space, prefix) prefix template class TensorFunction<Space>;
KMUON_FOR_DEFAULT_SPACES(KMUON_TENSOR_FUNCTION, extern)

}  // namespace kmuon::detail
