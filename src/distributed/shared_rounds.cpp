// A round either is one batch on all ranks, or has subsets that work at once on a matrix each. The
// search tries every kind as the last round before the owners take the rest. It then goes on behind
// the round that wastes least, until nothing more can be gained.
#include <kmuon/distributed/shared_rounds.hpp>

#include <algorithm>

namespace kmuon::detail {
namespace {

// Sharing gives up the bits of one process, so `auto` asks a real gain of it.
constexpr double least_gain = 1.1;

// A round for the next matrices.
struct Candidate {
  std::vector<int> sizes;  // of their subsets
  double seconds = 0;
};

class Search {
 public:
  Search(std::span<const MatrixPlacement> matrices, std::span<const double> alone,
         const Costs& costs, int world)
      : matrices_(matrices),
        alone_(alone),
        costs_(costs),
        world_(world),
        count_(std::ssize(matrices)),
        left_(alone.size() + 1),
        least_left_(count_ + 1),
        alike_(count_, 1) {
    for (Index i = std::ssize(alone); i-- > 0;) left_[i] = left_[i + 1] + alone[i];
    for (Index i = count_; i-- > 0;) {
      least_left_[i] = least_left_[i + 1] + costs.least_seconds(matrices[i]);
      if (i + 1 < count_ && costs.alike(matrices[i], matrices[i + 1])) alike_[i] += alike_[i + 1];
    }
    for (const double seconds : alone.subspan(count_)) unsliced_ = std::max(unsliced_, seconds);
  }

  [[nodiscard]] std::vector<Candidate> all_in_batches() const {
    std::vector<Candidate> rounds;
    for (Index first = 0; first < count_; first += std::ssize(rounds.back().sizes))
      rounds.push_back({std::vector(largest_batch(first), world_)});
    return rounds;
  }

  [[nodiscard]] std::vector<Candidate> quickest() const {
    std::vector<Candidate> path;
    std::size_t before_last = 0;
    std::optional<Candidate> last;
    double best_finish = owners_finish(0) / least_gain, so_far = 0;
    for (Index first = 0; first < count_ && so_far + least_left_[first] < best_finish;) {
      const auto end_of = [&](const Candidate& round) { return first + std::ssize(round.sizes); };
      const std::vector<Candidate> rounds = candidates(first);
      for (const Candidate& round : rounds) {
        const double finish = so_far + round.seconds + owners_finish(end_of(round));
        if (finish < best_finish)
          std::tie(best_finish, before_last, last) = std::tuple(finish, path.size(), round);
      }
      path.push_back(std::ranges::max(rounds, {}, [&](const Candidate& round) {
        return (left_[first] - left_[end_of(round)]) / round.seconds;
      }));
      so_far += path.back().seconds;
      first = end_of(path.back());
    }
    path.resize(before_last);
    if (last) path.push_back(*last);
    return path;
  }

 private:
  [[nodiscard]] double owners_finish(Index first) const {
    double finish = std::max(left_[first] / world_, unsliced_);
    // Of the kW + 1 costliest that are left, some rank gets k + 1.
    for (Index k = 0; k < 8 && first + k * world_ < count_; ++k)
      finish = std::max(finish, static_cast<double>(k + 1) * alone_[first + k * world_]);
    return finish;
  }

  [[nodiscard]] Index largest_batch(Index first) const {
    return std::min(alike_[first], costs_.largest_batch(matrices_[first]));
  }

  [[nodiscard]] std::vector<Candidate> candidates(Index first) const {
    std::vector<Candidate> rounds;
    const Index largest = largest_batch(first), odd = (count_ - first) % world_;
    for (const Index count : {Index{1}, std::clamp<Index>(odd, 1, largest), largest}) {
      rounds.push_back(
          {std::vector(count, world_), costs_.seconds(matrices_[first], {0, world_}, count)});
    }
    for (int size = 2; size < world_; size += 1 + size / 16)
      rounds.push_back(subsets_led_by(first, size));
    if (const Index even = world_ / (count_ - first); even > 1 && even < world_)
      rounds.push_back(subsets_led_by(first, static_cast<int>(even)));
    return rounds;
  }

  // The first matrix gets `size` ranks, and each after it the fewest with which it ends no later.
  [[nodiscard]] Candidate subsets_led_by(Index first, int size) const {
    Candidate round{{size}, costs_.seconds(matrices_[first], {0, size})};
    int next = size;
    for (const MatrixPlacement& matrix : matrices_.subspan(first + 1)) {
      const auto seconds = [&](int ranks) { return costs_.seconds(matrix, {next, ranks}); };
      if (next == world_) break;
      if (size > world_ - next) {
        size = world_ - next;
        if (seconds(size) > round.seconds) break;
      }
      while (size > 1 && seconds(size - 1) <= round.seconds) --size;
      round.seconds = std::max(round.seconds, seconds(size));
      round.sizes.push_back(size);
      next += size;
    }
    return round;
  }

  std::span<const MatrixPlacement> matrices_;
  std::span<const double> alone_;
  const Costs& costs_;
  int world_;
  Index count_;
  std::vector<double> left_;        // by matrix: its time alone, and that of all after it
  std::vector<double> least_left_;  // the same on all ranks, if nothing were lost
  std::vector<Index> alike_;        // how many in a row are like it
  double unsliced_ = 0;             // the longest time of a matrix that must have an owner
};

}  // namespace

std::vector<Round> share_costliest(std::span<const MatrixPlacement> matrices,
                                   std::span<const double> alone, const Costs& costs, int world,
                                   Strategy strategy) {
  if (strategy == Strategy::owner || world == 1) return {};
  const Search search(matrices, alone, costs, world);
  std::vector<Round> rounds;
  auto matrix = matrices.begin();
  for (const Candidate& chosen :
       strategy == Strategy::gram ? search.all_in_batches() : search.quickest()) {
    Round& round = rounds.emplace_back();
    for (int next = 0; const int size : chosen.sizes) {
      round.matrices.emplace_back(*matrix++).ranks = {next, size};
      next = (next + size) % world;
    }
  }
  return rounds;
}

}  // namespace kmuon::detail
