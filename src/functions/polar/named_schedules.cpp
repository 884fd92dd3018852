#include <algorithm>

#include <kmuon/core/names.hpp>
#include <kmuon/functions/polar/schedule.hpp>

namespace kmuon {
namespace {

struct Named {
  std::string_view name;
  Schedule schedule;
  double safety = 1;
  int steps = 0;  // if not the schedule's own
};

Schedule deepseek() {
  std::vector entries(8, Schedule()[0]);
  entries.resize(10, {2, -1.5, 0.5});
  return Schedule(entries);
}

const std::vector<Named>& named_schedules() {
  static const std::vector<Named> all{
      {"jordan", {}},
      {"classic", {{1.5, -0.5, 0}}},
      {"quintic", {detail::quintic_step}},
      {"you",
       {{4.0848, -6.8946, 2.9270},
        {3.9505, -6.3029, 2.6377},
        {3.7418, -5.5913, 2.3037},
        {2.8769, -3.1427, 1.2046},
        {2.8366, -3.0525, 1.2012}}},
      {"polar-express", Schedule::generate(8, 1e-3), 1.05, 5},  // its eighth step is `quintic`
      {"cans",
       {{8.4703, -25.1081, 18.6293},
        {4.1828, -3.1087, 0.5806},
        {3.9619, -2.9541, 0.5630},
        {3.2866, -2.4647, 0.5074},
        {2.2737, -1.6447, 0.4162}},
       1.01},
      {"deepseek", deepseek()},
      {"cubic5",
       {{3.3656576, -3.3420992, 0},
        {2.5744352, -1.4957376, 0},
        {2.5368962, -1.4312570, 0},
        {2.4418906, -1.2764040, 0},
        {2.2230472, -0.9630650, 0}}},
      {"aol",
       {{4.6051, -9.6552, 5.6769},
        {4.7505, -6.0861, 2.1790},
        {2.7763, -2.3190, 0.5523},
        {2.4231, -2.2861, 0.8193}}}};
  return all;
}

}  // namespace

std::vector<std::string_view> Schedule::names() {
  std::vector<std::string_view> names(named_schedules().size());
  std::ranges::transform(named_schedules(), names.begin(), &Named::name);
  return names;
}

Schedule Schedule::named(std::string_view name, std::optional<double> safety) {
  const auto found = std::ranges::find(named_schedules(), name, &Named::name);
  if (found == named_schedules().end()) {
    throw InvalidArgument(detail::concat("unknown schedule ", detail::Quoted{name},
                                         "; expected one of ", detail::joined(names())));
  }
  Schedule schedule = found->schedule.with_safety(safety.value_or(found->safety));
  if (found->steps > 0) schedule.default_steps_ = found->steps;
  return schedule;
}

}  // namespace kmuon
