#include <random>

#include "support/views.hpp"

namespace kmuon::test {
namespace {

TEST_SUITE_BEGIN("kernels");

// Takes and borrows at random, in nested scopes. What it has taken must keep its bytes.
void use_arena(detail::Arena& arena, std::mt19937& random, int depth) {
  const detail::Arena::Scope scope(arena);
  const auto size = [&] { return static_cast<Index>(random() % 3000); };
  const auto write = [&](std::byte* start, Index bytes, int value) {
    if (arena.rehearsal == nullptr) std::fill_n(start, bytes, std::byte(value));
  };
  const Index bytes = size();
  std::byte* const own = arena.take(bytes);
  write(own, bytes, depth);
  for (int i = 0; i < 3 && depth > 0; ++i) {
    const Index borrowed = size();
    write(arena.borrow(borrowed), borrowed, 255);
    use_arena(arena, random, depth - 1);
  }
  if (arena.rehearsal == nullptr) CHECK(std::count(own, own + bytes, std::byte(depth)) == bytes);
}

TEST_CASE("an arena needs no more than was rehearsed, and else grows only once") {
  for (unsigned seed = 0; seed < 20; ++seed) {
    int allocations = 0;
    const auto allocations_in_a_call = [&](detail::Arena& arena) {
      std::mt19937 random(seed);
      use_arena(arena, random, 3);
      arena.join_blocks();
      return std::exchange(allocations, 0);
    };
    detail::Rehearsal rehearsal;
    detail::Arena counting(rehearsal);
    allocations_in_a_call(counting);
    for (const Index lent : {rehearsal.bytes, rehearsal.bytes - 64, Index{2048}, Index{0}}) {
      std::vector<std::byte> first(lent);
      detail::Arena arena([&](Index bytes) {
        ++allocations;
        const auto block = std::make_shared<std::vector<std::byte>>(bytes);
        return std::shared_ptr<std::byte>(block, block->data());
      });
      arena.lend(first);
      CHECK((allocations_in_a_call(arena) == 0) == (lent == rehearsal.bytes));
      CHECK(allocations_in_a_call(arena) == 0);
    }
  }
}

}  // namespace
}  // namespace kmuon::test
