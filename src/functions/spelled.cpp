#include <kmuon/functions/spelled.hpp>

#include <array>
#include <charconv>

namespace kmuon::detail {

std::string spelled(double value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

std::string spelled(const Schedule& schedule) {
  if (schedule.is_open()) return "the default";
  std::string text;
  for (const auto& [a, b, c] : schedule.entries())
    text += '(' + spelled(a) + ", " + spelled(b) + ", " + spelled(c) + ')';
  return text + " for " + spelled(schedule.default_steps()) + " steps";
}

std::string spelled(const Variant& variant) {
  return concat(Quoted{variant.name()}, parts_of(variant).settings);
}

}  // namespace kmuon::detail
