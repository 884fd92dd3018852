#pragma once

namespace kmuon::bench {

/// `kmuon_bench --dry-run`, with that flag as the first argument. Returns the exit status.
int dry_run(int argc, const char* const* argv);

}  // namespace kmuon::bench
