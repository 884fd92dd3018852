// A step's phases, as a Kokkos tool hears them.
#include <set>
#include <thread>

#include "support/ranks.hpp"

namespace kmuon::test {
namespace {

/// Each region with those around it, as "outer > inner". All must be the calling thread's.
std::set<std::string> nested_regions(const std::function<void()>& work) {
  namespace tools = Kokkos::Tools::Experimental;
  static std::set<std::string> heard;
  static std::vector<std::string> open;
  static std::thread::id caller;
  static std::atomic<int> strangers;
  caller = std::this_thread::get_id();
  const tools::EventSet before = tools::get_callbacks();
  tools::set_push_region_callback([](const char* name) {
    if (std::this_thread::get_id() != caller) return void(++strangers);
    const std::string own =
        std::string(name).substr(std::string_view(name).starts_with("kmuon::") ? 7 : 0);
    heard.insert(open.emplace_back(open.empty() ? own : open.back() + " > " + own));
  });
  tools::set_pop_region_callback([] {
    if (std::this_thread::get_id() == caller) open.pop_back();
  });
  work();
  tools::set_callbacks(before);
  CHECK(open.empty());
  CHECK(strangers == 0);
  return std::exchange(heard, {});
}

TEST_SUITE_BEGIN("ranks");

TEST_CASE("each phase of a step is a region, also where threads take whole matrices") {
  const Communicator comm = world();
  for (const Shape& shape : {Shape{4 * comm.size(), 40, 72}, Shape{1, 40, 72 * comm.size()}}) {
    const Partition partition = Partition::cols(shape);
    const auto shard = [&] {
      return Array(shape).set(noise(1, shape.size(), 1).values).shard(partition, comm.place());
    };
    const Array w = shard(), g = shard();
    const bool is_shared = shape[0] == 1;
    Optimizer<Exec> optimizer(Exec{}, comm);
    optimizer.distribution().strategy = is_shared ? Strategy::gram : Strategy::owner;
    const Muon muon{.ns = {.precision = Precision::fp32,
                           .deflation = is_shared ? Deflation::off : Deflation::on}};
    optimizer.add(optimizer.add_group(muon), "w", w.ref, g.ref, partition, {.fold = Fold::stack});
    const std::set<std::string> heard = nested_regions([&] { optimizer.step(); });

    const std::string iteration =
        is_shared ? "update > matrices > " : "update > matrices > deflation > ";
    std::vector<std::string> expected{"check",
                                      "update > elementwise",
                                      "update > matrices > load",
                                      iteration + "gram",
                                      iteration + "polynomial",
                                      iteration + "last_product",
                                      "update > matrices > store"};
    if (comm.size() > 1) {
      expected.insert(expected.end(), {"update > transfer::gather", "update > transfer::scatter"});
      if (is_shared) expected.push_back(iteration + "gram > transfer::shared");
    }
    for (const std::string& region : expected) CHECK_MESSAGE(heard.contains(region), region);
    CHECK(std::ranges::all_of(heard, [](const std::string& region) {
      return region.starts_with("check") || region.starts_with("update");
    }));
  }
}

}  // namespace
}  // namespace kmuon::test
