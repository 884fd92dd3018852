// A long run makes Q ill-conditioned, which amplifies rounding.
#include <algorithm>
#include <array>
#include <cmath>

#include <kmuon/functions/polar/options.hpp>

namespace kmuon::detail {
namespace {

struct Measured {
  Schedule schedule;
  Scaling scaling;
  std::array<std::string_view, 5> runs;  // a digit a run, for each precision from int16 on
};

// What `./dev bench runs` prints, shortened where `./dev search` breaks the promise.
const std::vector<Measured>& measured_runs() {
  const auto row = [](std::string_view name, std::array<std::string_view, 5> runs,
                      Scaling scaling = Scaling::frobenius) {
    return Measured{Schedule::named(name), scaling, runs};
  };
  static const std::vector all{
      row("jordan", {"32", "11111", "221", "32", "5"}),
      row("classic", {"5", "5", "5", "5", "5"}),
      row("quintic", {"5", "32", "5", "5", "5"}),
      row("you", {"23", "122", "1112", "32", "5"}),
      row("polar-express", {"221", "11111", "11111", "23", "5"}),
      row("cans", {"11111", "11111", "11111", "23", "5"}),
      row("cubic5", {"23", "122", "221", "32", "5"}),
      row("aol", {"22", "1111", "121", "4", "4"}),
      row("aol", {"22", "1111", "1111", "4", "4"}, Scaling::aol),
  };
  return all;
}

// The start of a schedule is as safe as all of it.
const Measured* find_measured(const NewtonSchulz& options, int steps) {
  const Schedule& schedule = schedule_of(options);
  const auto found = std::ranges::find_if(measured_runs(), [&](const Measured& row) {
    for (int step = 0; step < steps; ++step) {
      if (schedule[step] != row.schedule[step]) return false;
    }
    return steps <= row.schedule.default_steps() && options.scaling == row.scaling;
  });
  return found == measured_runs().end() || options.variant ? nullptr : &*found;
}

// Whether the steps lift the rounding of a narrow format to a singular value of its own, as
// `deepseek` does. That shows wherever a matrix does not have full rank.
bool lifts_rounding(const NewtonSchulz& options, int steps) {
  double slope = 1;
  for (int step = 0; step < steps; ++step) slope *= schedule_of(options)[step].a;
  return slope > 3e4 && !options.variant && !tolerance_of(options);
}

// Whether the first step magnifies the rounding of a singular value near 1, as those of
// `polar-express`, `cans` and `cubic5` do. In fp16 that breaks the promise in single steps too.
bool is_steep_at_one(const NewtonSchulz& options) {
  const auto [a, b, c] = schedule_of(options)[0];
  return std::abs(a + 3 * b + 5 * c) > 5 && !options.variant;
}

int longest_unmeasured_run(const NewtonSchulz& options, int steps, Precision precision) {
  if (precision == Precision::fp64) return 5;
  if (size_of(storage_type(precision)) == 2 || lifts_rounding(options, steps)) return 1;
  return (precision == Precision::fp32 ? 3 : 2) - int{is_steep_at_one(options)};
}

}  // namespace

bool keeps_promise(const NewtonSchulz& options, int steps, Precision narrow) {
  if (tolerance_of(options)) return true;  // which has limits of its own
  return !lifts_rounding(options, steps) &&
         (narrow != Precision::fp16 || !is_steep_at_one(options));
}

std::vector<int> default_runs(const NewtonSchulz& options, int steps, Precision precision) {
  const Measured* const found = find_measured(options, steps);
  const int column = static_cast<int>(precision) - static_cast<int>(Precision::int16);
  const int unmeasured = longest_unmeasured_run(options, steps, precision);
  std::vector<int> runs;
  for (int left = steps; left > 0; left -= runs.back())
    runs.push_back(
        std::min(left, found == nullptr ? unmeasured : found->runs.at(column)[runs.size()] - '0'));
  return runs;
}

}  // namespace kmuon::detail
