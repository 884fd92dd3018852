// Spellings of the option enums. Each enum declares `spellings(Enum)` beside itself.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>

#include <kmuon/core/error.hpp>

namespace kmuon {
namespace detail {

template <std::size_t N>
struct Spellings {
  std::string_view subject;
  std::array<std::string_view, N> names;  // in the order of the enumerators
};

template <class Enum>
concept Spelled = requires(Enum value) { spellings(value).names; };

// Not a lambda, for which nvcc takes the concept for false.
struct IgnoreField {
  void operator()(const char*, auto&) const {}
};

/// A struct of settings has `fields(self, visit)`, which visits each of them by name. That is how
/// ranks compare them, and how checkpoints hold them.
template <class T>
concept HasFields = requires(T settings) { T::fields(settings, IgnoreField{}); };

template <class Range>
std::string joined(const Range& items, std::string_view separator = ", ") {
  std::string text;
  std::string_view before;
  for (const auto& item : items) {
    text += concat(before, item);
    before = separator;
  }
  return text;
}

}  // namespace detail

/// Spells an option's enumerator as the program does.
template <detail::Spelled Enum>
constexpr std::string_view name_of(Enum value) {
  return spellings(value).names.at(static_cast<std::size_t>(value));
}

/// The inverse. It refuses an unknown name, and lists the known ones.
template <detail::Spelled Enum>
Enum parse(std::string_view name) {
  const auto known = spellings(Enum{});
  for (std::size_t i = 0; i < known.names.size(); ++i) {
    if (known.names[i] == name) return static_cast<Enum>(i);
  }
  throw InvalidArgument(detail::concat("unknown ", known.subject, " ", detail::Quoted{name},
                                       "; expected one of ", detail::joined(known.names)));
}

}  // namespace kmuon
