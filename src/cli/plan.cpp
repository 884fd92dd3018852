#include <chrono>
#include <iomanip>
#include <numeric>

#include <kmuon/distributed/forecast.hpp>
#include <kmuon/optim/any_rule.hpp>

#include "commands.hpp"
#include "model_files.hpp"
#include "tensors.hpp"
#include "terminal.hpp"

namespace kmuon::cli {
namespace {

using detail::concat;
using detail::MatrixPlacement;
using nlohmann::json;

std::string megabytes(Index bytes) {
  return concat(&std::fixed, std::setprecision(1), static_cast<double>(bytes) / 1e6, " MB");
}

detail::Matricized matrices_of(const Role& role) {
  const detail::Tensor model =
      detail::contiguous(nullptr, role.stored->dtype->scalar, role.stored->shape, Order::row_major);
  return role.has_matrices() ? matricize(model, role.form) : detail::Matricized{};
}

// By the number of a role's group.
using Rules = std::vector<std::unique_ptr<detail::AnyRule>>;

Rules rules_of(const PlanCall& call) {
  Rules rules;
  const auto add = [&]<class Settings>(const Settings& settings) {
    rules.push_back(std::make_unique<detail::RuleModel<Settings>>(settings));
    rules.back()->validate(detail::processor_of<Exec>);
  };
  std::apply([&](const auto&... all) { (add(all), ...); }, call.settings);
  return rules;
}

// On the rank that has the most. Rank 0 has the largest shard, except of a flat buffer.
Index largest_state(std::span<const Role> roles, const Rules& rules,
                    const std::vector<json>& owners, int world) {
  std::vector<Index> bytes(world);
  Index everywhere = 0;
  for (const Role& role : roles) {
    const detail::Spread spread = detail::spread_of(role.partition, world);
    if (role.stored->shape.size() == 0) continue;
    const detail::AnyRule& rule = *rules[role.group];
    const detail::Matricized matricized = matrices_of(role);
    const detail::StateLayout state = rule.layout(role.stored->dtype->scalar, matricized);
    const auto count_state = [&](Index block, Index matrix, const MatrixState& own,
                                 const detail::StateAddress&) {
      const json& owner =
          owners[&role - roles.data()][matrix * std::ssize(matricized.blocks) + block];
      (own.replicated ? everywhere : bytes[owner.get<int>()]) +=
          own.extents.rows * own.extents.cols * detail::size_of(detail::part_type(state.type));
    };
    for_each_matrix_state(rule, matricized, count_state);
    Index element = 0;
    for (const auto& [name, buffer] : state.buffers)
      element += buffer.shape ? 0 : detail::size_of(state.type);
    const bool in_buffer = role.partition.kind() == PartitionKind::flat_buffer;
    const int last = in_buffer ? spread.shard_at(spread.line - 1) : 0;
    for (int shard = spread.shard_at(0); shard <= last; ++shard)
      bytes[shard] += spread.lines * spread.length(shard) * element;
  }
  return std::ranges::max(bytes) + everywhere;
}

// An owner's number, the first and the last rank of a subset, or null for all ranks.
json ranks_to_json(detail::Subset ranks, int world) {
  if (ranks.size == 1) return ranks.first;
  return ranks.size == world ? json() : json{ranks.first, ranks.end() - 1};
}

std::string ranks_to_text(const json& ranks) {
  if (ranks.is_array()) return ranks.front().dump() + "-" + ranks.back().dump();
  return ranks.is_null() ? "all" : ranks.dump();
}

// For each tensor, the ranks of each of its matrices.
// `first` has the number of each tensor's first problem, and then that of all problems.
std::vector<json> owners_of(std::span<const Index> first, const detail::DistributedPlan& plan,
                            int world) {
  std::vector owners(first.size() - 1, json::array());
  for (const detail::Round& round : plan.rounds) {
    for (const MatrixPlacement& matrix : round.matrices) {
      const Index tensor = std::ranges::upper_bound(first, matrix.problem) - first.begin() - 1;
      const Index blocks = first[tensor + 1] - first[tensor];
      owners[tensor][matrix.area.corner.matrix * blocks + matrix.problem - first[tensor]] =
          ranks_to_json(matrix.ranks, world);
    }
  }
  return owners;
}

void add_tensors(Result& result, std::span<const Role> roles, const std::vector<json>& owners) {
  constexpr std::size_t most_shown = 12;
  std::vector<std::vector<std::string>> rows{{"tensor", "shape", "strategy", "owners"}};
  result.json["tensors"] = json::object();
  for (std::size_t i = 0; i < roles.size(); ++i) {
    const auto sliced = std::ssize(owners[i]) - std::ranges::count_if(owners[i], &json::is_number);
    std::string strategy = sliced == 0                       ? "owner"
                           : sliced == std::ssize(owners[i]) ? "gram"
                                                             : "both";
    if (!roles[i].has_matrices()) strategy = "adamw";
    std::vector<std::string> shown;
    for (const json& owner : owners[i]) {
      if (shown.size() <= most_shown) shown.push_back(ranks_to_text(owner));
    }
    if (shown.size() > most_shown) shown.back() = "...";
    const detail::StoredTensor& stored = *roles[i].stored;
    result.json["tensors"][stored.name] = {
        {"shape", to_json(stored.shape)}, {"strategy", strategy}, {"owners", owners[i]}};
    rows.push_back(
        {printable(stored.name), concat(stored.shape), strategy, detail::joined(shown, " ")});
  }
  result.text = table(rows) + '\n';
}

}  // namespace

Result plan(const PlanCall& call) {
  const detail::PlanSettings settings{call.world, detail::processor_of<Exec>, call.distribution};
  detail::require(!call.rank || (*call.rank >= 0 && *call.rank < call.world), "--rank is ",
                  call.rank.value_or(0), "; expected 0 to ", call.world - 1);
  const Rules rules = rules_of(call);
  const detail::Header header = read_headers(call.params);
  const std::vector<Role> roles = call.rules.roles(header, call.world);

  const auto start = std::chrono::steady_clock::now();
  const auto mesh = detail::Mesh::of_world(call.world);
  detail::Works works;
  std::vector<detail::ShardedProblem> problems;
  std::vector<Index> first{0};
  for (const Role& role : roles) {
    const auto work_of = [&](const detail::Block& block) {
      return works.of(*rules[role.group], role.group, block);
    };
    add_problems(problems, {role.partition, *mesh}, role.stored->shape, matrices_of(role),
                 role.stored->dtype->scalar, work_of);
    first.push_back(std::ssize(problems));
    if (role.has_matrices()) warn_about_fold(*role.stored, role.form);
  }
  limit_deflation(problems, settings.processor, call.world);
  const detail::DistributedPlan plan = make_distributed_plan(problems, settings);
  const detail::Forecast step = forecast(problems, plan, settings);
  const std::chrono::duration<double> planning = std::chrono::steady_clock::now() - start;

  const std::vector<json> owners = owners_of(first, plan, call.world);
  const Index state = largest_state(roles, rules, owners, call.world);
  const auto [flops, bytes, latency] = settings.costs();
  const double speedup = step.seconds > 0 ? step.one_rank_seconds / step.seconds : 1;
  Result result{
      {{"world", call.world},
       {"rounds", plan.rounds.size()},
       {"collectives", step.collectives},
       {"exchanges", step.exchanges},
       {"shard_bytes", step.shard_bytes},
       {"gram_bytes", step.gram_bytes},
       {"state_bytes", state},
       {"buffer_bytes", step.buffer_bytes},
       {"workspace_bytes", step.workspace_bytes},
       {"balance", step.balance},
       {"predicted_seconds", step.seconds},
       {"predicted_speedup", speedup},
       {"planning_seconds", planning.count()},
       {"cost_model",
        {{"flops_per_second", flops}, {"bytes_per_second", bytes}, {"latency_seconds", latency}}}},
      ""};
  add_tensors(result, roles, owners);
  const auto rounded = std::setprecision(3);
  result.text +=
      table({{"ranks", concat(call.world)},
             {"a step", concat(plan.rounds.size(), " rounds, ", step.collectives, " collectives, ",
                               step.exchanges, " exchanges")},
             {"traffic", concat(megabytes(step.shard_bytes), " of shards from all ranks, and ",
                                megabytes(step.gram_bytes), " of Gram matrices from rank 0")},
             {"a rank's memory",
              concat(megabytes(state), " of state, ", megabytes(step.buffer_bytes), " of buckets, ",
                     megabytes(step.workspace_bytes), " of workspace")},
             {"balance", concat(rounded, 100 * step.balance, "% (mean time over longest)")},
             {"predicted", concat(rounded, step.seconds,
                                  call.rules.soap.empty() ? " s of Muon" : " s of Muon and SOAP",
                                  " a step, ", speedup, " times one rank")},
             {"cost model",
              concat(rounded, flops, " flop/s, ", bytes, " bytes/s, ", latency, " s latency")}});
  if (call.rank) {
    const auto [messages, sent] = sent_by(*call.rank, problems, plan, settings);
    result.json.update({{"rank", *call.rank}, {"sent_messages", messages}, {"sent_bytes", sent}});
    result.text +=
        concat("\nrank ", *call.rank, " sends ", sent, " bytes in ", messages, " messages\n");
  }
  return result;
}

}  // namespace kmuon::cli
