// Matrices whose rounding errors line up: sums of a few structured terms, and small changes to
// them.
#pragma once

#include <iosfwd>
#include <random>

#include "support/dense.hpp"

namespace kmuon::test {

using Random = std::mt19937_64;

/// One structured matrix, with a Frobenius norm of 10^level, inside a rectangle of the whole. But
/// `fading` adds nothing: it weakens some rows or columns of the terms before it, down to zeros.
struct Term {
  enum Kind : std::uint8_t { constant, few_values, diagonal, cluster, repeats, fading } kind;
  double level;
  double sign;
  // As shares of the sides, so that a term survives a change of shape. It has at least one entry.
  double top, left, height, width;
  int count;  // of distinct values or lines, or of equal singular values
  unsigned seed;
};

struct Structured {
  Index rows;
  Index cols;
  std::vector<Term> terms;

  /// Entries that a float holds exactly.
  [[nodiscard]] Dense matrix() const;
};

/// As C++, so that a finding can be pasted into a test.
std::ostream& operator<<(std::ostream& out, const Structured& input);

/// Equal entries in all rows but those that `fast` samples. It is deflated, and then fails the
/// probe.
Dense hidden_ties();
/// A matrix of 74 × 227, one of whose weak pairs is moved by rounding R to fp16.
Dense moved_weak_pair();

/// The range of the short side. The long one is up to four times that.
struct Sides {
  Index least;
  Index most;
};

Structured random_input(Random& random, Sides sides);
Structured neighbour(Structured input, Random& random, Sides sides);

}  // namespace kmuon::test
