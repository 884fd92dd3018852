// An optimizer on one executor: its rules' kernels, and its plan. The step itself is in step.hpp.
#pragma once

#include <kmuon/optim/optimizer_state.hpp>
#include <kmuon/optim/replicas.hpp>
#include <kmuon/optim/step_plan.hpp>

namespace kmuon::detail {

template <class Executor>
class Stepper : public OptimizerState {
 public:
  using ExecSpace = typename Executor::execution_space;

  explicit Stepper(const ExecSpace& space, Communicator world = {}, MemoryOptions memory = {});
  ~Stepper();

  /// This compiles the rule's kernels. The library holds those of the three below.
  template <class Rule>
  AnyGroup add_rule(const Rule& settings);
  AnyGroup add_group(const Muon& settings);
  AnyGroup add_group(const AdamW& settings);
  AnyGroup add_group(const Soap& settings);

  void queue_step(std::optional<LocalGradients> local = {});
  StepReport report();
  StepReport step(std::optional<LocalGradients> local = {}) {
    queue_step(local);
    return report();
  }
  /// Before the host reads or writes a counter or a clock. It waits if a GPU has decided a step.
  void catch_up() {
    if (plan_) plan_->ledger.catch_up();
  }
  [[nodiscard]] bool is_behind() const { return plan_ && plan_->ledger.is_behind(); }
  [[nodiscard]] Index skips() const {
    return is_behind() ? plan_->ledger.skips() : controls.verdict.skips;
  }
  /// Of the last step that was skipped.
  [[nodiscard]] std::string reason() const {
    return reason_to_skip(registry, controls.verdict, bad_rank_, comm.size());
  }

  /// Collective. Every rank gets the weights that their owners have loaded.
  Loaded load_everywhere(const std::filesystem::path& folder, const LoadOptions& options);
  Index workspace_bytes();

  ExecSpace exec;

 private:
  void make_plan();
  void make_replicas();
  void reduce_to_owners(double weight);
  /// Brings the plan's slots up to date with every parameter's gradient and state.
  void describe_parameters();
  void settle_orientations();
  void place_state();
  /// Whether the host can leave the verdict to a GPU. If so, the plan expects that.
  bool leave_verdict();
  void update(std::span<const Index> waiting, bool is_certain);
  std::vector<ParameterNorms> parameter_norms(std::vector<SumOfSquares> squares);

