#include <iomanip>

#include <kmuon/distributed/orthogonalize.hpp>
#include <kmuon/plans/residual.hpp>

#include "commands.hpp"
#include "model_files.hpp"
#include "tensors.hpp"
#include "terminal.hpp"

namespace kmuon::cli {
namespace {

using detail::concat;
using detail::StoredTensor;

bool is_wanted(const OrthogonalizeCall& call, const StoredTensor& tensor) {
  return call.only.empty() || matches(call.only, tensor.name);
}

// The form of each tensor that is to be replaced.
std::vector<std::optional<MatrixForm>> select(const OrthogonalizeCall& call,
                                              const detail::Header& header) {
  std::vector<std::optional<MatrixForm>> forms;
  std::vector<std::string> names;
  for (const StoredTensor& tensor : header.tensors) {
    forms.emplace_back();
    if (tensor.shape.rank() < 2 || !is_wanted(call, tensor) || !call.forms.takes(tensor)) continue;
    forms.back() = call.forms.form_of(tensor);
    warn_about_fold(tensor, *forms.back());
    names.push_back(tensor.name);
  }
  require_matches("--only", call.only, names, "floating tensor of two or more axes");
  call.forms.require_used(names);
  return forms;
}

class Rewriter {
 public:
  /// Finds every fault of the call and of the file.
  Rewriter(const OrthogonalizeCall& call, const Communicator& comm)
      : call_(call),
        comm_(comm),
        reader_(single_file(call.input)),
        forms_(select(call, reader_.header())),
        header_(reader_.header()) {
    if (comm.rank() == 0) discard_on_signal(file_.emplace(call.output, std::array{call.input}));
    if (call.ns.rcond) rows_[0].emplace_back("ranks");
    std::vector<const StoredTensor*> replaced;
    for (std::size_t i = 0; i < forms_.size(); ++i) {
      if (!forms_[i]) continue;
      replaced.push_back(&stored(i));
      if (call.out_dtype && stored(i).dtype->kind == detail::Dtype::floating)
        header_.tensors[i].dtype = &detail::dtype_of(*call.out_dtype);
    }
    for (const Partition& partition : call.sharding.partitions(replaced, comm.size()))
      partitions_.emplace(replaced[partitions_.size()]->name, partition);

    Progress checking("checking", forms_.size());
    for (const StoredTensor& tensor : reader_.header().tensors) {
      checking.next(tensor.name);
      const bool is_complex = tensor.dtype->kind == detail::Dtype::complex && call.forms.complex;
      if ((tensor.dtype->kind == detail::Dtype::floating || is_complex) && is_wanted(call, tensor))
        require_finite(reader_, tensor);
    }
  }

  [[nodiscard]] detail::Fingerprint fingerprint() const {
    detail::Fingerprint fingerprint;
    for (std::size_t i = 0; i < forms_.size(); ++i) {
      const StoredTensor& tensor = header_.tensors[i];
      fingerprint.push_back({concat("tensor ", i, " of the output"),
                             concat(detail::Quoted{tensor.name}, " ", tensor.dtype->name, " ",
                                    tensor.shape, forms_[i] ? "" : " (copied)")});
    }
    return fingerprint;
  }

  /// Collective.
  Result write() {
    on_first_rank(comm_, [&] { write_header(*file_, header_); });
    const std::vector<std::size_t> order = detail::writing_order(header_);
    Progress progress("orthogonalizing", order.size());
    // As many tensors at a time as there are ranks to own them.
    for (std::size_t first = 0, end = 0; first < order.size(); first = end) {
      for (int count = 0; count < comm_.size() && end < order.size(); ++end) {
        progress.next(stored(order[end]).name);
        if (forms_[order[end]]) ++count;
      }
      write(std::span(order).subspan(first, end - first));
    }
    on_first_rank(comm_, [&] { file_->commit(); });
    const std::size_t copied = order.size() - partitions_.size();
    return {{{"tensors", replaced_}, {"copied", copied}},
            concat(replaced_.empty() ? "" : table(rows_), "wrote ", printable(call_.output), ": ",
                   replaced_.size(), " orthogonalized, ", copied, " copied\n")};
  }

 private:
  [[nodiscard]] const StoredTensor& stored(std::size_t i) const {
    return reader_.header().tensors[i];
  }

