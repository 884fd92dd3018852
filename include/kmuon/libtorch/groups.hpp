// What LibTorch's parameter groups and their state mean to kmuon.
#pragma once

#include <torch/optim/adamw.h>

#include <kmuon/optim/optimizer.hpp>

namespace kmuon {
namespace libtorch {

/// Those of a group under Muon or SOAP. You may change them between steps.
template <class Settings>
struct Options : torch::optim::OptimizerCloneableOptions<Options<Settings>> {
  explicit Options(Settings own = {}, MatrixForm matrices = {.fold = Fold::flatten})
      : settings(std::move(own)), form(std::move(matrices)) {}

  Settings settings;
  MatrixForm form;

  [[nodiscard]] double get_lr() const override { return settings.lr; }
  void set_lr(double lr) override { settings.lr = lr; }
};

/// Those of each optimizer.
using MuonOptions = Options<kmuon::Muon>;
using SOAPOptions = Options<Soap>;

/// The options are one of those two, or `torch::optim::AdamWOptions`.
template <std::derived_from<torch::optim::OptimizerOptions> GroupOptions>
torch::optim::OptimizerParamGroup group(std::vector<torch::Tensor> parameters,
                                        const GroupOptions& options) {
  return {std::move(parameters), std::make_unique<GroupOptions>(options)};
}

/// What `state()` has for each parameter that has had a gradient.
struct State : torch::optim::OptimizerCloneableParamState<State> {
  Index clock = 0;
  std::map<std::string, torch::Tensor> buffers;  ///< by the names that checkpoints have
};

}  // namespace libtorch

namespace detail {

/// In the order of ScalarType.
inline constexpr std::array torch_types{at::kBFloat16, at::kHalf,         at::kFloat,
                                        at::kDouble,   at::kComplexFloat, at::kComplexDouble};

inline ScalarType type_of(const torch::Tensor& tensor) {
  const auto* const found = std::ranges::find(torch_types, tensor.scalar_type());
  require(found != torch_types.end(), "its type is ", tensor.scalar_type(),
          "; expected floating or complex numbers of at least 16 bits");
  return static_cast<ScalarType>(found - torch_types.begin());
}

inline Shape shape_of(const torch::Tensor& tensor) { return Shape(std::span(tensor.sizes())); }

inline std::string place_name(std::size_t group, std::size_t index) {
  return concat("group ", group, ", index ", index);
}

inline libtorch::State* state_in(const torch::optim::Optimizer& optimizer, const torch::Tensor& p) {
  const auto found = optimizer.state().find(p.unsafeGetTensorImpl());
  return found == optimizer.state().end() ? nullptr
                                          : &dynamic_cast<libtorch::State&>(*found->second);
}

/// Calls action(settings, form). A vector is a matrix of one row, which SOAP does not rotate.
template <class Settings, class Action>
void with_rule(const torch::optim::OptimizerOptions& options, bool for_vectors,
               const Action& action) {
  if (const auto* const adamw = dynamic_cast<const torch::optim::AdamWOptions*>(&options)) {
    return action(AdamW{.lr = adamw->lr(),
                        .weight_decay = adamw->weight_decay(),
                        .beta1 = std::get<0>(adamw->betas()),
                        .beta2 = std::get<1>(adamw->betas()),
                        .eps = adamw->eps(),
                        .amsgrad = adamw->amsgrad()},
                  MatrixForm{});
  }
  const auto* const own = dynamic_cast<const libtorch::Options<Settings>*>(&options);
  require(own != nullptr, "its options are neither the optimizer's own kind nor AdamWOptions");
  if (!for_vectors) return action(own->settings, own->form);
  if constexpr (std::is_same_v<Settings, Soap>) {
    Soap unrotated = own->settings;
    unrotated.max_precond_dim = 0;
    action(unrotated, MatrixForm{});
  } else {
    throw InvalidArgument("Muon needs two or more axes; give vectors to a group with AdamWOptions");
  }
}

/// The buffers that a parameter has under these options.
template <class Settings>
StateLayout layout_for(const torch::optim::OptimizerOptions& options, const torch::Tensor& p) {
  StateLayout layout;
  with_rule<Settings>(options, p.dim() < 2, [&](const auto& settings, const MatrixForm& form) {
    const RuleModel rule(settings);
    const Shape shape = p.dim() < 2 ? Shape{1, p.numel()} : shape_of(p);
    const Tensor model = contiguous(nullptr, type_of(p), shape, Order::row_major);
    layout = rule.layout(model.type, rule.has_matrix_work ? matricize(model, form) : Matricized{});
  });
  return layout;
}

/// Refuses a state with other buffers than the layout's, or with other shapes.
inline void require_fit(const libtorch::State& state, const StateLayout& layout,
                        const torch::Tensor& p) {
  const auto name = [](const auto& buffer) { return buffer.first; };
  require(std::ranges::equal(state.buffers, layout.buffers, {}, name, name),
          "its state does not have the buffers that its group calls for, which are ", layout);
  for (const auto& [key, buffer] : layout.buffers) {
    const Shape found = shape_of(state.buffers.at(key)),
                wanted = buffer.shape.value_or(shape_of(p));
    require(found == wanted, "its ", key, " is ", found, "; expected ", wanted);
  }
}

template <class Settings>
void check_group(const torch::optim::OptimizerParamGroup& group, std::size_t number,
                 Processor processor) {
  const auto validate = [=](const auto& settings, const MatrixForm&) {
    RuleModel(settings).validate(processor);
  };
  concerning([&] { with_rule<Settings>(group.options(), false, validate); }, "group ", number);
  for (std::size_t index = 0; const torch::Tensor& p : group.params()) {
    const auto check = [&] {
      require(p.is_leaf(), "it is not a leaf of the autograd graph");
      std::ignore = layout_for<Settings>(group.options(), p);
    };
    concerning(check, "parameter ", Quoted{place_name(number, index++)});
  }
}

}  // namespace detail
}  // namespace kmuon
