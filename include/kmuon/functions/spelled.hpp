// Settings as text, which ranks compare.
#pragma once

#include <string>
#include <vector>

#include <kmuon/functions/polar/options.hpp>

namespace kmuon::detail {

std::string spelled(double value);
std::string spelled(const Schedule& schedule);
std::string spelled(const Variant& variant);
inline std::string spelled(const std::vector<int>& list) { return '[' + joined(list) + ']'; }
inline std::string spelled(bool value) { return value ? "on" : "off"; }

template <class Value>
std::string spelled(const Value& value) {
  if constexpr (HasFields<Value>) {
    std::vector<std::string> all;
    Value::fields(value, [&](const char* name, const auto& member) {
      all.push_back(concat(name, " ", spelled(member)));
    });
    return '{' + joined(all) + '}';
  } else if constexpr (Spelled<Value>) {
    return std::string(name_of(value));
  } else if constexpr (std::is_integral_v<Value>) {
    return std::to_string(value);
  } else if constexpr (std::is_convertible_v<Value, std::string>) {
    return value;
  } else if constexpr (requires { value.has_value(); }) {
    return value ? spelled(*value) : "none";
  } else {
    return concat(value);
  }
}

}  // namespace kmuon::detail
