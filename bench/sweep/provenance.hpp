// What a sweep has run on, and with.
#pragma once

#include <map>
#include <string>

namespace kmuon::bench {

using Facts = std::map<std::string, std::string>;

Facts facts_of(const std::string& machine);

}  // namespace kmuon::bench
