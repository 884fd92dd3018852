// The one small collective before a step, and what all ranks decide from it.
#pragma once

#include <kmuon/distributed/fingerprint.hpp>
#include <kmuon/optim/decide.hpp>
#include <kmuon/optim/registry.hpp>
#include <kmuon/optim/report.hpp>

namespace kmuon::detail {

/// What an optimizer has beside its groups and parameters.
struct Controls {
  std::optional<double> max_gradient_norm;
  LossScaler scaler;
  Distribution distribution;
  bool report_parameters = false;
  bool capturable = false;
  Index steps = 0;
  Verdict verdict{};
};

struct Decision {
  Findings findings;             // of all ranks
  int bad_rank = 0;              // which has found the first bad gradient
  std::vector<Index> waiting{};  // parameters that take no step yet, as their gradients are zero
};

/// Everything but the gradients on which ranks must agree.
Fingerprint fingerprint_of(const Registry& registry, const Controls& controls);

/// Refuses, by name, whatever would make the host wait in a capturable step.
void require_capturable(const Registry& registry, const Controls& controls, int ranks);

/// Why the last step that was skipped was. `rank` found that out, among so many.
std::string reason_to_skip(const Registry& registry, const Verdict& verdict, int rank, int world);

/// What one rank tells the others. Its size is fixed, so that ranks that differ in everything still
/// meet.
struct RankSummary {
  std::uint64_t replica_check = 0;  // the ranks' add up to 0 if all replicas have the same norms
  Findings findings{};
  double weight = 1;  // of its local gradients
};

class Preflight {
 public:
  /// Throws on every rank if one failed in its `preparation`, or if they differ. `squares` are
  /// those of this rank's gradients.
  Decision decide(const Communicator& comm, Registry& registry, const Controls& controls,
                  const Attempt& preparation, std::span<const SumOfSquares> squares,
                  const Findings& own);

  /// Before local gradients are reduced, with the same checks. Returns this rank's share of the
  /// mean.
  double agree_on_share(const Communicator& comm, const Registry& registry,
                        const Controls& controls, const Attempt& preparation, double weight);

 private:
  /// Ranks that make different calls meet here, and so can say that.
  std::vector<RankSummary> meet(const Communicator& comm, const Registry& registry,
                                const Controls& controls, const Attempt& preparation,
                                const char* gradients, const RankSummary& own);
  std::uint64_t fingerprint(const Registry& registry, const Controls& controls);

  // What cannot change about a parameter is hashed once.
  std::size_t digested_ = 0;
  std::uint64_t parameters_ = 0;
};

/// Collective. `squares` has one entry for each parameter, or several such lists in a row.
std::vector<double> global_norms(const Communicator& comm, const Registry& registry,
                                 std::span<const SumOfSquares> squares);

}  // namespace kmuon::detail
