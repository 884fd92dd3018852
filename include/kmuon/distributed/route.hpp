// One rank's share of a plan: what it copies, sends, receives and works on in each round.
//
// Elements go from a rank's tensor over the wire to a stage, where the rank that works on them
// puts its parts together, and come back the same way. A part that a rank alone holds needs
// neither.
#pragma once

#include <kmuon/batch/local_plan.hpp>
#include <kmuon/comm/channel.hpp>
#include <kmuon/distributed/plan.hpp>

namespace kmuon::detail {

enum class End : std::uint8_t { tensor, wire, stage, nowhere };

struct Move {
  End from;
  End to;
  int slot;
  Index matrix;
  Patch patch;
  BufferRows wire{};        // holds the patch alone
  BufferRows stage{};       // is indexed like the whole matrix
  bool of_weights = false;  // which a function reads; they take no prologue
};

/// Offsets of messages count bytes of the wire.
struct Transfer {
  std::vector<Move> before;
  std::vector<Message> sends;
  std::vector<Message> receives;
  std::vector<Move> after;
  Index wire_bytes = 0;
};

struct Route {
  Transfer there;
  std::vector<Entry> entries;  // what the rank works on
  std::vector<Transfer> back;  // one for each exchange
  Index stage_bytes = 0;
};

Route make_route(std::span<const ShardedProblem> problems, const Round& round,
                 const PlanSettings& settings, int rank);

/// For a rank's `entries` of a round.
LocalPlan make_local_plan(std::span<const ShardedProblem> problems, const Round& round,
                          std::span<const Entry> entries, const PlanSettings& settings, int rank);

}  // namespace kmuon::detail
