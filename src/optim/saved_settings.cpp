#include <kmuon/optim/saved.hpp>

#include "setting_json.hpp"

namespace kmuon::detail {

namespace {

// A bare list of coefficients may imply another number of steps than its schedule has.
template <class T>
T explicit_steps(T value) {
  if constexpr (std::is_same_v<T, NewtonSchulz>) {
    const int steps = value.schedule.default_steps();
    if (!value.steps && !tolerance_of(value) &&
        steps != Schedule(value.schedule.entries()).default_steps())
      value.steps = steps;
  }
  return value;
}

json group_json(AnyRule& rule) {
  json fields;
  rule.each_field([&](const char* name, const auto& value) {
    fields[name] = setting_json(explicit_steps(value));
  });
  fields["role"] = rule.name;
  return fields;
}

void fill_in(json& object, const json& defaults) {
  if (!object.is_object() || !defaults.is_object()) return;
  for (const auto& [key, value] : defaults.items())
    fill_in(*object.emplace(key, value).first, value);
}

// Null for a rule of another program's.
std::unique_ptr<AnyRule> built_in_rule(std::string_view role) {
  std::unique_ptr<AnyRule> rule;
  with_built_in_rule(role, [&]<class Settings>(const Settings& defaults) {
    rule = std::make_unique<RuleModel<Settings>>(defaults);
  });
  return rule;
}

}  // namespace

SavedGroup SavedGroup::of(AnyRule& rule) {
  return {rule.name, dumped(group_json(rule), -1, "a setting")};
}

void SavedGroup::read_into(AnyRule& rule, std::size_t number) const {
  json object = json::parse(settings);
  if (const auto defaults = rule.with_defaults()) fill_in(object, group_json(*defaults));
  const Field group{&object, concat("settings.groups[", number, "]")};
  rule.each_field([&](const char* name, auto& value) { read_setting(group[name], value); });
}

std::string settings_text(const Registry& registry, const Controls& controls) {
  json groups = json::array();
  for (const auto& rule : registry.groups) groups.push_back(group_json(*rule));
  const LossScaler& scaler = controls.scaler;
  json scaling = setting_json(scaler.settings);
  if (scaler.settings) scaling.update({{"scale", scaler.scale}, {"good_steps", scaler.good_steps}});
  const json settings{{"groups", groups},
                      {"clip", setting_json(controls.max_gradient_norm)},
                      {"loss_scaling", scaling},
                      {"strategy", name_of(controls.distribution.strategy)},
                      {"bf16_wire", controls.distribution.bf16_wire}};
  return dumped(settings, -1, "a setting");
}

SavedSettings parse_settings(const Manifest& manifest) {
  const json document = json::parse(manifest.settings);
  const Field root{&document, "settings"};
  std::vector<SavedGroup> groups;
  for (const Field& field : root["groups"].items()) {
    const auto role = field["role"].as<std::string>();
    field["role"].expect(role != constant_role, "the name of a rule");
    groups.push_back({role, field.value->dump()});
    if (const auto rule = built_in_rule(role)) groups.back().read_into(*rule, groups.size() - 1);
  }
  SavedControls settings;
  read_setting(root["clip"], settings.max_gradient_norm);
  require_non_negative("clip", settings.max_gradient_norm.value_or(0));
  read_setting(root["strategy"], settings.strategy);
  read_setting(root["bf16_wire"], settings.bf16_wire);

  const Field field = root["loss_scaling"];
  std::optional<LossScaling> scaling;
  read_setting(field, scaling);
  settings.scaler = LossScaler(scaling);
  if (scaling) settings.scaler.resume(field["scale"].as<double>(), field["good_steps"].as<Index>());

  for (const SavedParameter& saved : manifest.parameters) {
    if (saved.is_constant()) continue;
    const auto check = [&] {
      require(saved.group < std::ssize(groups) && groups[saved.group].role == saved.role,
              "its role is ", escaped(saved.role), ", but its group, ", saved.group,
              ", is not one of that role");
      const auto rule = built_in_rule(saved.role);
      if (!rule || saved.clock == 0) return;
      const auto is_there = [&](const std::string& name) {
        return saved.state.buffers.contains(name);
      };
      require(std::ranges::all_of(rule->state(), is_there), "its buffers are ", saved.state,
              "; expected ", joined(rule->state()), " under ", saved.role, " after ", saved.clock,
              " steps");
    };
    concerning(check, "parameter ", Quoted{saved.name});
  }
  return {groups, settings};
}

}  // namespace kmuon::detail
