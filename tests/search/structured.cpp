#include "structured.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <iomanip>
#include <numbers>
#include <ostream>

#include "support/reference.hpp"

namespace kmuon::test {
namespace {

constexpr std::size_t most_terms = 5;

// The standard's distributions differ between libraries, and a seed must mean the same everywhere.
double uniform(Random& random, double low = 0, double high = 1) {
  return low + (high - low) * std::ldexp(static_cast<double>(random() >> 11), -53);
}

bool one_in(Random& random, unsigned count) { return random() % count == 0; }

double log_uniform(Random& random, double low, double high) {
  return low * std::pow(high / low, uniform(random));
}

// A few values in a pattern that repeats down the rows, along the columns, or both.
Dense few_values(Index rows, Index cols, const Term& term) {
  Random random(term.seed);
  std::vector<double> values(2 + term.count % 5);
  for (double& value : values) value = uniform(random, -0.5, 1);
  const auto period = [&](Index side) {
    return static_cast<Index>(log_uniform(random, 1, 2 * static_cast<double>(side)));
  };
  Dense tile{period(rows), period(cols)};
  for (double& entry : tile.values) entry = values[random() % values.size()];
  return tabulate(rows, cols, [&](Index i, Index j) { return tile(i % tile.rows, j % tile.cols); });
}

// Cosines are orthonormal, so all singular values of this sum of their products are equal.
Dense cluster(Index rows, Index cols, const Term& term) {
  const Index count = std::clamp<Index>(term.count, 1, std::min(rows, cols));
  const auto cosines = [&](Index side) {
    return tabulate(count, side, [&](Index k, Index i) {
      const auto wave = static_cast<double>((k + term.seed % 4) % side);
      const double phase = (static_cast<double>(i) + 0.5) / static_cast<double>(side);
      return wave == 0 ? std::sqrt(0.5) : std::cos(std::numbers::pi * wave * phase);
    });
  };
  return blas_product(transpose(cosines(rows)), cosines(cols));
}

// A few random rows, or columns, again and again.
Dense repeats(Index rows, Index cols, const Term& term) {
  const bool of_rows = term.seed % 2 == 0;
  Random random(term.seed);
  Dense tile{of_rows ? term.count : rows, of_rows ? cols : term.count};
  for (double& entry : tile.values) entry = uniform(random, -1, 1) + uniform(random, -1, 1);
  return tabulate(rows, cols, [&](Index i, Index j) { return tile(i % tile.rows, j % tile.cols); });
}

// As under dead units.
void fade(Dense& sum, const Term& term) {
  const double factor = term.sign < 0 ? 0 : std::pow(1e-3, 1 - std::min(term.level, 0.0) / 1.5);
  const Index period = 2 + term.count % 7;
  for (Index i = 0; i < sum.rows; ++i) {
    for (Index j = 0; j < sum.cols; ++j)
      sum(i, j) *= (term.seed % 2 == 0 ? i : j) % period == 1 ? factor : 1;
  }
}

Dense pattern(Index rows, Index cols, const Term& term) {
  if (term.kind == Term::constant) return filled(rows, cols, 1);
  if (term.kind == Term::few_values) return few_values(rows, cols, term);
  if (term.kind == Term::cluster) return cluster(rows, cols, term);
  if (term.kind == Term::repeats) return repeats(rows, cols, term);
  return tabulate(rows, cols, [](Index i, Index j) { return i == j; });
}

// Whole sides and single lines are as likely as anything between.
double random_share(Random& random) {
  if (one_in(random, 2)) return 1;
  return one_in(random, 2) ? uniform(random) : log_uniform(random, 1e-3, 1);
}

Term random_term(Random& random, double level) {
  const auto corner = [&] { return one_in(random, 2) ? 0 : uniform(random); };
  return {static_cast<Term::Kind>(random() % 6),
          level,
          one_in(random, 4) ? -1.0 : 1.0,
          corner(),
          corner(),
          random_share(random),
          random_share(random),
          static_cast<int>(log_uniform(random, 1, 400)),
          static_cast<unsigned>(random() % 1000)};
}

Structured within(Sides sides, Structured input) {
  const bool tall = input.rows > input.cols;
  Index& short_side = tall ? input.cols : input.rows;
  Index& long_side = tall ? input.rows : input.cols;
  short_side = std::clamp(short_side, sides.least, sides.most);
  long_side = std::clamp(long_side, short_side, 4 * short_side);
  return input;
}

void nudge(Term& term, Random& random) {
  const double size = log_uniform(random, 1e-4, 0.5) * (one_in(random, 2) ? 1 : -1);
  const std::array shares{&term.top, &term.left, &term.height, &term.width};
  if (one_in(random, 2)) {
    term.level += size;
  } else if (one_in(random, 4)) {
    term.count = std::max(1, term.count + static_cast<int>(std::lround(size * 4 * term.count)));
    term.seed += static_cast<unsigned>(one_in(random, 2));
  } else {
    double& share = *shares.at(random() % shares.size());
    share = std::clamp(share + std::copysign(std::sqrt(std::abs(size)), size) / 4, 0.0, 1.0);
  }
}

}  // namespace

Dense Structured::matrix() const {
  Dense sum{rows, cols};
  const auto part = [](double share, Index side) {
    return static_cast<Index>(share * static_cast<double>(side));
  };
  for (const Term& term : terms) {
    if (term.kind == Term::fading) {
      fade(sum, term);
      continue;
    }
    const Dense block = pattern(std::max<Index>(1, part(term.height, rows)),
                                std::max<Index>(1, part(term.width, cols)), term);
    const Index top = part(term.top, rows - block.rows), left = part(term.left, cols - block.cols);
    const double factor = term.sign * std::pow(10, term.level) / norm(block);
    for (Index i = 0; i < block.rows; ++i) {
      for (Index j = 0; j < block.cols; ++j) sum(top + i, left + j) += factor * block(i, j);
    }
  }
  for (double& entry : sum.values) entry = static_cast<float>(entry);
  return sum;
}

std::ostream& operator<<(std::ostream& out, const Structured& input) {
  constexpr std::array kinds{"constant", "few_values", "diagonal", "cluster", "repeats", "fading"};
  const std::streamsize precision = out.precision(17);
  out << '{' << input.rows << ", " << input.cols << ", {";
  for (const Term& t : input.terms) {
    out << "\n  {Term::" << kinds.at(t.kind);
    for (const double number : {t.level, t.sign, t.top, t.left, t.height, t.width})
      out << ", " << number;
    out << ", " << t.count << ", " << t.seed << "},";
  }
  out.precision(precision);
  return out << "}}";
}

Dense hidden_ties() {
  const Dense gaussian = noise(256, 200, 1);
  return tabulate(256, 560, [&](Index i, Index j) -> double {
    if (i % 16 == 0) return j < 200 ? gaussian(i, j) / 8 : 0;
    const Index k = j - 200;
    return (k >= 0 && k < 300 ? 1 : 0) + (k == 0 && i < 142 ? 3 : 0) + (k == i && i < 104 ? 6 : 0);
  });
}

Dense moved_weak_pair() {
  const Structured finding{
      74,
      227,
      {{Term::constant, 0.00030369874581397571, 1, 0.58774, 0.904207, 0.137186, 0.970689, 128, 108},
       {Term::constant, -0.14920033248024703, -1, 0.153696, 0.0562026, 0.0193148, 1, 10, 197},
       {Term::cluster, -3.0928976598647675, -1, 0.0501629, 0.111494, 0.866932, 1, 2, 608},
       {Term::cluster, -3.3493258608674754, 1, 0.504483, 0.697697, 0.0147787, 0.992573, 35, 6}}};
  return finding.matrix();
}

Structured random_input(Random& random, Sides sides) {
  const double side =
      log_uniform(random, static_cast<double>(sides.least), static_cast<double>(sides.most + 1));
  const double aspect = one_in(random, 5) ? 1 : log_uniform(random, 1, 4);
  Structured input{static_cast<Index>(side), static_cast<Index>(side * aspect), {}};
  if (one_in(random, 4)) std::swap(input.rows, input.cols);
  if (one_in(random, 2)) {
    input.terms.push_back(random_term(random, 0));
    while (input.terms.size() < most_terms && !one_in(random, 4))
      input.terms.push_back(random_term(random, uniform(random, -3, 0)));
    return within(sides, input);
  }
  // A few large singular values make the errors, and many small ones amplify them.
  for (std::size_t large = 1 + random() % 3; input.terms.size() < large;) {
    input.terms.push_back(random_term(random, uniform(random, -0.5, 0)));
    input.terms.back().kind = one_in(random, 3) ? Term::few_values : Term::constant;
  }
  const double share = uniform(random, 0.3, 1);
  input.terms.push_back({one_in(random, 2) ? Term::diagonal : Term::cluster,
                         uniform(random, -1.5, -0.2), 1, 0, 0, share, 1,
                         static_cast<int>(share * side), 0});
  return within(sides, input);
}

Structured neighbour(Structured input, Random& random, Sides sides) {
  std::vector<Term>& terms = input.terms;
  const auto chosen = terms.begin() + static_cast<Index>(random() % terms.size());
  if (one_in(random, 8)) {
    (one_in(random, 2) ? input.rows : input.cols) += static_cast<Index>(random() % 17) - 8;
  } else if (one_in(random, 8) && terms.size() < most_terms) {
    terms.push_back(random_term(random, uniform(random, -4, 0)));
  } else if (one_in(random, 16) && terms.size() > 1) {
    terms.erase(chosen);
  } else {
    nudge(*chosen, random);
  }
  return within(sides, input);
}

}  // namespace kmuon::test
