// One step of the optimizer, from top to bottom.
#pragma once

#include <kmuon/optim/stepper.hpp>

namespace kmuon::detail {

template <class Executor>
StepReport Stepper<Executor>::step(std::optional<LocalGradients> local) {
  if (local || takes_local_gradients_) reduce_to_owners(local ? local->weight : 1);

  // All that can fail on one rank alone comes before the ranks decide.
  std::vector<SumOfSquares> squares;
  const Attempt preparation([&] {
    require_whole();
    make_plan();
    prepare_first_steps(true);
    describe_parameters();
    squares = plan_->passes.squares(Quantity::gradient);
    plan_->pipeline.note_wait();
    plan_->matrix_states.note_wait();
    if (replicas_) replicas_->note_wait();
  });
  Decision decision = preflight_.decide(comm, registry, controls, preparation, squares);
  StepReport report = std::move(decision.report);
  const auto takes_step = [&](Index i) {
    return registry.params[i].gradient && !std::ranges::binary_search(decision.waiting, i);
  };

  if (!report.skipped) {
    settle_orientations();
    place_state();
    // A failure from here on drops the plan, in whose buffers abandoned messages may still arrive.
    std::unique_ptr<StepPlan<Executor>> plan = std::move(plan_);
    std::unique_ptr<Replicas<Executor>> replicas = std::move(replicas_);
    torn_ = true;
    for (Index i = 0; i < count(); ++i) {
      if (!takes_step(i)) continue;
      ++registry.params[i].clock;
      plan->set_update(i, decision.factor);
    }
    for (const Index i : decision.waiting) plan->pass_over(i);
    plan->passes.update();             // rules without matrix work
    while (plan->pipeline.gather()) {  // prologue, and to the ranks that compute
      plan->pipeline.compute();        // the matrix function
      plan->pipeline.scatter();        // back to the shards, and epilogue
    }
    plan->matrix_states.replicate();
    if (takes_local_gradients_) replicas->gather_weights();
    for (Index i = 0; i < count(); ++i) {
      if (takes_step(i)) see_new_weights(i);
    }
    torn_ = false;
    replicas_ = std::move(replicas);
    plan_ = std::move(plan);
    ++controls.steps;
  }
  if (report.skipped || !decision.waiting.empty()) {
    prepare_first_steps(false);
    describe_parameters();
  }

  controls.scaler.update(report.skipped);
  report.step = controls.steps;
  if (controls.report_parameters) add_parameter_norms(report, squares);
  return report;
}

template <class Executor>
void Stepper<Executor>::add_parameter_norms(StepReport& report, std::vector<SumOfSquares> squares) {
  for (const Quantity quantity : {Quantity::momentum, Quantity::weight})
    std::ranges::copy(plan_->passes.squares(quantity), std::back_inserter(squares));
  const std::vector<double> norms = global_norms(comm, registry, squares);
  for (Index i = 0; i < count(); ++i) {
    report.parameters.push_back({registry.params[i].name, norms[i] / report.loss_scale,
                                 norms[count() + i], norms[2 * count() + i]});
  }
}

#define KMUON_STEPPER(Space, prefix) prefix template class Stepper<ExecutorFor<Space>>;
KMUON_FOR_DEFAULT_SPACES(KMUON_STEPPER, extern)

}  // namespace kmuon::detail
