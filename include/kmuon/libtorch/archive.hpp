// An optimizer in LibTorch's archives. docs/libtorch.md has the keys.
#pragma once

#include <kmuon/libtorch/groups.hpp>
#include <kmuon/optim/saved.hpp>

namespace kmuon::detail {

inline constexpr Index archive_version = 1;

template <class Settings>
void save_optimizer(torch::serialize::OutputArchive& archive,
                    const torch::optim::Optimizer& optimizer, std::optional<double> clip) {
  const auto& groups = optimizer.param_groups();
  archive.write("kmuon_version", c10::IValue(archive_version));
  archive.write("clip", c10::IValue(clip));
  archive.write("groups", c10::IValue(std::ssize(groups)));
  for (std::size_t g = 0; g < groups.size(); ++g) {
    with_rule<Settings>(groups[g].options(), false, [&](const auto& settings, const MatrixForm&) {
      RuleModel rule(settings);
      archive.write(concat(g, "/role"), c10::IValue(rule.name));
      archive.write(concat(g, "/settings"), c10::IValue(SavedGroup::of(rule).settings));
    });
    archive.write(concat(g, "/parameters"), c10::IValue(std::ssize(groups[g].params())));
    for (std::size_t i = 0; const torch::Tensor& p : groups[g].params()) {
      const libtorch::State* const state = state_in(optimizer, p);
      const Index clock = state == nullptr ? 0 : state->clock;
      c10::Dict<std::string, torch::Tensor> buffers;
      if (clock > 0) {
        for (const auto& [name, buffer] : state->buffers) buffers.insert(name, buffer);
      }
      archive.write(concat(g, '/', i, "/clock"), c10::IValue(clock));
      archive.write(concat(g, '/', i++, "/buffers"), c10::IValue(buffers));
    }
  }
}

inline c10::IValue value_in(torch::serialize::InputArchive& archive, const auto&... key) {
  c10::IValue value;
  require(archive.try_read(concat(key...), value), "the archive lacks ", Quoted{concat(key...)},
          "; expected one that an optimizer of kmuon's has saved");
  return value;
}

/// The options of a group with the saved settings. Its form stays.
template <class Settings>
std::unique_ptr<torch::optim::OptimizerOptions> saved_options(
    const SavedGroup& saved, const torch::optim::OptimizerOptions& present, std::size_t number) {
  std::unique_ptr<torch::optim::OptimizerOptions> options;
  with_rule<Settings>(
      present, false, [&]<class Rule>(const Rule& settings, const MatrixForm& form) {
        require(saved.role == Rule::name, "saved group ", number, " has the role ",
                Quoted{saved.role}, "; expected ", Rule::name);
        RuleModel model(settings);
        saved.read_into(model, number);
        const Rule& rule = model.rule;
        if constexpr (std::is_same_v<Rule, AdamW>) {
          options =
              std::make_unique<torch::optim::AdamWOptions>(torch::optim::AdamWOptions(rule.lr)
                                                               .weight_decay(rule.weight_decay)
                                                               .betas({rule.beta1, rule.beta2})
                                                               .eps(rule.eps)
                                                               .amsgrad(rule.amsgrad));
        } else {
          options = std::make_unique<libtorch::Options<Rule>>(rule, form);
        }
      });
  return options;
}

/// Returns the clip.
template <class Settings>
std::optional<double> load_optimizer(torch::serialize::InputArchive& archive,
                                     torch::optim::Optimizer& optimizer, Processor processor) {
  const Index version = value_in(archive, "kmuon_version").toInt();
  require(version <= archive_version, "the archive has version ", version, "; expected at most ",
          archive_version);
  const auto clip = value_in(archive, "clip").toOptional<double>();
  std::vector<torch::optim::OptimizerParamGroup> groups = optimizer.param_groups();
  const auto require_count = [&](const std::string& key, const std::string& what, Index expected) {
    const Index found = value_in(archive, key).toInt();
    require(found == expected, "the archive has ", found, " ", what, "; expected ", expected);
  };
  require_count("groups", "groups", std::ssize(groups));
  std::remove_reference_t<decltype(optimizer.state())> states;
  for (std::size_t g = 0; g < groups.size(); ++g) {
    auto& group = groups[g];
    require_count(concat(g, "/parameters"), concat("parameters in group ", g),
                  std::ssize(group.params()));
    const SavedGroup saved{value_in(archive, g, "/role").toStringRef(),
                           value_in(archive, g, "/settings").toStringRef()};
    group.set_options(saved_options<Settings>(saved, group.options(), g));
    check_group<Settings>(group, g, processor);
    for (std::size_t i = 0; i < group.params().size(); ++i) {
      const torch::Tensor& p = group.params()[i];
      auto state = std::make_unique<libtorch::State>();
      state->clock = value_in(archive, g, '/', i, "/clock").toInt();
      if (state->clock <= 0) continue;
      for (const auto& buffer : value_in(archive, g, '/', i, "/buffers").toGenericDict())
        state->buffers[buffer.key().toStringRef()] = buffer.value().toTensor();
      concerning([&] { require_fit(*state, layout_for<Settings>(group.options(), p), p); },
                 "parameter ", Quoted{place_name(g, i)});
      states[p.unsafeGetTensorImpl()] = std::move(state);
    }
  }
  std::ranges::move(groups, optimizer.param_groups().begin());
  optimizer.state() = std::move(states);
  return clip;
}

}  // namespace kmuon::detail
