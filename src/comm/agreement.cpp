#include <kmuon/comm/agreement.hpp>

#define XXH_INLINE_ALL  // so that users have no library to link
#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <sstream>

namespace kmuon::detail {
namespace {

// Names are quoted, so no entry holds a line break.
std::string as_lines(const Fingerprint& fingerprint) {
  std::string text;
  for (const auto& [subject, value] : fingerprint) text.append(subject + '\n').append(value + '\n');
  return text;
}

int first_rank_unlike(std::span<const std::uint64_t> values, std::uint64_t expected) {
  const auto found = std::ranges::find_if(values, [&](auto value) { return value != expected; });
  return found == values.end() ? -1 : static_cast<int>(found - values.begin());
}

}  // namespace

std::uint64_t digest(std::string_view bytes, std::uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

std::uint64_t digest(const Fingerprint& fingerprint) { return digest(as_lines(fingerprint)); }

Attempt::Attempt(const std::function<void()>& action) {
  try {
    action();
  } catch (const InvalidArgument& error) {
    failure_ = concat('A', error.what());
  } catch (const BadFile& error) {
    failure_ = concat('F', error.what());
  } catch (const std::exception& error) {
    failure_ = concat('E', error.what());
  }
}

std::uint64_t Attempt::outcome() const { return failure_.empty() ? 0 : digest(failure_) | 1U; }

void Attempt::throw_first_failure(const Communicator& comm,
                                  std::span<const std::uint64_t> outcomes) const {
  const int first = first_rank_unlike(outcomes, 0);
  if (first < 0) return;
  const bool alike = first_rank_unlike(outcomes, outcomes[first]) < 0;
  const std::string failure = alike ? failure_ : comm.broadcast(failure_, first);
  const std::string message = (alike ? "" : concat("rank ", first, ": ")) + failure.substr(1);
  if (failure[0] == 'A') throw Shared<InvalidArgument>(message);
  if (failure[0] == 'F') throw Shared<BadFile>(message);
  throw Shared<Error>(message);
}

void throw_first_difference(const Communicator& comm, std::span<const std::uint64_t> digests,
                            const std::function<Fingerprint()>& fingerprint) {
  const int other = first_rank_unlike(digests, digests[0]);
  if (other < 0) return;
  const std::string own = as_lines(fingerprint());
  std::istringstream first(comm.broadcast(own, 0));
  std::istringstream second(comm.broadcast(own, other));
  const auto next = [](std::istream& lines) {
    FingerprintEntry entry{"what follows", "nothing"};
    if (lines.peek() != EOF) std::getline(std::getline(lines, entry.subject), entry.value);
    return entry;
  };
  FingerprintEntry a;
  FingerprintEntry b;
  while (a.subject == b.subject && a.value == b.value && (first.good() || second.good())) {
    a = next(first);
    b = next(second);
  }
  throw Shared<InvalidArgument>(concat("ranks disagree on ", a.subject, ": ", a.value,
                                       " on rank 0, but ", b.value, " on rank ", other,
                                       a.subject == b.subject ? "" : ", for " + b.subject));
}

void agree(const Communicator& comm, const std::function<Fingerprint()>& action) {
  Fingerprint fingerprint;
  const Attempt attempt([&] { fingerprint = action(); });
  agree_and_tell(comm, attempt, digest(fingerprint), [&] { return fingerprint; }, Index{});
}

double share_of(double weight, std::span<const double> weights) {
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  require<Shared<InvalidArgument>>(total > 0 && std::isfinite(total),
                                   "the ranks' weights add up to ", total,
                                   "; expected a finite positive number");
  return weight / total;
}

}  // namespace kmuon::detail

void kmuon::together(const Communicator& comm, const std::function<void()>& action) {
  const detail::Attempt attempt(action);
  attempt.throw_first_failure(comm, comm.all_gather(attempt.outcome()));
}
