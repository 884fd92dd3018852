#include <kmuon/optim/preflight.hpp>

#include <algorithm>
#include <bit>
#include <cmath>

#include <kmuon/optim/zero_weights.hpp>

namespace kmuon::detail {
namespace {

// Two layouts sum the same gradient in two orders.
constexpr double replica_tolerance = 1e-9;

std::string parameter_named(const ParameterInfo& param) {
  return concat("parameter ", Quoted{param.name});
}

void add_settings(Fingerprint& fingerprint, const Registry& registry, const Controls& controls) {
  const FingerprintOf optimizer{fingerprint, "the optimizer"};
  optimizer.add("step count", controls.steps);
  optimizer.add("clip", controls.max_gradient_norm);
  optimizer.add("report of parameters", controls.report_parameters);
  optimizer.add("loss scale", controls.scaler.scale);
  optimizer.add("loss scaling", controls.scaler.settings.has_value());
  if (const auto& scaling = controls.scaler.settings) {
    FingerprintOf{fingerprint, "the loss scaling"}.add("settings", *scaling);
    optimizer.add("good steps in a row", controls.scaler.good_steps);
  }
  optimizer.add(controls.distribution, registry.processor());
  optimizer.add("number of groups", registry.groups.size());
  for (int i = 0; i < std::ssize(registry.groups); ++i) {
    const FingerprintOf group{fingerprint, "group " + std::to_string(i)};
    group.add("role", registry.groups[i]->name);
    registry.groups[i]->each_field(
        [&](const char* name, const auto& value) { group.add(name, value); });
  }
}

void add_parameter(Fingerprint& fingerprint, const ParameterInfo& param, std::size_t number) {
  FingerprintOf{fingerprint, concat("parameter ", number)}.add("name", Quoted{param.name});
  const FingerprintOf parameter{fingerprint, parameter_named(param)};
  parameter.add("group", param.group);
  parameter.add(param.window.partition, param.weight.tensor.type, param.form);
}

std::string_view gradient_type(const ParameterInfo& param) {
  return param.gradient ? name_of(param.gradient->tensor.type) : "absent";
}

void add_replica_check(RankSummary& summary, const Registry& registry,
                       std::span<const SumOfSquares> squares, int rank) {
  for (Index i = 0; i < std::ssize(squares); ++i) {
    const ShardPlacement& sharding = registry.params[i].sharding;
    if (sharding.replicas() == 1) continue;
    const std::array mark{i, Index{sharding.shard_of(rank)}, std::bit_cast<Index>(squares[i].sum)};
    const std::uint64_t hash = digest({reinterpret_cast<const char*>(mark.data()), sizeof mark});
    summary.replica_check +=
        sharding.replica_of(rank) == 0 ? hash * (1 - sharding.replicas()) : hash;
  }
}

void compare_replicas(const Communicator& comm, const Registry& registry,
                      std::span<const SumOfSquares> squares) {
  const Index count = std::ssize(squares);
  std::vector<double> norms(count * comm.size());
  std::ranges::transform(squares, norms.begin() + comm.rank() * count, &SumOfSquares::norm);
  norms = communicated(std::move(norms), [&](const Region& all) {
    channel_of(comm).all_gather(all, count * Index{sizeof(double)});
  });
  for (Index i = 0; i < count; ++i) {
    const ShardPlacement& sharding = registry.params[i].sharding;
    for (int rank = 0; rank < comm.size(); ++rank) {
      const int first = sharding.rank_with(sharding.shard_of(rank), 0);
      const double expected = norms[first * count + i];
      const double found = norms[rank * count + i];
      if (found == expected || std::abs(found - expected) <= replica_tolerance * expected) continue;
      throw Shared<InvalidArgument>(
          concat("ranks hold replicas of ", parameter_named(registry.params[i]),
                 ", but its gradient has norm ", expected, " on rank ", first, " and ", found,
                 " on rank ", rank,
                 "; average the gradients before the step. In C++, call "
                 "DataParallel::average_gradients, or give the step LocalGradients"));
    }
  }
}

// It communicates only while a parameter whose rule waits for a gradient has taken no step.
std::vector<Index> still_waiting(const Communicator& comm, const Registry& registry,
                                 std::span<const SumOfSquares> squares) {
  std::vector<Index> waiting;
  for (Index i = 0; i < std::ssize(squares); ++i) {
    const ParameterInfo& param = registry.params[i];
    if (param.clock == 0 && param.gradient && registry.groups[param.group]->waits_for_gradient)
      waiting.push_back(i);
  }
  if (waiting.empty()) return waiting;
  const std::vector<double> norms = global_norms(comm, registry, squares);
  std::erase_if(waiting, [&](Index i) { return norms[i] > 0; });
  return waiting;
}

}  // namespace

Fingerprint fingerprint_of(const Registry& registry, const Controls& controls) {
  Fingerprint fingerprint;
  add_settings(fingerprint, registry, controls);
  const std::size_t count = registry.params.size();
  for (std::size_t i = 0; i < count; ++i) add_parameter(fingerprint, registry.params[i], i);
  FingerprintOf{fingerprint, concat("parameter ", count)}.add("name", "none");
  for (const ParameterInfo& param : registry.params)
    FingerprintOf{fingerprint, parameter_named(param)}.add("clock", param.clock);
  return fingerprint;
}

std::uint64_t Preflight::fingerprint(const Registry& registry, const Controls& controls) {
  for (; digested_ < registry.params.size(); ++digested_) {
    Fingerprint fingerprint{{"those before", std::to_string(parameters_)}};
    add_parameter(fingerprint, registry.params[digested_], digested_);
    parameters_ = digest(fingerprint);
  }
  Fingerprint fingerprint{{"gradients and clocks", ""}};
  for (const ParameterInfo& param : registry.params)
    fingerprint[0].value.append(gradient_type(param)).append(',' + std::to_string(param.clock));
  add_settings(fingerprint, registry, controls);
  return digest(fingerprint) ^ parameters_;
}

std::vector<RankSummary> Preflight::meet(const Communicator& comm, const Registry& registry,
                                         const Controls& controls, const Attempt& preparation,
                                         const char* gradients, const RankSummary& own) {
  // One rank has nobody to differ from, and a tiny step would feel the hashing.
  const bool compares = preparation.outcome() == 0 && comm.size() > 1;
  const auto in_words = [&] {
    Fingerprint fingerprint{{"the kind of gradients that the step takes", gradients}};
    std::ranges::copy(fingerprint_of(registry, controls), std::back_inserter(fingerprint));
    for (const ParameterInfo& param : registry.params)
      FingerprintOf{fingerprint, parameter_named(param)}.add("gradient", gradient_type(param));
    return fingerprint;
  };
  return agree_and_tell(comm, preparation,
                        compares ? digest(gradients, fingerprint(registry, controls)) : 0, in_words,
                        own);
}

double Preflight::agree_on_share(const Communicator& comm, const Registry& registry,
                                 const Controls& controls, const Attempt& preparation,
                                 double weight) {
  std::vector<double> weights;
  for (const RankSummary& told :
       meet(comm, registry, controls, preparation, "local", {.weight = weight}))
    weights.push_back(told.weight);
  return share_of(weight, weights);
}

Decision Preflight::decide(const Communicator& comm, Registry& registry, const Controls& controls,
                           const Attempt& preparation, std::span<const SumOfSquares> squares,
                           const Findings& own) {
  RankSummary summary{.findings = own};
  if (preparation.outcome() == 0 && comm.size() > 1)
    add_replica_check(summary, registry, squares, comm.rank());
  const std::vector<RankSummary> all =
      meet(comm, registry, controls, preparation, "averaged", summary);

  Decision decision{};
  std::uint64_t replica_check = 0;
  for (int rank = 0; rank < comm.size(); ++rank) {
    decision.findings.squares += all[rank].findings.squares;
    replica_check += all[rank].replica_check;
    if (all[rank].findings.first_bad >= decision.findings.first_bad) continue;
    decision.findings.first_bad = all[rank].findings.first_bad;
    decision.bad_rank = rank;
  }
  if (decision.findings.first_bad != nobody) return decision;
  if (replica_check != 0) compare_replicas(comm, registry, squares);
  refuse_zero_weights(comm, registry);
  decision.waiting = still_waiting(comm, registry, squares);
  return decision;
}

void require_capturable(const Registry& registry, const Controls& controls, int ranks) {
  const auto refuse = [](bool is_set, const auto&... what) {
    require(!is_set, "a capturable step cannot have ", what..., ", for which the host must wait");
  };
  refuse(ranks > 1, "several ranks");
  refuse(controls.report_parameters, "report_parameters");
  for (const auto& rule : registry.groups) {
    refuse(!rule->has_numbers, "the rule ", Quoted{rule->name});
    const auto* const muon = static_cast<const Muon*>(rule->settings(typeid(Muon)));
    if (muon == nullptr) continue;
    refuse(muon->hyperball, "hyperball");
    refuse(muon->ns.rcond.has_value(), "rcond");
    refuse(muon->ns.tolerance.has_value(), "a tolerance");
    refuse(muon->ns.deflation == Deflation::on, "deflation set to on");
    if (is_function(muon->ns) || reads_values(muon->ns))
      refuse(true, "the variant ", Quoted{muon->ns.variant->name()});
  }
}

std::string reason_to_skip(const Registry& registry, const Verdict& verdict, int rank, int world) {
  if (verdict.culprit < 0)
    return concat("the rate of group ", -1 - verdict.culprit, " is negative, or not finite");
  const ParameterInfo& param = registry.params[verdict.culprit];
  const auto& gradient = param.callers_gradient();
  const bool narrowed =
      gradient && is_wide(gradient->tensor.type) && !is_wide(param.weight.tensor.type);
  return concat("the gradient of ", Quoted{param.name}, " has a NaN or an infinity",
                narrowed || verdict.loss_scale < 1 ? ", or a value too large for fp32" : "",
                world > 1 && !param.replica ? concat(", on rank ", rank) : "");
}

std::vector<double> global_norms(const Communicator& comm, const Registry& registry,
                                 std::span<const SumOfSquares> squares) {
  std::vector<SquaresByUnit> sums(squares.size());
  for (std::size_t i = 0; i < squares.size(); ++i) {
    const ShardPlacement& sharding = registry.params[i % registry.params.size()].sharding;
    if (sharding.replica_of(comm.rank()) == 0) sums[i] = SquaresByUnit::of(squares[i]);
  }
  sums = communicated(std::move(sums), [&](const Region& all) {
    channel_of(comm).all_reduce(all, NumberType::fp64, Combine::sum);
  });
  std::vector<double> norms(sums.size());
  std::ranges::transform(sums, norms.begin(), [](const auto& sum) { return sum.total().norm(); });
  return norms;
}

}  // namespace kmuon::detail
