// Between an optimizer's registry and a manifest. It touches no tensor.
#pragma once

#include <kmuon/io/checkpoint.hpp>
#include <kmuon/optim/optimizer_state.hpp>

namespace kmuon::detail {

/// What of the controls bears on the results.
struct SavedControls {
  std::optional<double> max_gradient_norm;
  LossScaler scaler;
  Strategy strategy = Strategy::automatic;
  bool bf16_wire = false;
};

struct SavedGroup {
  std::string role;
  std::string settings;  // a JSON object

  static SavedGroup of(AnyRule& rule);
  /// Throws InvalidArgument. A setting that it lacks takes its default. A variant of the saved name
  /// stays in the rule.
  void read_into(AnyRule& rule, std::size_t number) const;
};

struct SavedSettings {
  std::vector<SavedGroup> groups;
  SavedControls controls;
};

std::string settings_text(const Registry& registry, const Controls& controls);
/// Throws InvalidArgument. It also checks each parameter against its group, as far as it knows the
/// group's rule.
SavedSettings parse_settings(const Manifest& manifest);

/// `layouts` has each parameter's state.
Manifest manifest_of(const Registry& registry, const Controls& controls,
                     std::span<const StateLayout> layouts, int world, const SaveOptions& options);

/// What a load would make of an optimizer.
struct Restoration {
  std::vector<const SavedParameter*> saved;  // by parameter; null for one that is passed over
  std::vector<int> params;                   // by saved parameter; -1 likewise
  std::vector<std::unique_ptr<AnyRule>> groups;
  Controls controls;
  Loaded result{};
};

/// Throws InvalidArgument where the checkpoint does not fit.
Restoration match(const Manifest& manifest, const Registry& registry, const Controls& controls,
                  const LoadOptions& options);

/// The names that only one side has, for a message; empty if there are none.
std::string passed_over(const Loaded& loaded);

}  // namespace kmuon::detail
