// Muon and SOAP as optimizers of LibTorch. Only a code that includes this needs LibTorch.
#pragma once

#include <kmuon/libtorch/archive.hpp>
#include <kmuon/libtorch/session.hpp>

namespace kmuon::libtorch {

/// It steps the tensors where they lie, which must be where the execution space works. It starts
/// Kokkos unless that is running. A group's options are its own `Options`, or `AdamWOptions`.
template <class Settings, class ExecSpace = Kokkos::DefaultExecutionSpace>
class Optimizer : public torch::optim::Optimizer {
 public:
  /// A group without options gets the `defaults`. Muon refuses a vector.
  explicit Optimizer(const std::vector<torch::optim::OptimizerParamGroup>& groups,
                     const Settings& defaults = {})
      : torch::optim::Optimizer(std::vector<torch::optim::OptimizerParamGroup>(),
                                std::make_unique<Options<Settings>>(defaults)) {
    for (const auto& one : groups) add_param_group(one);
  }

  /// Tensors with fewer than two axes, if there are any, make a second group under `adamw`.
  explicit Optimizer(const std::vector<torch::Tensor>& parameters, const Settings& settings = {},
                     const torch::optim::AdamWOptions& adamw = {})
      : Optimizer(std::vector<torch::optim::OptimizerParamGroup>(), settings) {
    std::vector<torch::Tensor> matrices, vectors;
    for (const torch::Tensor& p : parameters) (p.dim() < 2 ? vectors : matrices).push_back(p);
    add_param_group(matrices);
    if (!vectors.empty()) add_param_group(group(vectors, adamw));
  }

  /// Call it on this class. The base class's may replace a group's own options with the defaults.
  void add_param_group(torch::optim::OptimizerParamGroup added) {
    if (!added.has_options()) added.set_options(defaults().clone());
    detail::check_group<Settings>(added, param_groups_.size(), detail::processor_of<ExecSpace>);
    param_groups_.push_back(std::move(added));
  }

  /// Updates all parameters that have gradients or, with a warning if one is not finite, none. It
  /// returns when they are written.
  torch::Tensor step(LossClosure closure = nullptr) override {
    torch::Tensor loss;
    if (closure) {
      const at::AutoGradMode recording(true);
      loss = closure();
    }
    const at::NoGradGuard not_recording;
    try {
      if (!session_ || !session_->is_current(*this)) {
        session_.reset();
        session_ = std::make_unique<Session>(*this);
      }
      last_step_ = session_->step(*this, clip);
    } catch (const InvalidArgument&) {
      session_.reset();  // the caller may now change what shapes a state that has not started
      throw;
    }
    if (last_step_.skipped) {
      TORCH_WARN("kmuon skipped a step: ", last_step_.reason);
    }
    return loss;
  }

  [[nodiscard]] const StepReport& last_step() const { return last_step_; }

  /// For `torch::save` and `torch::load`. They take the state, the settings and `clip`, and know
  /// parameters by their places. A load that does not fit throws, and changes nothing.
  void save(torch::serialize::OutputArchive& archive) const override {
    detail::save_optimizer<Settings>(archive, *this, clip);
  }
  void load(torch::serialize::InputArchive& archive) override {
    clip = detail::load_optimizer<Settings>(archive, *this, detail::processor_of<ExecSpace>);
    session_.reset();
  }

  /// The largest 2-norm of all gradients together. The gradients themselves stay as they are.
  std::optional<double> clip;

 private:
  using Session = detail::TorchSession<Settings, ExecSpace>;

  std::unique_ptr<Session> session_;
  StepReport last_step_{};
};

/// The two optimizers.
using Muon = Optimizer<kmuon::Muon>;
using SOAP = Optimizer<Soap>;

}  // namespace kmuon::libtorch
