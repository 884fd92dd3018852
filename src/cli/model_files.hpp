// Models as they are published: one safetensors file, or a folder of shards with an index.
#pragma once

#include <kmuon/io/safetensors.hpp>

namespace kmuon::cli {

/// A folder with the files of a save, with kmuon's manifest, or with any and no model.
bool is_checkpoint(const std::filesystem::path& path);

/// The tensors of a file, a model's folder or its index, as one header without offsets. An index
/// decides which tensors there are, and which file has each.
detail::Header read_headers(const std::filesystem::path& path);

/// These return `path`. If it is something else that kmuon knows, they throw and say what to use.
std::string single_file(const std::string& path);
std::string checkpoint_folder(const std::string& path);

}  // namespace kmuon::cli