  MemoryOptions memory_;
  Preflight preflight_;
  std::vector<RuleKernels<Executor>> kernels_;  // by group
  std::unique_ptr<StepPlan<Executor>> plan_;
  std::unique_ptr<Replicas<Executor>> replicas_;
  bool takes_local_gradients_ = false;
  Index oriented_ = 0;                 // the parameters whose orientations all ranks have compared
  int bad_rank_ = 0;                   // of the last skip
  std::vector<ParameterNorms> norms_;  // of the last step
};

template <class Executor>
Stepper<Executor>::Stepper(const ExecSpace& space, Communicator world, MemoryOptions memory)
    : OptimizerState(std::make_unique<DeviceOf<Executor>>(space, memory.allocator),
                     std::move(world), Executor::processor),
      exec(space),
      memory_(std::move(memory)) {}

template <class Executor>
Stepper<Executor>::~Stepper() = default;

template <class Executor>
template <class Rule>
AnyGroup Stepper<Executor>::add_rule(const Rule& settings) {
  auto model = std::make_unique<RuleModel<Rule>>(settings);
  RuleKernels<Executor> kernels;
  if constexpr (HasMatrixWork<Rule>) {
    kernels = matrix_kernels<Executor, UpdateOf<Rule>>();
  } else {
    kernels.update = launch_pass<UpdateOf<Rule>>;
  }
  if constexpr (HasFunction<Rule, Executor>) {
    static_assert(HasMatrixWork<Rule>,
                  "kmuon: a rule with a function needs work(outputs, inputs) too.");
    kernels.function = {concat("the rule ", Quoted{Rule::name}),
                        FunctionOf<const Rule*>{&model->rule}};
  }
  const AnyGroup group = registry.add_group(std::move(model));
  kernels_.push_back(kernels);
  return group;
}

template <class Executor>
AnyGroup Stepper<Executor>::add_group(const Muon& settings) {
  return add_rule(settings);
}

template <class Executor>
AnyGroup Stepper<Executor>::add_group(const AdamW& settings) {
  return add_rule(settings);
}

template <class Executor>
AnyGroup Stepper<Executor>::add_group(const Soap& settings) {
  return add_rule(settings);
}

template <class Executor>
Index Stepper<Executor>::workspace_bytes() {
  const Lending lending(exec, memory_.allocator);
  registry.validate_settings();
  make_plan();
  return plan_->pipeline.workspace_bytes() + (replicas_ ? replicas_->workspace_bytes() : 0);
}

template <class Executor>
void Stepper<Executor>::make_plan() {
  if (plan_ && plan_->distribution == controls.distribution &&
      plan_->capturable == controls.capturable && plan_->problems.are_current(registry))
    return;
  catch_up();
  plan_.reset();  // two workspaces might not fit
  plan_ = std::make_unique<StepPlan<Executor>>(exec, comm, registry, controls, kernels_,
                                               memory_.workspace_cap);
  for (Index i = 0; i < count(); ++i) kept(i).described = false;
  is_placed_ = false;
}

template <class Executor>
void Stepper<Executor>::make_replicas() {
  const PlanSettings settings{comm.size(), Executor::processor, controls.distribution};
  validate(settings.distribution);
  std::vector<Index> parameters = with_owners(registry, true);
  if (replicas_ && replicas_->parameters == parameters &&
      replicas_->bucket_bytes == settings.bucket_bytes())
    return;
  replicas_.reset();
  replicas_ = std::make_unique<Replicas<Executor>>(exec, comm, registry, std::move(parameters),
                                                   settings.bucket_bytes());
}

template <class Executor>
void Stepper<Executor>::reduce_to_owners(double weight) {
  const Attempt preparation([&] {
    require_non_negative("a rank's weight", weight);
    require_whole();
    registry.validate_settings();
    require_reducible();
    make_replicas();
  });
  const double share = preflight_.agree_on_share(comm, registry, controls, preparation, weight);
  if (const std::vector<Index> added = without_owners(registry, comm.size()); !added.empty()) {
    give_to_owners(added);
    takes_local_gradients_ = true;
    plan_.reset();
    together(comm, [this] { make_replicas(); });
  }
  for (const ParameterInfo& param : registry.params) copy_owned_weights(param);
  auto replicas = std::move(replicas_);  // a failure drops its buffer, as it does a plan's
  const OuterPhase phase("kmuon::transfer::gradients");
  replicas->reduce_gradients(share);
  replicas_ = std::move(replicas);
}

template <class Executor>
Loaded Stepper<Executor>::load_everywhere(const std::filesystem::path& folder,
                                          const LoadOptions& options) {
  catch_up();
  const Lending lending(exec, memory_.allocator);
  if (!takes_local_gradients_) return load(folder, options);
  std::optional<Replicas<Executor>> all;
  together(comm, [&] {
    const PlanSettings settings{comm.size(), Executor::processor, {}};
    all.emplace(exec, comm, registry, with_owners(registry, false), settings.bucket_bytes());
    for (const ParameterInfo& param : registry.params) copy_owned_weights(param);
  });
  Loaded loaded = load(folder, options);
  if (!options.weights) return loaded;
  const bool was_torn = std::exchange(torn_, true);
  all->gather_weights();
  wait_for(exec);
  torn_ = was_torn;
  return loaded;
}

template <class Executor>
void Stepper<Executor>::describe_parameters() {
  for (Index i = 0; i < count(); ++i) {
    const ParameterInfo& param = registry.params[i];
    Kept& own = kept(i);
    const auto gradient = param.gradient ? std::optional(param.gradient->tensor) : std::nullopt;
    if (own.described && own.described_gradient == gradient) continue;
    if (!own.described) registry.require_layout(param, own.state.layout);
    plan_->describe(i, own.state);
    own.described_gradient = gradient;
    own.described = true;
  }
}

template <class Executor>
void Stepper<Executor>::settle_orientations() {
  if (oriented_ == count()) return;
  if (orient_as_rank_0(comm, registry.params, &ParameterInfo::matricized)) plan_.reset();
  together(comm, [this] {
    make_plan();
    describe_parameters();
  });
  oriented_ = count();
}

template <class Executor>
void Stepper<Executor>::place_state() {
  std::vector<Relocation> misplaced;
  for (Index i = 0; i < count() && !is_placed_; ++i) {
    const auto& buffers = state(i).layout.buffers;
    plan_->for_matrix_states(i, [&](const Target&, int owner, const StateAddress& at) {
      const auto found = buffers.find(at.buffer);
      if (found != buffers.end() && found->second.owner.value_or(owner) != owner)
        misplaced.push_back({i, at.buffer, owner});
    });
  }
  if (!misplaced.empty()) {
    relocate(misplaced);
    describe_parameters();
  }
  plan_->matrix_states.upload();
  is_placed_ = true;
}

}  // namespace kmuon::detail
