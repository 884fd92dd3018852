// An iteration of one's own, as the options hold it. Its constructors are in variant_code.hpp.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include <kmuon/core/names.hpp>
#include <kmuon/core/scalar.hpp>

namespace kmuon {

class Variant;

namespace detail {

struct VariantCode;

/// What a Variant is made of. Without code, it is a name out of a checkpoint.
struct VariantParts {
  std::string name;
  std::shared_ptr<const VariantCode> code{};
  std::string settings{};        // a function's fields, spelled
  std::vector<int> products{};   // by step; a function has no steps
  bool reads_values = false;     // in its steps
  bool takes_tolerance = false;  // of a function

  [[nodiscard]] bool is_function() const { return code != nullptr && products.empty(); }
  [[nodiscard]] int capped(int step) const { return lesser<int>(step, std::ssize(products) - 1); }

  bool operator==(const VariantParts&) const = default;
};

const VariantParts& parts_of(const Variant& variant);

}  // namespace detail

/// An iteration of your own. Threads call its code at once. Checkpoints know it by its name.
class Variant {
 public:
  /// Of one polynomial step, form_h(const auto& engine, const auto& step), which must not throw.
  /// Past `steps`, the last step repeats. The constructor rehearses each step, with 1 for every
  /// value, and refuses one that reads an unset matrix or leaves `h` unset.
  template <class FormH>
  Variant(std::string name, int steps, const FormH& form_h);
  /// Of a struct with a `name`, `fields`, `work` and `function`, as a rule has them. It takes no
  /// steps, runs or scaling from the options, and a tolerance only with a `static constexpr bool
  /// takes_tolerance`.
  template <detail::HasFields Function>
  explicit Variant(const Function& function);

  [[nodiscard]] const std::string& name() const { return parts_.name; }
  [[nodiscard]] int default_steps() const { return static_cast<int>(parts_.products.size()); }
  /// How many products a step takes to form H.
  [[nodiscard]] int products(int step) const { return parts_.products.at(parts_.capped(step)); }

  // The rest is for kmuon itself.

  explicit Variant(detail::VariantParts parts) : parts_(std::move(parts)) {}
  bool operator==(const Variant&) const = default;

 private:
  friend const detail::VariantParts& detail::parts_of(const Variant&);

  detail::VariantParts parts_;
};

}  // namespace kmuon
