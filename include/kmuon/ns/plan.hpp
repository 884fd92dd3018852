#pragma once

#include <optional>
#include <utility>
#include <vector>

#include <kmuon/ns/matrix_form.hpp>
#include <kmuon/ns/scheduler.hpp>

namespace kmuon {
namespace detail {

template <class ExecSpace>
Choice orthogonalize_once(const ExecSpace& exec, const Tensor& input, const Tensor& output,
                          const NewtonSchulz& options, const MatrixForm& form);

}  // namespace detail

/// Newton–Schulz for one shape and scalar type. It owns its workspace, so a call allocates nothing.
template <class ExecSpace = Kokkos::DefaultExecutionSpace>
class Plan {
 public:
  /// Plans for inputs like `model`: a matrix, a batch of them, or whatever `form` describes.
  template <class View>
  Plan(const ExecSpace& exec, const View& model, const NewtonSchulz& options = {},
       const MatrixForm& form = {.fold = Fold::stack})
      : Plan(detail::readable<ExecSpace>(model), exec, options, form) {}

  /// Queues the work on the plan's execution space. The output may be the input itself, or have
  /// any other layout and scalar type. A NaN or infinity gives NaNs in that matrix alone.
  template <class Input, class Output>
  void operator()(const Input& input, const Output& output) {
    run(detail::readable<ExecSpace>(input), detail::writable<ExecSpace>(output));
  }

  /// What was chosen for the matrices, or for one block of a split.
  [[nodiscard]] const Choice& choice(Index block = 0) const;
  /// What the last call made of that: the most steps and runs that one of the matrices took.
  [[nodiscard]] Choice taken() const;
  [[nodiscard]] Index workspace_bytes() const { return scheduler_.workspace_bytes(); }

 private:
  friend Choice detail::orthogonalize_once<>(const ExecSpace&, const detail::Tensor&,
                                             const detail::Tensor&, const NewtonSchulz&,
                                             const MatrixForm&);

  using Executor = detail::ExecutorFor<ExecSpace>;

  Plan(const detail::Tensor& model, const ExecSpace& exec, const NewtonSchulz& options,
       const MatrixForm& form);
  [[nodiscard]] detail::LocalPlan local_plan();
  void run(const detail::Tensor& input, const detail::Tensor& output);

  ExecSpace exec_;
  detail::Tensor model_;
  detail::Cut cut_;
  std::shared_ptr<const MatrixWork> work_;
  std::vector<Choice> choices_;  // by block
  detail::Slots<Executor> slots_;
  detail::Scheduler<Executor> scheduler_;
  detail::Buffer<ExecSpace> workspace_;
  std::optional<std::pair<detail::Tensor, detail::Tensor>> last_call_;
};

template <class ExecSpace>
Choice detail::orthogonalize_once(const ExecSpace& exec, const Tensor& input, const Tensor& output,
                                  const NewtonSchulz& options, const MatrixForm& form) {
  Plan<ExecSpace> plan(input, exec, options, form);
  plan.run(input, output);
  wait_for(exec);
  return plan.taken();
}

/// A plan used once. It returns when the output is written, with the steps that were taken.
template <class ExecSpace, class Input, class Output>
Choice orthogonalize(const ExecSpace& exec, const Input& input, const Output& output,
                     const NewtonSchulz& options = {},
                     const MatrixForm& form = {.fold = Fold::stack}) {
  return detail::orthogonalize_once(exec, detail::readable<ExecSpace>(input),
                                    detail::writable<ExecSpace>(output), options, form);
}

template <class ExecSpace>
const Choice& Plan<ExecSpace>::choice(Index block) const {
  detail::require(block >= 0 && block < std::ssize(cut_.blocks), "block is ", block,
                  "; expected 0 to ", cut_.blocks.size() - 1);
  return choices_[block];
}

template <class ExecSpace>
Choice Plan<ExecSpace>::taken() const {
  detail::Taken most;
  for (const detail::Taken& own : slots_.taken) most.include(own);
  return detail::as_taken(most, choice(), *work_->polar);
}

template <class ExecSpace>
Plan<ExecSpace>::Plan(const detail::Tensor& model, const ExecSpace& exec,
                      const NewtonSchulz& options, const MatrixForm& form)
    : exec_(exec),
      model_(model),
      cut_(detail::cut(model, form)),
      // A call leaves its work queued, and deflation would wait.
      work_(detail::polar_alone(detail::unasked_deflation_off(options, Executor::processor))),
      slots_(std::ssize(cut_.blocks),
             {{detail::launch_pass<detail::CopyUpdate>, detail::launch_pass<detail::CopyUpdate>}}),
      scheduler_(exec, local_plan()),
      workspace_("kmuon::ns::workspace", scheduler_.workspace_bytes()) {}

template <class ExecSpace>
detail::LocalPlan Plan<ExecSpace>::local_plan() {
  detail::LocalPlan plan(Executor::processor);
  for (int slot = 0; slot < std::ssize(cut_.blocks); ++slot) {
    const detail::Problem problem{cut_.blocks[slot], cut_.matrices, model_.type, work_};
    choices_.push_back(problem.choice(Executor::processor));
    for (Index matrix = 0; matrix < cut_.matrices; ++matrix)
      plan.add(problem, {slot, {matrix, 0, 0}});
  }
  return plan;
}

template <class ExecSpace>
void Plan<ExecSpace>::run(const detail::Tensor& input, const detail::Tensor& output) {
  using detail::require;
  require(input.shape == model_.shape && input.type == model_.type, "the input is ",
          name_of(input.type), " ", input.shape, "; the plan is for ", name_of(model_.type), " ",
          model_.shape);
  detail::require_same_field("the output", output.type, input.type);
  require(output.shape == input.shape, "the output is ", output.shape, "; expected ", input.shape);
  require(coincides(input, output) || !overlaps(input, output),
          "the output overlaps the input without being the very same view");
  // The same views leave the slots as they are, so that a GPU needs no upload and no wait.
  if (last_call_ != std::pair(input, output)) {
    for (Index i = 0; i < std::ssize(cut_.blocks); ++i)
      slots_.table[i] = detail::CopyUpdate::slot(cut_.blocks[i], fold(input, cut_.folding),
                                                 fold(output, cut_.folding));
    last_call_ = {input, output};
  }
  slots_.table.upload(exec_);
  std::ranges::fill(slots_.taken, detail::Taken{});
  scheduler_.run(slots_, workspace_.data());
}

#define KMUON_PLAN(Space, prefix)                                                               \
  prefix template class Plan<Space>;                                                            \
  prefix template Choice detail::orthogonalize_once(const Space&, const detail::Tensor&,        \
                                                    const detail::Tensor&, const NewtonSchulz&, \
                                                    const MatrixForm&);
KMUON_FOR_DEFAULT_SPACES(KMUON_PLAN, extern)

}  // namespace kmuon
