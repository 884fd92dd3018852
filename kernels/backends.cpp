#include <kmuon/kernels/backends.hpp>

#include <algorithm>

namespace kmuon::detail {
namespace {

struct BackendRow {
  EngineKind kind;
  BackendTraits traits;

  [[nodiscard]] bool has(Precision precision) const {
    return std::ranges::count(traits.precisions, precision) > 0;
  }
  [[nodiscard]] bool serves(Precision precision) const {
    return traits.obstacle.empty() && has(precision);
  }
};

template <class... Rows>
std::vector<BackendRow> rows_on(Processor processor, std::tuple<Rows...>) {
  return {{Rows::kind, Rows::traits(processor)}...};
}

const std::vector<BackendRow>& table_for(Processor processor) {
  static const std::array tables{rows_on(Processor::cpu, Backends{}),
                                 rows_on(Processor::gpu, Backends{})};
  return tables.at(static_cast<int>(processor));
}

const BackendRow& row_of(EngineKind engine, Processor processor) {
  const auto row = std::ranges::find(table_for(processor), engine, &BackendRow::kind);
  require(row != table_for(processor).end(), "there is no engine numbered ",
          static_cast<int>(engine));
  return *row;
}

EngineKind quickest_engine(Precision precision, Processor processor, bool tiny) {
  if (processor == Processor::gpu && tiny && precision != Precision::int16)
    return EngineKind::portable;
  for (const BackendRow& row : table_for(processor)) {
    if (row.serves(precision) && row.traits.is_tuned) return row.kind;
  }
  return table_for(processor).front().kind;  // whose obstacle the caller names
}

}  // namespace

const BackendTraits& traits_of(EngineKind engine, Processor processor) {
  return row_of(engine, processor).traits;
}

std::string obstacle(EngineKind engine, Precision precision, Processor processor) {
  const BackendRow& row = row_of(engine, processor);
  if (!row.traits.obstacle.empty()) return row.traits.obstacle;
  if (row.has(precision)) return row.traits.ask_system == nullptr ? "" : row.traits.ask_system();
  std::vector<std::string_view> names(row.traits.precisions.size());
  std::ranges::transform(row.traits.precisions, names.begin(), name_of<Precision>);
  return concat("it has ", joined(std::span(names).first(names.size() - 1)), " and ", names.back(),
                " only");
}

EngineKind choose_engine(EngineKind requested, Precision precision, Processor processor,
                         bool tiny) {
  const EngineKind engine =
      requested == EngineKind::automatic ? quickest_engine(precision, processor, tiny) : requested;
  const std::string why_not = obstacle(engine, precision, processor);
  require(why_not.empty(), "the ", name_of(engine), " engine cannot multiply in ",
          name_of(precision), ": ", why_not);
  return engine;
}

Precision fast_precision(EngineKind requested, Index short_side, Index long_side,
                         Processor processor) {
  for (const auto& [kind, traits] : table_for(processor)) {
    if (!traits.obstacle.empty() || (requested != EngineKind::automatic && requested != kind))
      continue;
    const bool in_lanes = traits.vector_bytes > 0 && suits_lanes(short_side, long_side);
    return short_side >= traits.least_side_for_fast && !in_lanes ? traits.fast : Precision::fp32;
  }
  return Precision::fp32;
}

KMUON_FOR_DEFAULT_SPACES(KMUON_GEMMS, )

}  // namespace kmuon::detail
