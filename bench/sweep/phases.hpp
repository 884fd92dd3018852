// Where a call's time goes, as a Kokkos tool hears it.
#pragma once

#include <functional>
#include <map>
#include <string>

namespace kmuon::bench {

/// Each phase's share of the calling thread's time, without that of the phases inside it. What lies
/// in none, such as the wait for other threads, is "other". It repeats `work` for about `seconds`.
std::map<std::string, double> shares_of_phases(const std::function<void()>& work, double seconds);

}  // namespace kmuon::bench
