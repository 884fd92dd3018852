// Settings to JSON and back, field by field.
#pragma once

#include <kmuon/optim/settings.hpp>

#include "../io/field.hpp"

namespace kmuon::detail {

using nlohmann::json;

template <class T>
json setting_json(const T& value) {
  if constexpr (Spelled<T>) {
    return name_of(value);
  } else if constexpr (requires { value.has_value(); }) {
    return value ? setting_json(*value) : json();
  } else if constexpr (std::is_same_v<T, Variant>) {
    return value.name();
  } else if constexpr (std::is_same_v<T, Schedule>) {
    if (value.is_open()) return {};
    json steps = json::array();
    for (const auto& [a, b, c] : value.entries()) steps.push_back({a, b, c});
    return steps;
  } else if constexpr (HasFields<T>) {
    json fields = json::object();
    T::fields(value,
              [&](const char* name, const auto& field) { fields[name] = setting_json(field); });
    return fields;
  } else {
    return value;
  }
}

template <class T>
void read_setting(const Field& field, T& value) {
  if constexpr (std::is_same_v<T, std::optional<Variant>>) {
    // A checkpoint has only a variant's name.
    if (field.is_null()) return value.reset();
    const auto name = field.as<std::string>();
    if (!value || value->name() != name) value = Variant(VariantParts{name});
  } else if constexpr (requires { value.has_value(); }) {
    value.reset();
    if (!field.is_null()) read_setting(field, value.emplace());
  } else if constexpr (std::is_same_v<T, Schedule>) {
    if (field.is_null()) return void(value = {});
    std::vector<Coefficients> entries;
    for (const Field& step : field.items()) {
      const auto abc = step.as<std::vector<double>>();
      step.expect(abc.size() == 3, "three coefficients");
      entries.push_back({abc[0], abc[1], abc[2]});
    }
    value = Schedule(entries);
  } else if constexpr (HasFields<T>) {
    T::fields(value, [&](const char* name, auto& member) { read_setting(field[name], member); });
  } else {
    value = field.as<T>();
  }
}

}  // namespace kmuon::detail
