#include <kmuon/distributed/orthogonalize.hpp>

#include <kmuon/distributed/fingerprint.hpp>
#include <kmuon/partition/window.hpp>

namespace kmuon::detail {
namespace {

void share(const Communicator& comm, Outcome& outcome) {
  for (const Taken own : comm.all_gather(outcome.most)) outcome.most.include(own);
  if (outcome.ranks.empty()) return;
  channel_of(comm).all_reduce({std::as_writable_bytes(std::span(outcome.ranks))}, NumberType::int32,
                              Combine::max);
}

}  // namespace

ShardedCall::ShardedCall(const Communicator& comm, std::span<const ShardedTensor> tensors,
                         const NewtonSchulz& options, const Distribution& distribution,
                         Processor processor)
    : processor_(processor), mesh_(Mesh::of_world(comm.size())) {
  std::vector<Matricized> matricized;
  std::vector<std::pair<Tensor, Tensor>> wholes;
  agree(comm, [&] {
    validate(options, processor);
    Fingerprint fingerprint;
    const FingerprintOf call{fingerprint, "this call"};
    call.add("options", options);
    call.add(distribution, processor);
    call.add("number of tensors", tensors.size());
    for (const ShardedTensor& tensor : tensors) {
      const Window window{tensor.partition, comm.place()};
      const Tensor input = window.held("the input", tensor.input);
      const Tensor output = window.held("the output", tensor.output);
      require_same_field("the output", output.type, input.type);
      require(coincides(input, output) || !overlaps(input, output),
              "the output overlaps the input without being the very same view");
      wholes.emplace_back(window.whole(input), window.whole(output));
      matricized.push_back(matricize(window.model(input), tensor.form));
      if (is_complex(input.type)) choose(options, 0, 0, processor, true);  // which may refuse them
      const FingerprintOf about{fingerprint, concat("tensor ", Quoted{tensor.name})};
      about.add(tensor.partition, input.type, tensor.form);
      about.add("output type", output.type);
    }
    return fingerprint;
  });
  orient_as_rank_0(comm, matricized, std::identity{});

  auto work = polar_alone(options);
  for (std::size_t t = 0; t < tensors.size(); ++t) {
    const auto& [input, output] = wholes[t];
    add_problems(problems, {tensors[t].partition, *mesh_}, input.shape, matricized[t], input.type,
                 [&](const Block& block) { return work_for(work, block); });
    for (ShardedProblem& problem : std::span(problems).subspan(first_problem_.back())) {
      problem.carried = wider(input.type, output.type);
      slots.push_back(CopyUpdate::slot(problem.block, fold(input, problem.folding),
                                       fold(output, problem.folding)));
    }
    first_problem_.push_back(problems.size());
  }
  limit_deflation(problems, processor, comm.size());
}

std::vector<Choice> ShardedCall::choices(const Communicator& comm,
                                         std::span<Outcome> outcomes) const {
  std::vector<Choice> all;
  for (std::size_t t = 0; t + 1 < first_problem_.size(); ++t) {
    const Problem& first = problems[first_problem_[t]];
    const std::span blocks =
        outcomes.subspan(first_problem_[t], first_problem_[t + 1] - first_problem_[t]);
    if (tolerance_of(*first.work->polar) || first.has_function() ||
        first.choice(processor_).may_deflate) {
      for (Outcome& block : blocks) share(comm, block);
    }
    all.push_back(as_taken(blocks, first, processor_));
  }
  return all;
}

}  // namespace kmuon::detail
