#include <iomanip>

#include "model.hpp"
#include "terminal.hpp"

namespace kmuon::cli {
namespace {

using detail::concat;
using detail::Quoted;
using nlohmann::json;

void require_apart_from_checkpoints(const StepCall& call) {
  const auto resolved = [](const std::filesystem::path& path) {
    std::error_code ignored;  // writing there names the cause
    return weakly_canonical(absolute(path, ignored) / "x", ignored).parent_path();
  };
  for (const std::optional<std::string>& folder : {call.checkpoint, call.resume}) {
    if (!folder || call.output.empty()) continue;
    std::vector<std::filesystem::path> parts{*folder, *folder + "/manifest.json"};
    for (const detail::SaveFile& file : detail::files_of_saves(*folder)) parts.push_back(file.path);
    detail::require(std::ranges::count(parts, resolved(call.output), resolved) == 0, "--out ",
                    Quoted{call.output}, " would replace the checkpoint ", Quoted{*folder});
  }
}

void add_norms(const StepReport& report, Result& result) {
  json norms = json::object();
  std::vector<std::vector<std::string>> rows{{"  tensor", "gradient", "momentum", "weight"}};
  for (const auto& [name, gradient, momentum, weight] : report.parameters) {
    norms[name] = {{"gradient", gradient}, {"momentum", momentum}, {"weight", weight}};
    rows.push_back({"  " + printable(name), concat(gradient), concat(momentum), concat(weight)});
  }
  result.json["parameter_norms"].push_back(norms);
  result.text += table(rows);
}

}  // namespace

Result step(const StepCall& call, const Communicator& comm) {
  std::optional<Model> model;
  detail::agree(comm, [&] {
    detail::Fingerprint fingerprint{{"the number of gradient files", concat(call.grads.size())}};
    model.emplace(call, comm).add_to_fingerprint(fingerprint);
    return fingerprint;
  });
  std::optional<detail::OutputFile> file;
  on_first_rank(comm, [&] {
    require_apart_from_checkpoints(call);
    if (call.checkpoint) detail::require_fit_for_checkpoint(*call.checkpoint);
    std::vector<std::string> inputs = call.grads;
    inputs.push_back(call.params);
    discard_on_signal(file.emplace(call.output, inputs));
  });
  Result result{{{"skipped", json::array()}, {"ranks", comm.size()}}, ""};
  model->load();
  together(comm, [&] { result.json["workspace_bytes"] = model->optimizer().workspace_bytes(); });

  Progress progress("step", call.grads.size());
  for (std::size_t i = 0; i < call.grads.size(); ++i) {
    progress.next(call.grads[i]);
    const auto [report, seconds] = model->step(call.grads[i]);
    result.json["step_seconds"].push_back(seconds);
    result.json["gradient_norms"].push_back(report.gradient_norm);
    if (model->scales_loss()) result.json["loss_scales"].push_back(report.loss_scale);
    const std::string label = concat("step ", i, " (", Quoted{call.grads[i]}, ")");
    result.text += concat(label, ": ", report.skipped ? "skipped, " : "", std::setprecision(4),
                          "gradient norm ", report.gradient_norm, ", ", seconds * 1e3, " ms\n");
    if (report.skipped) {
      result.json["skipped"].push_back(i);
      warn(concat(label, " is skipped: ", report.reason));
    }
    if (call.parameter_norms) add_norms(report, result);
  }
  result.json["tensors"] = model->describe();
  result.json["steps"] = model->optimizer().steps();
  model->write(file);  // first, because it refuses weights that have diverged
  if (call.checkpoint) {
    on_first_rank(comm,
                  [&] { file->finish(); });  // a failed call should not advance the checkpoint
    model->save(*call.checkpoint);
    result.text += concat("saved ", printable(*call.checkpoint), " after ",
                          model->optimizer().steps(), " steps\n");
  }
  on_first_rank(comm, [&] { file->commit(); });
  result.text += concat("wrote ", printable(call.output), "\n");
  return result;
}

}  // namespace kmuon::cli
