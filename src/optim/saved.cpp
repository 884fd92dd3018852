#include <kmuon/optim/saved.hpp>

#include <algorithm>
#include <unordered_map>

namespace kmuon::detail {
namespace {

void require_fit(const SavedParameter& saved, const ParameterInfo& param, const AnyRule& rule,
                 const LoadOptions& options) {
  const Shape& shape = param.window.partition.shape();
  const ScalarType type = param.weight.tensor.type;
  require(saved.role == rule.name || (options.weights_only && !saved.is_constant()), "its role is ",
          escaped(saved.role), "; expected ", rule.name);
  require(saved.partition.shape() == shape, "its shape is ", saved.partition.shape(), "; expected ",
          shape);
  const bool converts = options.weights_only && saved.complex == is_complex(type);
  require(saved.type() == type || converts, "its type is ", name_of(saved.type()), "; expected ",
          name_of(type));
  require(saved.has_weight || !options.weights, "it was saved without its weights",
          options.weights_only ? "" : "; load it without them too");
}

// A group takes the settings that its parameters were saved with, or else those of its number.
void adopt_groups(Restoration& restoration, const Registry& registry,
                  const std::vector<SavedGroup>& saved) {
  std::vector<int> sources(registry.groups.size(), -1);
  for (int g = 0; g < std::min(std::ssize(sources), std::ssize(saved)); ++g) {
    if (registry.groups[g]->name == saved[g].role &&
        std::ranges::count(registry.params, g, &ParameterInfo::group) == 0)
      sources[g] = g;
  }
  std::vector<const ParameterInfo*> decided_by(sources.size());
  for (std::size_t i = 0; i < registry.params.size(); ++i) {
    if (restoration.saved[i] == nullptr) continue;
    const ParameterInfo& param = registry.params[i];
    const int source = restoration.saved[i]->group;
    if (const ParameterInfo* const earlier = std::exchange(decided_by[param.group], &param)) {
      require(
          saved[sources[param.group]].settings == saved[source].settings, "parameters ",
          Quoted{earlier->name}, " and ", Quoted{param.name},
          " were saved with different settings, but now share a group; load without the settings");
    }
    sources[param.group] = source;
  }
  for (std::size_t g = 0; g < sources.size(); ++g) {
    AnyRule& rule = *restoration.groups[g];
    if (sources[g] >= 0) saved[sources[g]].read_into(rule, sources[g]);
    concerning([&] { rule.validate(registry.processor()); }, "the settings for group ", g);
  }
}

void require_state(const SavedParameter& saved, const ParameterInfo& param, const AnyRule& rule) {
  if (saved.clock == 0) return;
  const StateLayout needed = rule.layout(param.weight.tensor.type, param.matricized);
  const auto name_of_buffer = [](const auto& buffer) { return buffer.first; };
  require(saved.state.type == needed.type && std::ranges::equal(saved.state.buffers, needed.buffers,
                                                                {}, name_of_buffer, name_of_buffer),
          "its buffers are ", saved.state, "; expected ", needed,
          ", as its group and its form are set");
  const auto has_shape = [](const auto& buffer) { return buffer.second.shape.has_value(); };
  // Repeats put the outputs in an order that depends on the blocks.
  const auto order_of = [](const MatrixForm& form) {
    const bool repeats = form.split_repeats > 1;
    return std::tuple(form.transposed, form.output_axes, form.input_axes, form.split_repeats,
                      repeats ? form.split : 1, repeats ? form.split_sizes : std::vector<Index>{});
  };
  require(saved.state == needed && (order_of(saved.form) == order_of(param.form) ||
                                    std::ranges::none_of(needed.buffers, has_shape)),
          "its matrices' state is for the outputs of another fold, transposition, axes or repeats");
}

std::string first_few(const std::vector<std::string>& names) {
  constexpr std::size_t most = 8;
  std::vector<std::string> shown;
  for (const std::string& name : std::span(names).first(std::min(most, names.size())))
    shown.push_back(concat(Quoted{name}));
  if (names.size() > most) shown.push_back(concat("and ", names.size() - most, " more"));
  return joined(shown);
}

}  // namespace

Manifest manifest_of(const Registry& registry, const Controls& controls,
                     std::span<const StateLayout> layouts, int world, const SaveOptions& options) {
  registry.validate_settings();
  Manifest manifest{"", world, controls.steps, settings_text(registry, controls), options.metadata,
                    {}};
  for (const ParameterInfo& param : registry.params) {
    const Mesh& mesh = *param.sharding.mesh;
    std::vector<int> ranks;
    if (mesh.number != 0) ranks.assign(mesh.rank_at.begin(), mesh.rank_at.begin() + mesh.size);
    const StateLayout state = param.clock > 0 ? layouts[manifest.parameters.size()] : StateLayout{};
    registry.require_layout(param, state);
    manifest.parameters.push_back(
        {param.name, registry.groups[param.group]->name,
         &dtype_of(part_type(param.weight.tensor.type)), param.window.partition, ranks, param.group,
         param.form, param.clock, state, options.weights, is_complex(param.weight.tensor.type)});
  }
  return manifest;
}

Restoration match(const Manifest& manifest, const Registry& registry, const Controls& controls,
                  const LoadOptions& options) {
  const SavedSettings stored = parse_settings(manifest);
  Restoration restoration{
      std::vector<const SavedParameter*>(registry.params.size()), {}, {}, controls};
  for (const auto& rule : registry.groups) restoration.groups.push_back(rule->clone());
  Loaded& result = restoration.result = {manifest.metadata, {}, {}};
  std::unordered_map<std::string_view, int> by_name;
  for (const ParameterInfo& param : registry.params) by_name.emplace(param.name, by_name.size());
  for (const SavedParameter& saved : manifest.parameters) {
    const auto found = by_name.find(saved.name);
    restoration.params.push_back(found == by_name.end() ? -1 : found->second);
    if (found != by_name.end()) restoration.saved[found->second] = &saved;
    if (found != by_name.end() || saved.is_constant()) continue;
    require(options.partial, "it has the parameter ", Quoted{saved.name},
            ", which the optimizer lacks");
    result.unexpected.push_back(saved.name);
  }
  for (std::size_t i = 0; i < registry.params.size(); ++i) {
    if (restoration.saved[i] != nullptr) continue;
    require(options.partial, "it lacks the parameter ", Quoted{registry.params[i].name});
    result.missing.push_back(registry.params[i].name);
  }
  const std::string others = passed_over(result);
  require(result.missing.size() < registry.params.size() || others.empty(),
          "no parameter's name matches: ", others);

  const auto for_matches = [&](const auto& check) {
    for (std::size_t i = 0; i < registry.params.size(); ++i) {
      const ParameterInfo& param = registry.params[i];
      if (const SavedParameter* const saved = restoration.saved[i])
        concerning([&] { check(*saved, param); }, "parameter ", Quoted{param.name});
    }
  };
  for_matches([&](const SavedParameter& saved, const ParameterInfo& param) {
    require_fit(saved, param, *registry.groups[param.group], options);
  });
  if (options.weights_only) return restoration;
  if (options.settings) {
    adopt_groups(restoration, registry, stored.groups);
    restoration.controls.max_gradient_norm = stored.controls.max_gradient_norm;
    restoration.controls.distribution.strategy = stored.controls.strategy;
    restoration.controls.distribution.bf16_wire = stored.controls.bf16_wire;
  }
  if (options.settings || stored.controls.scaler.settings == controls.scaler.settings)
    restoration.controls.scaler = stored.controls.scaler;
  restoration.controls.steps = manifest.steps;
  for_matches([&](const SavedParameter& saved, const ParameterInfo& param) {
    require_state(saved, param, *restoration.groups[param.group]);
  });
  return restoration;
}

std::string passed_over(const Loaded& loaded) {
  std::vector<std::string> sides;
  if (!loaded.missing.empty())
    sides.push_back("only the optimizer has " + first_few(loaded.missing));
  if (!loaded.unexpected.empty())
    sides.push_back("only the checkpoint has " + first_few(loaded.unexpected));
  return joined(sides, "; ");
}

}  // namespace kmuon::detail
