// Turns one rank's failure, or a difference between ranks, into the same error on all of them.
#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <kmuon/comm/communicator.hpp>

namespace kmuon {

/// Collective. If `action` throws on any rank, every rank throws the first such rank's error. The
/// action itself must not communicate.
void together(const Communicator& comm, const std::function<void()>& action);

namespace detail {

/// Marks an exception that every rank throws at the same point, so that none is left waiting.
struct OnEveryRank {};

template <class Exception>
struct Shared : Exception, OnEveryRank {
  using Exception::Exception;
};

std::uint64_t digest(std::string_view bytes, std::uint64_t seed = 0);

/// The outcome of one rank's own work, to be told in a collective that it takes anyway.
class Attempt {
 public:
  explicit Attempt(const std::function<void()>& action);

  /// Zero for success.
  [[nodiscard]] std::uint64_t outcome() const;
  void throw_first_failure(const Communicator& comm, std::span<const std::uint64_t> outcomes) const;

 private:
  std::string failure_;  // a letter for the exception's type, and then its message
};

struct FingerprintEntry {
  std::string subject;
  std::string value;
};
using Fingerprint = std::vector<FingerprintEntry>;

std::uint64_t digest(const Fingerprint& fingerprint);

/// Collective only if the ranks' `digests` differ: it then throws for the first entry that does.
/// A list ends with an entry that says so, where its length may differ.
void throw_first_difference(const Communicator& comm, std::span<const std::uint64_t> digests,
                            const std::function<Fingerprint()>& fingerprint);

/// Collective: `together`, and the ranks then compare what `action` returned.
void agree(const Communicator& comm, const std::function<Fingerprint()>& action);

/// One rank's weight over those of all ranks. Every rank refuses a sum that is 0 or not finite.
double share_of(double weight, std::span<const double> weights);

/// One collective, which returns every rank's `value`. Before that it throws on every rank if the
/// `attempt` failed on one, or if the ranks' `hash` of their fingerprint differs.
template <class Value>
std::vector<Value> agree_and_tell(const Communicator& comm, const Attempt& attempt,
                                  std::uint64_t hash,
                                  const std::function<Fingerprint()>& fingerprint,
                                  const Value& value) {
  struct Told {
    std::uint64_t outcome;
    std::uint64_t hash;
    Value value;
  };
  std::vector<std::uint64_t> outcomes, hashes;
  std::vector<Value> values;
  for (const Told& told : comm.all_gather(Told{attempt.outcome(), hash, value})) {
    outcomes.push_back(told.outcome);
    hashes.push_back(told.hash);
    values.push_back(told.value);
  }
  attempt.throw_first_failure(comm, outcomes);
  throw_first_difference(comm, hashes, fingerprint);
  return values;
}

}  // namespace detail
}  // namespace kmuon
