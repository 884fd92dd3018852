#include "model.hpp"

#include <chrono>

#include "model_files.hpp"

namespace kmuon::cli {

using detail::concat;
using detail::Dtype;
using detail::Quoted;
using detail::SafetensorsReader;
using detail::StoredTensor;

Model::Model(const StepCall& call, const Communicator& comm)
    : call_(call), comm_(comm), optimizer_(Exec{}, comm) {
  if (call.resume) {
    detail::concerning([this] { open_checkpoint(); }, "the checkpoint's settings, with the flags");
  } else {
    header_ = params_.emplace(single_file(call.params)).header();
    const auto& [muon, adamw, soap] = call.settings;
    groups_ = {optimizer_.add_group(muon), optimizer_.add_group(adamw)};
    detail::RuleModel<Soap>(soap).validate(detail::processor_of<Exec>);
    if (!call.rules.soap.empty()) groups_.push_back(optimizer_.add_group(soap));
    adopt_settings(call);
  }
  optimizer_.report_parameters(call.parameter_norms);

  for (const StoredTensor& stored : header_.tensors) entries_[stored.name].stored = &stored;
  for (const Role& role :
       call.rules.roles(header_, comm.size(), checkpoint_ ? &checkpoint_->manifest() : nullptr))
    entries_[role.stored->name].role = role;
  for (std::size_t i = 0; i < call.grads.size(); ++i) {
    const SafetensorsReader gradients(single_file(call.grads[i]));
    check(gradients);
    for (const StoredTensor& stored : gradients.header().tensors)
      entries_[stored.name].steps.push_back(i);
  }
}

void Model::open_checkpoint() {
  const detail::Manifest& manifest =
      checkpoint_.emplace(checkpoint_folder(*call_.resume)).manifest();
  detail::SavedSettings saved;
  checkpoint_->expecting([&] { saved = parse_settings(manifest); });
  checkpoint_->check_files(comm_.place());
  for (const detail::SavedParameter& parameter : manifest.parameters)
    header_.tensors.push_back(
        {parameter.name, parameter.complex ? &detail::dtype_of(parameter.type()) : parameter.dtype,
         parameter.partition.shape()});
  for (std::size_t i = 0; i < checkpoint_->tensors().size(); ++i)
    entries_[checkpoint_->tensors()[i].parameter->name].saved_tensor = i;
  if (!manifest.metadata.empty()) header_.metadata = manifest.metadata;

  StepCall defaults;
  defaults.clip = saved.controls.max_gradient_norm;
  defaults.loss_scaling = saved.controls.scaler.settings;
  defaults.distribution = {.strategy = saved.controls.strategy,
                           .bf16_wire = saved.controls.bf16_wire};
  adopt_settings(call_.over(defaults));
  for (const detail::SavedGroup& group : saved.groups) {
    const auto add_as = [&]<class Settings>(const Settings& unread) {
      detail::RuleModel<Settings> model(unread);
      group.read_into(model, groups_.size());
      std::get<Settings>(defaults.settings) = model.rule;
      if constexpr (std::is_same_v<Settings, Soap>)  // which the flags change where Muon's is
        std::get<Muon>(defaults.settings).ns = model.rule.ns;
      groups_.push_back(optimizer_.add_group(std::get<Settings>(call_.over(defaults).settings)));
    };
    detail::require<BadFile>(detail::with_built_in_rule(group.role, add_as), Quoted{*call_.resume},
                             " has the rule ", Quoted{group.role}, ", which is another program's");
  }
}

void Model::adopt_settings(const StepCall& call) {
  optimizer_.clip(call.clip);
  optimizer_.scale_loss(call.loss_scaling);
  detail::validate(optimizer_.distribution() = call.distribution);
  scales_loss_ = call.loss_scaling.has_value();
}

void Model::check(const SafetensorsReader& gradients) const {
  for (const StoredTensor& gradient : gradients.header().tensors) {
    const auto expect = [&](bool condition, const auto&... message) {
      gradients.file().expect(condition, "gradient ", Quoted{gradient.name}, message...);
    };
    const auto found = entries_.find(gradient.name);
    expect(found != entries_.end(), " has no parameter of that name");
    const StoredTensor& weight = *found->second.stored;
    expect(gradient.shape == weight.shape, " has shape ", gradient.shape, "; expected ",
           weight.shape);
    const bool is_complex = weight.dtype->kind == Dtype::complex;
    expect(found->second.role.has_value(), " is for a tensor of ", weight.dtype->name,
           is_complex ? ", which is trained only in a run that starts with --complex"
                      : ", which cannot be trained");
    expect(gradient.dtype->kind == weight.dtype->kind, " is ", gradient.dtype->name,
           is_complex ? "; expected C64" : "; expected BF16, F16, F32 or F64");
  }
}

void Model::add_to_fingerprint(detail::Fingerprint& fingerprint) const {
  fingerprint.push_back({"the source", checkpoint_ ? "a checkpoint" : "a file"});
  fingerprint.push_back({"--checkpoint", call_.checkpoint ? "given" : "not given"});
  for (const StoredTensor& stored : header_.tensors) {
    const Quoted name{stored.name};
    fingerprint.push_back({"a tensor's name", concat(name)});
    fingerprint.push_back({concat("the type of ", name), concat(stored.dtype->name)});
    fingerprint.push_back({concat("the shape of ", name), concat(stored.shape)});
    fingerprint.push_back({concat("the steps in which ", name, " has a gradient"),
                           concat('[', detail::joined(entries_.at(stored.name).steps), ']')});
  }
  fingerprint.push_back({"a tensor's name", "none"});
}

void Model::load() {
  together(comm_, [&] {
    for (auto& [name, entry] : entries_) {
      // Without a checkpoint, a tensor that never gets a gradient stays in its file.
      if (entry.role && (!entry.steps.empty() || call_.resume || call_.checkpoint)) add(entry);
    }
  });
  if (!checkpoint_) return;
  optimizer_.load(*call_.resume, {.settings = false});
  // Or the state might be of another save than the settings.
  together(comm_, [&] { checkpoint_->require_not_replaced(); });
}

void Model::add(Entry& entry) {
  const Role& role = *entry.role;
  const StoredTensor& stored = *entry.stored;
  if (params_) {
    if (!entry.steps.empty())
      require_finite(*params_, stored);  // others may be masks of infinities
    entry.weight = DeviceTensor::shard_of(*params_, stored, role.partition, comm_.place());
  } else {
    entry.weight.emplace(stored.dtype->scalar, role.partition.shard(comm_.place()).shape);
  }
  entry.parameter = optimizer_.add(groups_[role.group], stored.name, entry.weight->ref(),
                                   role.partition, role.form);
}

std::vector<DeviceTensor> Model::read_gradients(const SafetensorsReader& file) {
  check(file);
  for (const auto& [name, entry] : entries_) {
    if (entry.weight) optimizer_.clear_gradient(entry.parameter);
  }
  std::vector<DeviceTensor> gradients;
  for (const StoredTensor& stored : file.header().tensors) {
    const Entry& entry = entries_.at(stored.name);
    gradients.push_back(DeviceTensor::shard_of(file, stored, entry.role->partition, comm_.place()));
    optimizer_.set_gradient(entry.parameter, gradients.back().ref());
  }
  detail::wait_for(Exec{});
  return gradients;
}

std::pair<StepReport, double> Model::step(const std::string& gradients) {
  std::vector<DeviceTensor> shards;
  together(comm_, [&] { shards = read_gradients(SafetensorsReader(gradients)); });
  const auto start = std::chrono::steady_clock::now();
  const StepReport report = optimizer_.step();
  detail::wait_for(Exec{});
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  return {report, std::ranges::max(comm_.all_gather(took.count()))};
}

std::vector<std::byte> Model::bytes_of(const StoredTensor& copied) {
  if (params_) {
    std::vector<std::byte> bytes(copied.bytes());
    params_->read(copied, bytes);
    return bytes;
  }
  return checkpoint_->read_whole(entries_.at(copied.name).saved_tensor);
}

void Model::write(std::optional<detail::OutputFile>& file) {
  // By name, so that the file is the same whether or not the run was resumed.
  detail::Header sorted{{}, header_.metadata == Metadata{} ? std::nullopt : header_.metadata};
  for (const auto& [name, entry] : entries_) sorted.tensors.push_back(*entry.stored);
  on_first_rank(comm_, [&] { write_header(*file, sorted); });
  for (const std::size_t i : writing_order(sorted)) {
    const Entry& entry = entries_.at(sorted.tensors[i].name);
    if (!entry.weight) {
      on_first_rank(comm_, [&] {
        params_ ? copy_tensor(*params_, *entry.stored, *file)
                : file->write(bytes_of(*entry.stored));
      });
      continue;
    }
    const DeviceTensor whole = entry.weight->gathered(comm_, entry.role->partition);
    on_first_rank(comm_, [&] {
      detail::require<Error>(whole.write(*file) || entry.steps.empty(), "parameter ",
                             Quoted{entry.stored->name},
                             " has diverged to a NaN or an infinity; check the learning rate, "
                             "the coefficients and the runs");
    });
  }
}

void Model::save(const std::string& folder) {
  std::vector<detail::Constant> constants;
  for (const auto& [name, entry] : entries_) {
    if (!entry.role)
      constants.push_back(
          {*entry.stored, [this, stored = entry.stored] { return bytes_of(*stored); }});
  }
  detail::state_of(optimizer_)
      .save(folder, {.metadata = header_.metadata.value_or(Metadata{})}, constants);
}

nlohmann::json Model::describe() {
  nlohmann::json tensors = nlohmann::json::object();
  for (const auto& [name, entry] : entries_) {
    if (entry.steps.empty() && (!entry.weight || optimizer_.steps(entry.parameter) == 0)) continue;
    if (entry.role->rule == Muon::name)
      tensors[name] = detail::json_of(optimizer_.choice(entry.parameter));
    tensors[name]["optimizer"] = entry.role->rule;
    tensors[name]["clock"] = optimizer_.steps(entry.parameter);
  }
  return tensors;
}

}  // namespace kmuon::cli
