// Typed flags over CLI11, whose errors name the flag.
#pragma once

#include <CLI/CLI.hpp>
#include <charconv>

#include <kmuon/core/names.hpp>

namespace kmuon::cli {

using detail::concat;
using detail::Quoted;
using detail::require;

// CLI11's own conversion reads "" as 0 and "010" as 8.
template <class Number>
Number number(const std::string& spaced) {
  const std::string text = CLI::detail::trim_copy(spaced);
  const char* const last = text.data() + text.size();
  Number value{};
  const auto [end, error] = std::from_chars(
      text.data() + (text.starts_with('+') && !text.starts_with("+-") ? 1 : 0), last, value);
  require(error != std::errc::result_out_of_range, Quoted{text}, " is out of range");
  require(error == std::errc{} && end == last, Quoted{text}, " is not a ",
          std::is_integral_v<Number> ? "whole number" : "number");
  return value;
}

template <class Number>
std::vector<Number> numbers(const std::string& text) {
  std::vector<Number> values;
  for (const std::string& part : CLI::detail::split(text + ",", ','))
    values.push_back(number<Number>(part));
  return values;
}

struct Flags {
  CLI::App* command;

  /// In the help, for the flags that follow.
  void heading(const std::string& title) const { command->option_defaults()->group(title); }

  /// A flag with one value each time it is given. Errors name the flag.
  template <class Take>
  CLI::Option* each(const std::string& name, const std::string& value, const std::string& help,
                    const Take& take) const {
    const auto take_all = [name, take](const CLI::results_t& texts) {
      for (const std::string& text : texts) detail::concerning([&] { take(text); }, name);
      return true;
    };
    return command->add_option(name, take_all, help)->type_name(value);
  }

  template <class Number>
  void scalar(const std::string& name, Number& target, const std::string& help) const {
    each(name, "X", concat(help, " [", target, "]"),
         [&target](const std::string& text) { target = number<Number>(text); });
  }

  void optional(const std::string& name, std::optional<double>& target,
                const std::string& help) const {
    each(name, "X", help + " [none]", [&target](const std::string& text) {
      target = text == "none" ? std::nullopt : std::optional(number<double>(text));
    });
  }

  template <class Enum>
  void choice(const std::string& name, Enum& target, const std::string& help) const {
    each(name, "NAME",
         concat(help, ": ", detail::joined(spellings(target).names), " [", name_of(target), "]"),
         [&target](const std::string& text) { target = parse<Enum>(text); });
  }

  void globs(const std::string& name, std::vector<std::string>& target,
             const std::string& help) const {
    each(name, "GLOB", help + "; may be repeated", [&target](const std::string& text) {
      target.push_back(text);
    })->take_all();
  }
};

}  // namespace kmuon::cli
