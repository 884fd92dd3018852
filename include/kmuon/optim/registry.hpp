// The groups and parameters of an optimizer, and every reason to refuse one. It runs no kernel.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_set>
#include <vector>

#include <kmuon/core/overlap_index.hpp>
#include <kmuon/distributed/problem.hpp>
#include <kmuon/optim/any_rule.hpp>
#include <kmuon/partition/window.hpp>

namespace kmuon {
namespace detail {

class Registry;

struct Handle {
  const Registry* owner = nullptr;
  int index = 0;
};

}  // namespace detail

/// Handles, which you may copy. Another optimizer refuses them.
struct AnyGroup : detail::Handle {};
template <class Settings>
struct Group : AnyGroup {};
struct Parameter : detail::Handle {};

/// One parameter of a flat array. The offset counts elements.
struct FlatEntry {
  std::string name{};
  Index offset = 0;
  Shape shape{};
  Order order = Order::row_major;
  AnyGroup group{};
  MatrixForm form{};
};

namespace detail {

/// A user's view, kept alive if it is a managed one.
struct Borrowed {
  Tensor tensor;
  std::shared_ptr<const void> keep_alive;
};

/// The caller's whole views of a parameter that has owners. All else describes their shards.
struct Replica {
  Borrowed weight;
  std::optional<Borrowed> gradient;
  Borrowed mean;  // the shard's gradient
};

struct ParameterInfo {
  std::string name;
  int group = 0;
  Window window;
  ShardPlacement sharding;
  MatrixForm form;
  Borrowed weight;  // without padding, as is the gradient
  std::optional<Borrowed> gradient{};
  AxisOrder order{};        // the weight's; state follows it, and so do elementwise passes
  Matricized matricized{};  // no blocks under a rule without matrix work
  Index clock = 0;
  std::optional<Replica> replica{};
  // For zero_weights.hpp: whether to look, and which matrices have weights in this rank's shard.
  bool has_new_state = true;
  std::vector<int> has_weights{};

  [[nodiscard]] const Borrowed& callers_weight() const {
    return replica ? replica->weight : weight;
  }
  [[nodiscard]] const std::optional<Borrowed>& callers_gradient() const {
    return replica ? replica->gradient : gradient;
  }
  /// This replicated parameter once it has owners.
  [[nodiscard]] ParameterInfo owned(const Partition& partition, Borrowed shard,
                                    Borrowed mean) const;
};

class Registry {
 public:
  Registry(Processor processor, Place place)
      : processor_(processor), rank_(place.rank), world_(Mesh::of_world(place.world)) {}

  AnyGroup add_group(std::unique_ptr<AnyRule> rule);
  /// Without a partition, the parameter is replicated.
  Parameter add(AnyGroup group, const std::string& name, const Borrowed& weight,
                const std::optional<Borrowed>& gradient, const MatrixForm& form,
                const std::optional<Partition>& partition = {});
  /// Adds all entries, or none. With a `buffer_size`, the arrays are this rank's part of a buffer.
  std::vector<Parameter> add_flat(const Borrowed& weights, const Borrowed& gradients,
                                  std::span<const FlatEntry> entries,
                                  std::optional<Index> buffer_size = {});
  void set_gradient(Parameter parameter, std::optional<Borrowed> gradient);

  /// Settings are changed in place, so each step checks them again.
  void validate_settings() const;
  /// Refuses a state, if there is one, that the group's settings no longer call for.
  void require_layout(const ParameterInfo& param, const StateLayout& state) const;

  [[nodiscard]] int index_of(AnyGroup group) const;
  [[nodiscard]] int index_of(Parameter parameter) const;

  std::vector<std::unique_ptr<AnyRule>> groups;
  std::vector<std::shared_ptr<const Mesh>> meshes;  // by group
  std::map<int, Borrowed> rates;                    // by group, for those that have one in a view
  std::vector<ParameterInfo> params;

  [[nodiscard]] Processor processor() const { return processor_; }
  /// The settings of a group that has `hyperball`; else null.
  [[nodiscard]] const Muon* under_hyperball(int group) const;
  /// The state that a parameter's rule calls for.
  [[nodiscard]] StateLayout layout_of(const ParameterInfo& param) const {
    return groups[param.group]->layout(param.weight.tensor.type, param.matricized);
  }
  void check_apart_from_weights(const char* role, const Tensor& tensor) const;

 private:
  [[nodiscard]] Borrowed checked_gradient(const Borrowed& gradient,
                                          const ParameterInfo& param) const;
  Parameter add_entry(const Borrowed& weights, const Borrowed& gradients, const FlatEntry& entry,
                      std::optional<Index> buffer_size);
  void keep_first(std::size_t count);

  Processor processor_;
  int rank_;
  std::shared_ptr<const Mesh> world_;
  std::unordered_set<std::string> names_;
  OverlapIndex weights_;
  OverlapIndex gradients_;
};

}  // namespace detail
}  // namespace kmuon
