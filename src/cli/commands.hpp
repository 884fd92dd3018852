// The commands, and what each is called with. Each returns its result in both of its forms.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include <kmuon/comm/agreement.hpp>
#include <kmuon/distributed/distribution.hpp>
#include <kmuon/optim/loss_scaling.hpp>
#include <kmuon/optim/settings.hpp>

#include "../runtime/by_name.hpp"
#include "roles.hpp"

namespace kmuon::cli {

struct Result {
  nlohmann::json json;
  std::string text;
};

struct OrthogonalizeCall {
  std::string input;
  std::string output;
  std::vector<std::string> only;
  std::optional<ScalarType> out_dtype;
  NewtonSchulz ns;
  FormRules forms;
  Sharding sharding;
  Distribution distribution;
};

/// The settings of each built-in rule.
using RuleSettings = detail::BuiltInRules<std::tuple>;

struct StepCall {
  std::string params;
  std::optional<std::string> resume;
  std::vector<std::string> grads;
  std::string output;
  std::optional<std::string> checkpoint;
  RuleSettings settings;
  std::optional<double> clip;
  std::optional<LossScaling> loss_scaling;
  bool parameter_norms = false;
  RoleRules rules;
  Distribution distribution;
  /// What the same flags make of other defaults.
  std::function<StepCall(const StepCall&)> over;
};

struct ReshardCall {
  std::string input;
  std::string output;
  int world = 1;
  std::optional<Sharding> sharding;
};

struct PlanCall {
  std::string params;
  int world = 1;
  std::optional<int> rank;
  RuleSettings settings;
  RoleRules rules;
  Distribution distribution;
};

struct ScheduleCall {
  std::string name;
  bool generate = false;
  std::optional<int> steps;
  double lower = 1e-3;
  std::optional<double> safety;
};

// Collective. Only rank 0's result is shown.
Result orthogonalize(const OrthogonalizeCall& call, const Communicator& comm);
Result step(const StepCall& call, const Communicator& comm);

Result plan(const PlanCall& call);
Result reshard(const ReshardCall& call);
Result inspect(const std::string& path, bool verify);
Result schedule(const ScheduleCall& call);
Result info();

/// Collective: if `action` fails there, it fails everywhere.
inline void on_first_rank(const Communicator& comm, const std::function<void()>& action) {
  together(comm, [&] {
    if (comm.rank() == 0) action();
  });
}

inline nlohmann::json to_json(const Shape& shape) {
  return std::vector(shape.begin(), shape.end());
}

}  // namespace kmuon::cli
