// Settings by the names of their fields, for languages that cannot see the structs.
#pragma once

#include "../optim/setting_json.hpp"

namespace kmuon::detail {

/// Calls visit(name, field) on each field that has a name there, however deep it lies. Of two with
/// one name, such as SOAP's `eps` and that of its Newton–Schulz, only the first has it.
template <class T, class Visit>
void each_setting(T& settings, const Visit& visit, std::vector<std::string_view>& taken) {
  T::fields(settings, [&]<class Type>(const char* name, Type& field) {
    if constexpr (HasFields<Type>) {
      each_setting(field, visit, taken);
    } else if constexpr (!std::is_same_v<Type, std::optional<Variant>>) {
      if (std::ranges::count(taken, name) > 0) return;
      taken.emplace_back(name);
      visit(name, field);
    }
  });
}

template <class T>
std::vector<std::string_view> setting_names() {
  T settings;
  std::vector<std::string_view> names;
  each_setting(settings, [](const char*, auto&) {}, names);
  return names;
}

/// Calls action(field) on the one field of that name.
template <class T, class Action>
void with_setting(T& settings, std::string_view name, const Action& action) {
  std::vector<std::string_view> names;
  const auto act = [&](const char* own, auto& field) {
    if (own == name) action(field);
  };
  each_setting(settings, act, names);
  if (std::ranges::count(names, name) == 0)
    throw InvalidArgument(
        concat("unknown setting ", Quoted{name}, "; expected one of ", joined(names)));
}

/// As in a manifest. Besides, a schedule may be a name, and a switch may be 0 or 1.
template <class T>
void set_by_name(T& settings, const std::string& name, const json& value) {
  with_setting(settings, name, [&]<class Type>(Type& field) {
    field = {};
    if constexpr (std::is_same_v<Type, Schedule>) {
      if (value.is_string()) return void(field = Schedule::named(value.get<std::string>()));
    } else if constexpr (std::is_same_v<Type, bool>) {
      if (value == 0 || value == 1) return void(field = value == 1);
    }
    read_setting(Field{&value, name}, field);
  });
}

inline json parse_setting(std::string_view text) {
  const json value = json::parse(text, nullptr, false);
  require(!value.is_discarded(), Quoted{text}, " is not JSON, or has a number that is not finite");
  return value;
}

/// The defaults, with the members of a JSON object in their place.
template <class T>
T settings_from(std::string_view text) {
  const json object = parse_setting(text);
  T settings;
  for (const auto& [name, member] : Field{&object, ""}.members())
    set_by_name(settings, name, *member.value);
  return settings;
}

inline json json_of(const Choice& choice) {
  json object{{"engine", name_of(choice.engine)},       {"details", choice.details},
              {"precision", name_of(choice.precision)}, {"steps", choice.steps},
              {"algorithm", name_of(choice.algorithm)}, {"runs", choice.runs},
              {"may_deflate", choice.may_deflate}};
  if (!choice.ranks.empty()) object["ranks"] = choice.ranks;
  return object;
}

}  // namespace kmuon::detail