  void write(std::span<const std::size_t> tensors) {
    std::vector<DeviceTensor> inputs;
    std::vector<DeviceTensor> outputs;
    std::vector<detail::ShardedTensor> shards;
    together(comm_, [&] {
      for (const std::size_t i : tensors) {
        if (!forms_[i]) continue;
        const Partition& partition = partitions_.at(stored(i).name);
        const auto input =
            inputs
                .emplace_back(DeviceTensor::shard_of(reader_, stored(i), partition, comm_.place()))
                .ref();
        const auto output =
            outputs.emplace_back(header_.tensors[i].dtype->scalar, input.shape).ref();
        shards.push_back({stored(i).name, partition, detail::readable<Exec>(input),
                          detail::writable<Exec>(output), *forms_[i]});
      }
    });
    const std::vector<Choice> choices =
        detail::orthogonalize_shards(Exec{}, comm_, shards, call_.ns, call_.distribution);
    inputs.clear();
    std::size_t done = 0;
    for (const std::size_t i : tensors) {
      if (forms_[i]) {
        const DeviceTensor whole = outputs[done].gathered(comm_, partitions_.at(stored(i).name));
        on_first_rank(comm_, [&] { write(stored(i), *forms_[i], whole, choices[done]); });
        ++done;
      } else {
        on_first_rank(comm_, [&] { copy_tensor(reader_, stored(i), *file_); });
      }
    }
  }

  void write(const StoredTensor& tensor, const MatrixForm& form, const DeviceTensor& result,
             const Choice& choice) {
    const double distance = residual(Exec{}, result.ref(), form);
    detail::require<Error>(result.write(*file_) && std::isfinite(distance), "tensor ",
                           detail::Quoted{tensor.name},
                           ": the iteration diverged; check the coefficients, or shorten the runs");
    if (std::ranges::count(choice.ranks, -1) > 0)
      warn(concat("tensor ", detail::Quoted{tensor.name}, " has no rank after ", choice.steps,
                  " steps; the tolerance is beyond the steps or the precision"));
    if (const auto tolerance = call_.ns.tolerance;
        tolerance && !call_.ns.rcond && distance >= *tolerance) {
      const bool converged = choice.steps < call_.ns.steps.value_or(max_steps);
      warn(concat(
          "tensor ", detail::Quoted{tensor.name}, " has a residual of ", std::setprecision(3),
          distance, " after ", choice.steps, " steps; ",
          converged
              ? "the tolerance was met before the result was rounded to its type"
              : "it lacks full rank, or the tolerance is beyond the schedule or the precision"));
    }
    replaced_[tensor.name] = detail::json_of(choice);
    replaced_[tensor.name].update(
        {{"deflated_pairs", choice.deflated_pairs}, {"saved_steps", choice.saved_steps}});
    replaced_[tensor.name].update({{"shape", to_json(tensor.shape)}, {"residual", distance}});
    rows_.push_back({printable(tensor.name), concat(tensor.shape), concat(name_of(choice.engine)),
                     concat(name_of(choice.precision)),
                     choice.steps > 10 && choice.algorithm == Algorithm::standard
                         ? concat(choice.steps, " of 1")
                     : choice.saved_steps > 0
                         ? concat(choice.steps, ", deflated to ", choice.steps - choice.saved_steps)
                         : detail::joined(choice.runs, ","),
                     concat(std::setprecision(3), distance)});
    if (call_.ns.rcond) rows_.back().push_back(detail::joined(choice.ranks, ","));
  }

  const OrthogonalizeCall& call_;
  Communicator comm_;
  detail::SafetensorsReader reader_;
  std::vector<std::optional<MatrixForm>> forms_;
  detail::Header header_;                   // of the output
  std::optional<detail::OutputFile> file_;  // on rank 0
  std::map<std::string, Partition> partitions_;
  nlohmann::json replaced_ = nlohmann::json::object();
  std::vector<std::vector<std::string>> rows_{
      {"tensor", "shape", "engine", "precision", "runs", "residual"}};
};

}  // namespace

Result orthogonalize(const OrthogonalizeCall& call, const Communicator& comm) {
  std::optional<Rewriter> rewriter;
  detail::agree(comm, [&] {
    detail::validate(call.ns, detail::processor_of<Exec>);
    detail::validate(call.distribution);
    return rewriter.emplace(call, comm).fingerprint();
  });
  return rewriter->write();
}

}  // namespace kmuon::cli
