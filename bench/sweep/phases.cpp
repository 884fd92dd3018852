#include "phases.hpp"

#include "../workloads.hpp"

namespace kmuon::bench {
namespace {

struct Listener {
  std::vector<std::string> open{"other"};
  std::map<std::string, double> seconds;
  Kokkos::Timer since_last;

  void charge() {
    if constexpr (!detail::runs_on_host<Exec>) Exec{}.fence();
    seconds[open.back()] += since_last.seconds();
  }
  void enter(std::string_view region) {
    charge();
    constexpr std::string_view prefix = "kmuon::";
    const bool is_phase = region.starts_with(prefix) && region != "kmuon::matrices";
    open.emplace_back(is_phase ? region.substr(prefix.size()) : open.back());
    since_last.reset();
  }
  void leave() {
    charge();
    open.pop_back();
    since_last.reset();
  }
};

}  // namespace

std::map<std::string, double> shares_of_phases(const std::function<void()>& work, double seconds) {
  namespace tools = Kokkos::Tools::Experimental;
  if (Kokkos::Tools::profileLibraryLoaded()) return {};  // the user's own tool keeps its regions
  static std::optional<Listener> current;                // Kokkos takes plain functions
  Listener& listener = current.emplace();
  struct Listening {
    tools::EventSet before = tools::get_callbacks();
    ~Listening() { tools::set_callbacks(before); }
  } const listening;
  tools::set_push_region_callback([](const char* region) { current->enter(region); });
  tools::set_pop_region_callback([] { current->leave(); });
  const Kokkos::Timer all;
  do {
    work();
  } while (all.seconds() < seconds);
  listener.charge();
  double total = 0;
  for (const auto& [phase, own] : listener.seconds) total += own;
  for (auto& [phase, own] : listener.seconds) own /= total;
  return listener.seconds;
}

}  // namespace kmuon::bench
