// A checkpoint's manifest. docs/checkpoint-format.md defines it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <kmuon/core/matrix_form.hpp>
#include <kmuon/io/safetensors.hpp>
#include <kmuon/partition/partition.hpp>

namespace kmuon {

/// The tensors that belong to a parameter under the built-in rules.
enum class StateBuffer : std::uint8_t {
  momentum,           ///< under AdamW, the first moment
  second_moment,      ///< AdamW's
  max_second_moment,  ///< AMSGrad's
  master,             ///< the fp32 copy of 16-bit weights
  row_moment,         ///< NorMuon's: one number for each output, all of them on every rank
  weight,
  radius,  ///< Hyperball's: one number for each matrix, all of them on every rank
};

constexpr detail::Spellings<7> spellings(StateBuffer) {
  return {"buffer",
          {"momentum", "second_moment", "max_second_moment", "master", "row_moment", "weight",
           "radius"}};
}

/// A caller's own strings in a checkpoint.
using Metadata = std::map<std::string, std::string>;

namespace detail {

/// The role of a tensor of a dtype that cannot be trained, which only rides along. Any other role
/// is the name of a rule.
inline constexpr std::string_view constant_role = "constant";

struct BufferLayout {
  static constexpr int nobody = -1;  // it is zeros, and gets its memory once its place is known

  std::optional<Shape> shape{};  // if it is not shaped and sharded like the weight
  std::optional<int> owner{};    // the one rank that has it; else such a buffer is replicated

  [[nodiscard]] Partition partition(const Partition& weights) const {
    return shape ? Partition::replicated(*shape) : weights.unpadded();
  }
  /// Whoever holds it.
  bool operator==(const BufferLayout& other) const {
    return shape == other.shape && owner.has_value() == other.owner.has_value();
  }
};

/// Which state a parameter has.
struct StateLayout {
  ScalarType type =
      ScalarType::fp32;  // if it is complex, buffers with a shape have that of its parts
  std::map<std::string, BufferLayout, std::less<>> buffers{};

  bool operator==(const StateLayout&) const = default;
};

std::ostream& operator<<(std::ostream& out, const StateLayout& layout);

struct SavedParameter {
  std::string name;
  std::string role;
  const Dtype* dtype;
  Partition partition;
  std::vector<int> ranks{};  // that the partition is over, in order; empty for the whole world
  int group = 0;
  MatrixForm form{};
  Index clock = 0;
  StateLayout state{};
  bool has_weight = true;
  bool complex = false;  // then `dtype` is that of the two parts

  [[nodiscard]] ScalarType type() const {
    return complex ? wider(dtype->scalar, ScalarType::complex64) : dtype->scalar;
  }
  [[nodiscard]] bool is_constant() const { return role == constant_role; }
};

inline constexpr int checkpoint_version = 2;
inline constexpr int largest_saved_world = 1 << 20;
inline constexpr std::string_view checkpoint_format = "kmuon-checkpoint";

struct Manifest {
  std::string save_id;
  int world = 1;
  Index steps = 0;
  std::string settings;  // a JSON object, which is the optimizer's to read
  Metadata metadata;
  std::vector<SavedParameter> parameters;
  bool has_checksum = true;
  std::string as_read{};  // the JSON, of whatever version
};

/// Throws InvalidArgument for all that is wrong within the manifest itself.
Manifest parse_manifest(std::string_view text);
std::string manifest_text(const Manifest& manifest);

}  // namespace detail
}  // namespace kmuon
