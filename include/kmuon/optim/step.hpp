// One step of the optimizer, from top to bottom.
#pragma once

#include <kmuon/optim/stepper.hpp>

namespace kmuon::detail {

template <class Executor>
void Stepper<Executor>::queue_step(std::optional<LocalGradients> local) {
  const Lending lending(exec, memory_.allocator);
  if (local || takes_local_gradients_) reduce_to_owners(local ? local->weight : 1);

  // All that can fail on one rank alone comes before the ranks decide.
  bool host_decides = true;
  std::vector<SumOfSquares> squares;
  Findings own;
  std::optional<OuterPhase> check;
  const Attempt preparation([&] {
    require_whole();
    registry.validate_settings();
    if (controls.capturable) require_capturable(registry, controls, comm.size());
    prepare_first_steps(true);
    make_plan();
    describe_parameters();
    check.emplace("kmuon::check");
    host_decides = !leave_verdict();
    plan_->passes.measure(Quantity::gradient);
    if (!host_decides) return;
    catch_up();
    squares = plan_->passes.fetch_squares();
    own = plan_->ledger.examine(plan_->passes.totals.on_host());
  });
  const Decision decision = preflight_.decide(comm, registry, controls, preparation, squares, own);
  check.reset();

  if (decision.findings.first_bad == nobody) {
    settle_orientations();
    place_state();
  } else {
    bad_rank_ = decision.bad_rank;
  }
  torn_ = true;
  host_decides ? plan_->decide_on_host(decision) : plan_->decide_there();
  const bool is_skipped = host_decides && controls.verdict.is_skipped != 0;
  if (!is_skipped) update(decision.waiting, host_decides);
  torn_ = false;

  if (is_skipped || !decision.waiting.empty()) {
    prepare_first_steps(false);
    describe_parameters();
  }
  norms_ = controls.report_parameters ? parameter_norms(squares) : std::vector<ParameterNorms>();
}

template <class Executor>
void Stepper<Executor>::update(std::span<const Index> waiting, bool is_certain) {
  // A failure from here on drops the plan, in whose buffers abandoned messages may still arrive.
  std::unique_ptr<StepPlan<Executor>> plan = std::move(plan_);
  std::unique_ptr<Replicas<Executor>> replicas = std::move(replicas_);
  const OuterPhase phase("kmuon::update");
  in_phase("kmuon::elementwise", [&] { plan->passes.update(); });  // rules without matrix work
  while (plan->pipeline.gather()) {  // prologue, and to the ranks that compute
    plan->pipeline.compute();        // the matrix function
    plan->pipeline.scatter();        // back to the shards, and epilogue
  }
  if (comm.size() > 1) in_phase("kmuon::transfer::state", [&] { plan->matrix_states.replicate(); });
  if (takes_local_gradients_)
    in_phase("kmuon::transfer::weights", [&] { replicas->gather_weights(); });
  for (Index i = 0; i < count(); ++i) {
    if (registry.params[i].gradient && !std::ranges::binary_search(waiting, i))
      see_new_weights(i, is_certain);
  }
  replicas_ = std::move(replicas);
  plan_ = std::move(plan);
}

template <class Executor>
bool Stepper<Executor>::leave_verdict() {
  bool leaves = queues_work<Executor> && comm.size() == 1 && !controls.report_parameters &&
                !plan_->problems.need_verdict;
  for (Index i = 0; i < count() && leaves; ++i) leaves = !has_upkeep(i);
  for (Index i = 0; i < count() && leaves; ++i)
    plan_->expect_step(i, !state(i).layout.buffers.empty());
  return leaves;
}

template <class Executor>
StepReport Stepper<Executor>::report() {
  catch_up();
  const Verdict& verdict = controls.verdict;
  const bool is_skipped = verdict.is_skipped != 0;
  return {.step = controls.steps,
          .skipped = is_skipped,
          .reason = is_skipped ? reason() : "",
          .gradient_norm = verdict.gradient_norm,
          .parameters = norms_,
          .loss_scale = verdict.loss_scale};
}

template <class Executor>
std::vector<ParameterNorms> Stepper<Executor>::parameter_norms(std::vector<SumOfSquares> squares) {
  for (const Quantity quantity : {Quantity::momentum, Quantity::weight}) {
    plan_->passes.measure(quantity);
    std::ranges::copy(plan_->passes.fetch_squares(), std::back_inserter(squares));
  }
  const std::vector<double> norms = global_norms(comm, registry, squares);
  std::vector<ParameterNorms> all(count());
  for (Index i = 0; i < count(); ++i) {
    all[i] = {registry.params[i].name, norms[i] / controls.verdict.loss_scale, norms[count() + i],
              norms[2 * count() + i]};
  }
  return all;
}

#define KMUON_STEPPER(Space, prefix) prefix template class Stepper<ExecutorFor<Space>>;
KMUON_FOR_DEFAULT_SPACES(KMUON_STEPPER, extern)

}  // namespace kmuon::detail
