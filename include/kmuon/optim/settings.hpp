// The built-in rules.
#pragma once

#include <kmuon/io/manifest.hpp>
#include <kmuon/optim/rules/adamw.hpp>
#include <kmuon/optim/rules/muon.hpp>
#include <kmuon/optim/rules/soap.hpp>

namespace kmuon::detail {

/// List<Muon, AdamW, Soap>
template <template <class...> class List>
using BuiltInRules = List<Muon, AdamW, Soap>;

/// Calls action(default settings) if there is a built-in rule of that name, and says whether.
template <class Action>
bool with_built_in_rule(std::string_view name, const Action& action) {
  return [&]<class... Rules>(std::tuple<Rules...>*) {
    return ((name == Rules::name && (action(Rules{}), true)) || ...);
  }(static_cast<BuiltInRules<std::tuple>*>(nullptr));
}

}  // namespace kmuon::detail
