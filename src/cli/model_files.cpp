#include "model_files.hpp"

#include <algorithm>
#include <map>
#include <set>

#include <kmuon/io/checkpoint.hpp>

#include "../io/field.hpp"
#include "../io/strict_json.hpp"

namespace kmuon::cli {
namespace {

namespace fs = std::filesystem;
using detail::concat;
using detail::Quoted;
using detail::require;

/// The tensors that an index takes from each file; without an index, no names and all tensors.
/// Shards are numbered, so their names give their order.
using Shards = std::map<fs::path, std::set<std::string>>;

bool is_folder(const fs::path& path) {
  std::error_code ignored;  // opening it as a file names the cause
  return fs::is_directory(path, ignored);
}

bool is_index(const fs::path& path) { return path.native().ends_with(".index.json"); }

std::vector<fs::path> files_in(const fs::path& folder, std::string_view ending) {
  std::vector<fs::path> found;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (name.ends_with(ending) && !name.starts_with('.')) found.push_back(entry.path());
  }
  require<BadFile>(!error, Quoted{folder.native()}, ": ", error.message());
  std::ranges::sort(found);
  return found;
}

std::string listed(const std::vector<fs::path>& files) {
  constexpr std::size_t most = 8;
  std::vector<std::string> names;
  for (const fs::path& file : std::span(files).first(std::min(most, files.size())))
    names.push_back(concat(Quoted{file.native()}));
  if (files.size() > most) names.push_back(concat("and ", files.size() - most, " more"));
  return detail::joined(names);
}

Shards read_index(const fs::path& path) {
  const detail::InputFile file(path);
  Shards shards;
  try {
    const nlohmann::json index = detail::parse_strictly(file.text());
    for (const auto& [tensor, field] : detail::Field{&index, ""}["weight_map"].members()) {
      const fs::path shard = fs::path(field.as<std::string>()).lexically_normal();
      field.expect(shard.is_relative() && shard.has_filename() && *shard.begin() != "..",
                   "a file in the index's folder");
      shards[path.parent_path() / shard].insert(tensor);
    }
  } catch (const InvalidArgument& error) {
    file.expect(false, error.what());
  }
  file.expect(!shards.empty(), "its \"weight_map\" lists no tensor");
  return shards;
}

// The usual names come first: a folder may hold other variants of the model beside them.
Shards shards_of(const fs::path& path) {
  if (!is_folder(path)) return is_index(path) ? read_index(path) : Shards{{path, {}}};
  const auto indices = files_in(path, ".safetensors.index.json");
  const auto files = files_in(path, ".safetensors");
  for (const char* usual : {"model.safetensors", "model.safetensors.index.json"}) {
    if (std::ranges::count(files, path / usual) + std::ranges::count(indices, path / usual) > 0)
      return shards_of(path / usual);
  }
  const auto& choices = indices.empty() ? files : indices;
  require<BadFile>(!choices.empty(), Quoted{path.native()},
                   " is a directory without safetensors files");
  require<BadFile>(choices.size() == 1, Quoted{path.native()},
                   " is a directory, and nothing says which of its files make the model; name one "
                   "of ",
                   listed(choices));
  require<BadFile>(!is_folder(choices[0]), Quoted{choices[0].native()}, " is a directory");
  return shards_of(choices[0]);
}

std::string files_of_model(const fs::path& path) {
  std::vector<fs::path> files;
  for (const auto& [file, tensors] : shards_of(path)) files.push_back(file);
  return listed(files);
}

void refuse_checkpoint(const fs::path& path) {
  require<BadFile>(!is_checkpoint(path), Quoted{path.native()},
                   " is a checkpoint, which `inspect`, `reshard` and `step --resume` take");
}

}  // namespace

bool is_checkpoint(const fs::path& path) {
  if (!is_folder(path)) return false;
  if (!detail::files_of_saves(path).empty()) return true;
  std::error_code ignored;
  return fs::exists(path / "manifest.json", ignored) &&
         (files_in(path, ".safetensors").empty() || detail::is_manifest(path / "manifest.json"));
}

detail::Header read_headers(const fs::path& path) {
  refuse_checkpoint(path);
  detail::Header whole;
  for (const auto& [file, indexed] : shards_of(path)) {
    const detail::SafetensorsReader reader(file);
    std::set<std::string> lacking = indexed;
    for (const detail::StoredTensor& tensor : reader.header().tensors) {
      if (indexed.empty() || lacking.erase(tensor.name) > 0)
        whole.tensors.push_back({tensor.name, tensor.dtype, tensor.shape});
    }
    if (!lacking.empty())
      reader.file().expect(false, "it lacks tensor ", Quoted{*lacking.begin()},
                           ", which the index puts there");
    if (auto metadata = reader.header().metadata) {
      if (!whole.metadata) whole.metadata.emplace();
      whole.metadata->merge(*metadata);
    }
  }
  return whole;
}

std::string single_file(const std::string& path) {
  if (!is_folder(path) && !is_index(path)) return path;
  refuse_checkpoint(path);
  throw BadFile(
      concat(Quoted{path}, " is ", is_index(path) ? "an index" : "a directory",
             "; this command takes one file of a model at a time: ", files_of_model(path)));
}

std::string checkpoint_folder(const std::string& path) {
  const bool is_model = is_folder(path)
                            ? !is_checkpoint(path) && !files_in(path, ".safetensors").empty()
                            : is_index(path);
  if (!is_model) return path;
  throw BadFile(concat(Quoted{path},
                       " is a model, and not a checkpoint; `step --params` takes its "
                       "files, one at a time: ",
                       files_of_model(path)));
}

}  // namespace kmuon::cli
