#include <kmuon/io/manifest.hpp>

#include <algorithm>
#include <bit>
#include <unordered_set>

#include <kmuon/comm/agreement.hpp>

#include "field.hpp"
#include "strict_json.hpp"

namespace kmuon::detail {
namespace {

using nlohmann::json;

json partition_json(const Partition& partition) {
  json fields{{"kind", name_of(partition.kind())}};
  if (partition.kind() == PartitionKind::units)
    fields.update({{"count", partition.unit_count()}, {"axis", partition.axis()}});
  if (partition.kind() == PartitionKind::flat_buffer)
    fields.update({{"offset", partition.offset()}, {"buffer_size", partition.buffer_size()}});
  return fields;
}

Partition parse_partition(const Field& field, const Shape& shape) {
  const auto kind = field["kind"].as<PartitionKind>();
  if (kind == PartitionKind::rows) return Partition::rows(shape);
  if (kind == PartitionKind::cols) return Partition::cols(shape);
  if (kind == PartitionKind::flat) return Partition::flat(shape);
  if (kind == PartitionKind::replicated) return Partition::replicated(shape);
  if (kind == PartitionKind::flat_buffer)
    return Partition::flat_buffer(shape, field["offset"].as<Index>(),
                                  field["buffer_size"].as<Index>());
  const int axis = field["axis"].as<int>();
  field["axis"].expect(axis == 0 || axis == shape.rank() - 1, "the first axis or the last");
  return Partition::units(shape, field["count"].as<Index>(),
                          axis == 0 ? Along::first_axis : Along::last_axis);
}

json parameter_json(const SavedParameter& saved) {
  const Shape& shape = saved.partition.shape();
  json fields{{"name", saved.name},
              {"role", saved.role},
              {"dtype", saved.dtype->name},
              {"shape", std::vector(shape.begin(), shape.end())}};
  if (saved.is_constant()) return fields;
  json buffers = json::object(), shapes = json::object(), owners = json::object();
  if (saved.has_weight) buffers["weight"] = saved.dtype->name;
  for (const auto& [name, buffer] : saved.state.buffers) {
    buffers[name] = dtype_of(part_type(saved.state.type)).name;
    if (buffer.shape) shapes[name] = std::vector(buffer.shape->begin(), buffer.shape->end());
    if (buffer.owner) owners[name] = *buffer.owner;
  }
  fields.update({{"group", saved.group},
                 {"complex", saved.complex},
                 {"fold", name_of(saved.form.fold)},
                 {"transposed", saved.form.transposed},
                 {"output_axes", saved.form.output_axes},
                 {"input_axes", saved.form.input_axes},
                 {"split", saved.form.split},
                 {"split_sizes", saved.form.split_sizes},
                 {"split_repeats", saved.form.split_repeats},
                 {"partition", partition_json(saved.partition)},
                 {"ranks", saved.ranks.empty() ? json() : json(saved.ranks)},
                 {"clock", saved.clock},
                 {"buffers", buffers},
                 {"shapes", shapes},
                 {"holders", owners}});
  return fields;
}

void parse_buffers(const Field& field, SavedParameter& saved) {
  StateLayout& state = saved.state;
  const auto buffers = field.members();
  const bool master = field.value->contains("master");
  require(!master || saved.dtype->bits == 16, "it has a master, but its weights are ",
          saved.dtype->name);
  const Dtype& expected = master ? dtype_of(ScalarType::fp32) : *saved.dtype;
  saved.has_weight = field.value->contains("weight");
  for (const auto& [name, type] : buffers) {
    require(!name.empty() && name.find('/') == std::string::npos, "a buffer is named ",
            Quoted{name});
    const Dtype& own = name == "weight" ? *saved.dtype : expected;
    type.expect(&dtype_named(type.as<std::string>()) == &own, own.name,
                name == "weight" ? ", its dtype" : " for all of the state");
    if (name == "weight") continue;
    state.type = own.scalar;
    state.buffers.try_emplace(name);
  }
  require(saved.clock > 0 || state.buffers.empty(), "it has ", state, ", but a clock of 0");
}

// The keys that version 2 has added.
void parse_additions(const Field& field, SavedParameter& saved, int world) {
  const int rank = saved.partition.shape().rank();
  saved.complex = field["complex"].as<bool>();
  field["complex"].expect(!saved.complex || rank < max_rank,
                          "false, as the shape has no room for one more axis");
  field["complex"].expect(!saved.complex || saved.dtype->bits > 16,
                          "false, as its dtype has 16 bits");
  if (saved.complex) std::ignore = with_complex_axis(saved.partition.shape());
  if (saved.complex && !saved.state.buffers.empty()) saved.state.type = saved.type();
  std::unordered_set<int> used;
  for (const auto& [key, axes] : {std::pair("output_axes", &saved.form.output_axes),
                                  {"input_axes", &saved.form.input_axes}}) {
    *axes = field[key].as<std::vector<int>>();
    for (const int axis : *axes)
      field[key].expect(axis < rank && used.insert(axis).second, "distinct axes of its shape");
  }
  saved.form.split_repeats = field["split_repeats"].as<Index>();
  field["split_repeats"].expect(saved.form.split_repeats >= 1, "at least 1");

  auto& buffers = saved.state.buffers;
  for (const auto& [name, shape] : field["shapes"].members()) {
    require(buffers.contains(name) && name != "master", Quoted{shape.path},
            " is of no state that it has");
    buffers[name].shape = Shape(shape.as<std::vector<Index>>());
  }
  for (const auto& [name, owner] : field["holders"].members()) {
    require(buffers.contains(name) && buffers[name].shape, Quoted{owner.path},
            " is of no state with a shape of its own");
    owner.expect(owner.as<int>() < world, "a rank below ", world);
    buffers[name].owner = owner.as<int>();
  }
}

std::vector<int> parse_ranks(const Field& field, int world) {
  if (field.is_null()) return {};
  const auto ranks = field.as<std::vector<int>>();
  const bool distinct = std::unordered_set(ranks.begin(), ranks.end()).size() == ranks.size();
  field.expect(!ranks.empty() && distinct && std::ranges::max(ranks) < world,
               "null, or distinct ranks below ", world);
  return ranks;
}

SavedParameter parse_parameter(const Field& field, const std::string& name, int world,
                               Index version) {
  const Shape shape(field["shape"].as<std::vector<Index>>());
  SavedParameter saved{name, field["role"].as<std::string>(),
                       &dtype_named(field["dtype"].as<std::string>()),
                       Partition::replicated(shape)};
  const bool constant = saved.is_constant();
  field["dtype"].expect(constant != (saved.dtype->kind == Dtype::floating),
                        constant ? "none" : "one", " of BF16, F16, F32 and F64, as its role is ",
                        Quoted{saved.role});
  if (constant) return saved;
  saved.group = field["group"].as<int>();
  saved.form = {field["fold"].as<Fold>(), field["transposed"].as<bool>(),
                field["split"].as<Index>(), field["split_sizes"].as<std::vector<Index>>()};
  saved.partition = parse_partition(field["partition"], shape);
  saved.ranks = parse_ranks(field["ranks"], world);
  std::ignore = spread_of(saved.partition, saved.ranks.empty() ? world : std::ssize(saved.ranks));
  saved.clock = field["clock"].as<Index>();
  parse_buffers(field["buffers"], saved);
  if (version >= 2) {
    parse_additions(field, saved, world);
  } else if (saved.state.buffers.contains("row_moment")) {  // version 1 implies its shape
    saved.state.buffers["row_moment"].shape = Shape{count_outputs(shape, saved.form)};
  }
  return saved;
}

// A form that does not depend on white space, the order of keys, or how a number is spelled.
void append_canonical(const json& value, std::string& text) {
  const auto append_string = [&text](const std::string& string) {
    text.append(std::to_string(string.size())).append(1, '"').append(string);
  };
  if (value.is_structured()) {
    text += value.is_object() ? '{' : '[';
    for (const auto& member : value.items()) {
      if (value.is_object()) append_string(member.key());
      append_canonical(member.value(), text);
    }
    text += ']';
  } else if (value.is_string()) {
    append_string(value.get_ref<const std::string&>());
  } else if (value.is_number()) {
    text += '#' + hexadecimal(std::bit_cast<std::uint64_t>(value.get<double>() + 0.0));
  } else {
    text += value.dump();
  }
}

std::string document_checksum(const json& document) {
  std::string text;
  append_canonical(document, text);
  return hexadecimal(digest(text));
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const StateLayout& layout) {
  constexpr std::size_t most_shown = 8;
  std::vector<std::string> names;
  for (const auto& [name, buffer] : layout.buffers) {
    if (names.size() <= most_shown)
      names.push_back(names.size() < most_shown ? escaped(name) : "...");
  }
  return names.empty() ? out << "none" : out << joined(names) << " in " << name_of(layout.type);
}

Manifest parse_manifest(std::string_view text) {
  json document = parse_strictly(text);
  const Field root{&document, ""};
  root["format"].expect(root["format"].as<std::string>() == checkpoint_format,
                        Quoted{checkpoint_format});
  const auto version = root["version"].as<Index>();
  require(version <= checkpoint_version, "its format version is ", version,
          ", which a newer kmuon wrote; this one reads up to version ", checkpoint_version);
  root["version"].expect(version >= 1, "at least 1");

  Manifest manifest;
  manifest.as_read = text;
  // It is part of each file's name, so it must not hold a path.
  manifest.save_id = root["save_id"].as<std::string>();
  root["save_id"].expect(
      manifest.save_id.size() == 16 &&
          manifest.save_id.find_first_not_of("0123456789abcdef") == std::string::npos,
      "16 hexadecimal digits");
  manifest.world = root["world"].as<int>();
  root["world"].expect(manifest.world >= 1 && manifest.world <= largest_saved_world, "1 to ",
                       largest_saved_world);
  manifest.steps = root["steps"].as<Index>();
  manifest.settings = root["settings"].value->dump();
  for (const auto& [key, value] : root["metadata"].members())
    manifest.metadata[key] = value.as<std::string>();

  std::unordered_set<std::string> names;
  for (const Field& entry : root["parameters"].items()) {
    const auto name = entry["name"].as<std::string>();
    require(names.insert(name).second, "it has two parameters named ", Quoted{name});
    manifest.parameters.push_back(concerning(
        [&] { return parse_parameter({entry.value, ""}, name, manifest.world, version); },
        "parameter ", Quoted{name}));
  }

  manifest.has_checksum = document.contains("checksum");
  if (manifest.has_checksum) {
    const auto stored = root["checksum"].as<std::string>();
    document.erase("checksum");
    require(stored == document_checksum(document),
            "it is damaged: its checksum is wrong. After an edit of your own, delete its key "
            "\"checksum\"");
  }
  return manifest;
}

std::string manifest_text(const Manifest& manifest) {
  json parameters = json::array();
  for (const SavedParameter& saved : manifest.parameters) {
    dumped(saved.name, -1, "the name of parameter ", Quoted{saved.name});
    parameters.push_back(parameter_json(saved));
  }
  json document{{"format", checkpoint_format},   {"version", checkpoint_version},
                {"save_id", manifest.save_id},   {"world", manifest.world},
                {"steps", manifest.steps},       {"settings", json::parse(manifest.settings)},
                {"metadata", manifest.metadata}, {"parameters", std::move(parameters)}};
  if (manifest.has_checksum) document["checksum"] = document_checksum(document);
  std::string text = dumped(document, 1, "the metadata") + '\n';
  require(std::ssize(text) <= largest_json, "the manifest would have ", text.size(),
          " bytes; expected at most 100 MB");
  return text;
}

}  // namespace kmuon::detail
