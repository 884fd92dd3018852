#include <kmuon/optim/registry.hpp>

#include <algorithm>
#include <utility>

namespace kmuon::detail {
namespace {

Borrowed slice(const Borrowed& array, const FlatEntry& entry) {
  const Tensor& whole = array.tensor;
  require(entry.offset >= 0 && entry.offset <= whole.shape[0] - entry.shape.size(), "shape ",
          entry.shape, " at offset ", entry.offset, " does not fit an array of ", whole.shape[0]);
  const Index stride = whole.strides[0];
  auto* const data =
      static_cast<std::byte*>(whole.data) + entry.offset * stride * size_of(whole.type);
  Tensor part = contiguous(data, whole.type, entry.shape, entry.order);
  for (Index& axis_stride : part.strides) axis_stride *= stride;
  return {part, array.keep_alive};
}

// Each rank sees only its own part, in which two entries need not meet.
void require_apart(std::span<const FlatEntry> entries) {
  std::vector<const FlatEntry*> sorted;
  for (const FlatEntry& entry : entries) {
    if (entry.shape.size() > 0) sorted.push_back(&entry);
  }
  std::ranges::stable_sort(sorted, {}, &FlatEntry::offset);
  for (std::size_t i = 1; i < sorted.size(); ++i) {
    require(sorted[i]->offset - sorted[i - 1]->shape.size() >= sorted[i - 1]->offset, "parameter ",
            Quoted{sorted[i]->name}, ": its weights overlap the weights of ",
            Quoted{sorted[i - 1]->name});
  }
}

}  // namespace

ParameterInfo ParameterInfo::owned(const Partition& partition, Borrowed shard,
                                   Borrowed mean) const {
  ParameterInfo param = *this;
  param.window = {partition, window.place};
  param.sharding = {partition, *sharding.mesh};
  param.order = memory_order(shard.tensor);
  if (!matricized.blocks.empty())
    param.matricized = detail::matricize(param.window.model(shard.tensor), form);
  param.weight = std::move(shard);
  if (gradient) param.gradient = mean;
  param.replica = {weight, gradient, std::move(mean)};
  return param;
}

AnyGroup Registry::add_group(std::unique_ptr<AnyRule> rule) {
  rule->validate(processor_);
  meshes.push_back(world_);
  groups.push_back(std::move(rule));
  return {{this, static_cast<int>(groups.size()) - 1}};
}

Parameter Registry::add(AnyGroup group, const std::string& name, const Borrowed& weight,
                        const std::optional<Borrowed>& gradient, const MatrixForm& form,
                        const std::optional<Partition>& partition) {
  const auto checked = [&] {
    const int index = index_of(group);
    const Mesh& mesh = *meshes[index];
    const Window window{partition.value_or(Partition::replicated(weight.tensor.shape)),
                        mesh.place(rank_)};
    const Tensor tensor = window.held("its view", weight.tensor);
    ParameterInfo param{
        name, index, window, {window.partition, mesh}, form, {tensor, weight.keep_alive}};
    param.order = memory_order(tensor);
    require(!names_.contains(name), "there is already a parameter of that name");
    if (is_complex(tensor.type)) std::ignore = with_complex_axis(window.partition.shape());
    if (groups[index]->has_matrix_work) {
      param.matricized = matricize(window.model(weight.tensor), form);
    } else {
      require(form == MatrixForm{},
              "it has a fold, split, transposition or axes, which only Muon and other rules with "
              "matrix "
              "work use");
    }
    check_apart_from_weights("its weights overlap", tensor);
    if (gradient) param.gradient = checked_gradient(*gradient, param);
    for (const int i : gradients_.candidates(tensor)) {
      const auto& other = params[i].callers_gradient();
      require(!other || !overlaps(tensor, other->tensor), "its weights overlap the gradient of ",
              Quoted{params[i].name});
    }
    if (groups[index]->has_matrix_work && rank_ == 0) {
      if (const auto doubt = doubt_about_fold(window.partition.shape(), form))
        warn(concat("parameter ", Quoted{name}, ": ", *doubt));
    }
    return param;
  };
  const ParameterInfo& param = params.emplace_back(concerning(checked, "parameter ", Quoted{name}));
  names_.insert(name);
  const int number = static_cast<int>(params.size()) - 1;
  weights_.insert(param.weight.tensor, number);
  if (param.gradient) gradients_.insert(param.gradient->tensor, number);
  return {{this, number}};
}

std::vector<Parameter> Registry::add_flat(const Borrowed& weights, const Borrowed& gradients,
                                          std::span<const FlatEntry> entries,
                                          std::optional<Index> buffer_size) {
  const Shape& shape = weights.tensor.shape;
  require(shape.rank() == 1 && gradients.tensor.shape == shape, "the flat weights are ", shape,
          " and the flat gradients ", gradients.tensor.shape, "; expected one axis, of one length");
  const std::size_t before = params.size();
  std::vector<Parameter> added;
  try {
    for (const FlatEntry& entry : entries)
      added.push_back(add_entry(weights, gradients, entry, buffer_size));
    require_apart(entries);
  } catch (...) {
    keep_first(before);
    throw;
  }
  return added;
}

Parameter Registry::add_entry(const Borrowed& weights, const Borrowed& gradients,
                              const FlatEntry& entry, std::optional<Index> buffer_size) {
  FlatEntry held = entry;
  std::optional<Partition> partition;
  const auto locate = [&] {
    if (!buffer_size) return slice(weights, entry);
    require(entry.order == Order::row_major || entry.shape.rank() < 2,
            "it is column-major, but a buffer is cut by row-major elements; give its shape "
            "reversed, and its form as transposed");
    const Place place = meshes[index_of(entry.group)]->place(rank_);
    const Shard part = Partition::flat({*buffer_size}).shard(place);
    const Shape& shape = weights.tensor.shape;
    require(shape == part.shape || shape[0] == part.length, "the flat weights are ", shape,
            "; expected ", part.shape, " of a buffer of ", *buffer_size);
    partition = Partition::flat_buffer(entry.shape, entry.offset, *buffer_size);
    const Shard shard = partition->shard(place);
    held.offset = std::min(shard.offset, shape[0]);
    held.shape = shard.shape;
    return slice(weights, held);
  };
  const Borrowed weight = concerning(locate, "parameter ", Quoted{entry.name});
  return add(entry.group, entry.name, weight, slice(gradients, held), entry.form, partition);
}

void Registry::set_gradient(Parameter parameter, std::optional<Borrowed> gradient) {
  const int index = index_of(parameter);
  ParameterInfo& param = params[index];
  if (gradient) {
    gradient = concerning([&] { return checked_gradient(*gradient, param); }, "parameter ",
                          Quoted{param.name});
  }
  if (const auto& former = param.callers_gradient()) gradients_.erase(former->tensor, index);
  if (gradient) gradients_.insert(gradient->tensor, index);
  if (param.replica) {
    param.replica->gradient = gradient;
    if (gradient) gradient = param.replica->mean;
  }
  param.gradient = std::move(gradient);
}

void Registry::validate_settings() const {
  for (std::size_t i = 0; i < groups.size(); ++i) {
    concerning([&] { groups[i]->validate(processor_); }, "group ", i);
  }
  for (const auto& [group, rate] : rates)
    require(under_hyperball(group) == nullptr, "group ", group,
            " has hyperball, which takes no rate in a view");
}

const Muon* Registry::under_hyperball(int group) const {
  const auto* const muon = static_cast<const Muon*>(groups[group]->settings(typeid(Muon)));
  return muon != nullptr && muon->hyperball ? muon : nullptr;
}

void Registry::require_layout(const ParameterInfo& param, const StateLayout& state) const {
  if (param.clock == 0 && state.buffers.empty()) return;
  const StateLayout needed = layout_of(param);
  require(state == needed, "parameter ", Quoted{param.name}, " has ", state,
          ", but its group now calls for ", needed,
          "; settings that shape the state, such as amsgrad, normuon, hyperball, kl, "
          "max_precond_dim and "
          "master_weights, cannot change while there is state");
}

int Registry::index_of(AnyGroup group) const {
  require(group.owner == this, "the group is not one of this optimizer's");
  return group.index;
}

int Registry::index_of(Parameter parameter) const {
  require(parameter.owner == this, "the parameter is not one of this optimizer's");
  return parameter.index;
}

Borrowed Registry::checked_gradient(const Borrowed& gradient, const ParameterInfo& param) const {
  const Tensor& weight = param.callers_weight().tensor;
  const Tensor held =
      (param.replica ? Window{Partition::replicated(weight.shape), {}} : param.window)
          .held("its gradient", gradient.tensor);
  require_same_field("its gradient", held.type, weight.type);
  require(!overlaps(held, weight), "its gradient overlaps its weights");
  check_apart_from_weights("its gradient overlaps", held);
  return {held, gradient.keep_alive};
}

void Registry::check_apart_from_weights(const char* role, const Tensor& tensor) const {
  for (const int i : weights_.candidates(tensor)) {
    require(!overlaps(tensor, params[i].callers_weight().tensor), role, " the weights of ",
            Quoted{params[i].name});
  }
}

void Registry::keep_first(std::size_t count) {
  for (; params.size() > count; params.pop_back()) {
    const int last = static_cast<int>(params.size()) - 1;
    set_gradient({{this, last}}, std::nullopt);
    weights_.erase(params.back().weight.tensor, last);
    names_.erase(params.back().name);
  }
}

}  // namespace kmuon::detail
