#include <chrono>
#include <thread>

#include "support/ranks.hpp"

namespace kmuon::test {
namespace {

TEST_SUITE_BEGIN("ranks");

Kokkos::View<double**, Right> row_of(Index length, const std::function<double(Index)>& entry) {
  return view_of<double>(tabulate(1, length, [&](Index, Index j) { return entry(j); }));
}

bool holds(const Kokkos::View<double**, Right>& row, const std::function<double(Index)>& entry) {
  return dense(row) == dense(row_of(row.extent_int(1), entry));
}

TEST_CASE("every operation gives the right values, whole and in pieces") {
  for (const Index largest : {Index{1} << 30, Index{24}}) {
    for (const Index n : {0, 1, 11}) {
      INFO(largest, " ", n);
      const Communicator comm = world({.deadline_seconds = 120, .largest_message = largest});
      const int me = comm.rank();
      const int w = comm.size();
      const int root = w - 1;
      const auto own = [&](Index length) {
        return row_of(length, [&](Index j) { return 1000 * me + j; });
      };
      const auto sum_at = [&](Index j) { return 500 * w * (w - 1) + w * j; };
      const auto from_each = [&](Index j) { return 1000 * (j / n) + j % n; };

      auto values = own(n);
      comm.all_reduce(Exec{}, values);
      CHECK(holds(values, sum_at));
      comm.all_reduce(Exec{}, values = own(n), Combine::max);
      CHECK(holds(values, [&](Index j) { return 1000 * root + j; }));
      comm.all_reduce(Exec{}, values = own(n), Combine::min);
      CHECK(holds(values, [&](Index j) { return j; }));
      comm.broadcast(Exec{}, values = own(n), root);
      CHECK(holds(values, [&](Index j) { return 1000 * root + j; }));
      comm.reduce_scatter(Exec{}, own(n * w), values = own(n));
      CHECK(holds(values, [&](Index j) { return sum_at(me * n + j); }));
      comm.all_gather(Exec{}, own(n), values = own(n * w));
      CHECK(holds(values, from_each));
      comm.gather(Exec{}, own(n), values = own(me == root ? n * w : 0), root);
      CHECK(holds(values, from_each));
      comm.all_to_all(Exec{}, own(n * w), values = own(n * w));
      CHECK(holds(values, [&](Index j) { return from_each(j) + me * n; }));
      CHECK(comm.collectives() == 8);

      // Round a ring, twice, out of a view that only the request keeps alive.
      const int next = (me + 1) % w;
      const int previous = (me + w - 1) % w;
      Request request = comm.exchange(Exec{}, own(2 * n), {{next, n, n}, {next, 0, n}},
                                      values = own(2 * n), {{previous, 0, n}, {previous, n, n}});
      request.wait();
      CHECK(holds(values, [&](Index j) { return 1000 * previous + (j + n) % (2 * n); }));

      const auto text_of = [&](int rank) {
        return std::string(rank * n * 9, char('a' + rank)) + '\0';
      };
      CHECK(comm.broadcast(text_of(me), root) == text_of(root));
      const std::vector<std::string> texts = comm.gather(text_of(me), root);
      CHECK(std::ssize(texts) == (me == root ? w : 0));
      for (int rank = 0; rank < std::ssize(texts); ++rank) CHECK(texts[rank] == text_of(rank));
    }
  }
}

TEST_CASE("integers are summed as integers") {
  const Communicator comm = world();
  const Kokkos::View<Index*, Kokkos::HostSpace> wide("wide", 1);
  const Kokkos::View<int*, Kokkos::HostSpace> narrow("narrow", 1);
  wide(0) = (Index{1} << 55) + 1;
  narrow(0) = -3;
  comm.all_reduce(Exec{}, wide);
  comm.all_reduce(Exec{}, narrow);
  CHECK(wide(0) == comm.size() * ((Index{1} << 55) + 1));
  CHECK(narrow(0) == -3 * comm.size());
}

TEST_CASE("a split orders each color by its keys") {
  const Communicator comm = world();
  std::vector<int> expected;
  for (int rank = comm.size() - 1; rank >= 0; --rank) {
    if (rank % 2 == comm.rank() % 2) expected.push_back(rank);
  }
  CHECK(comm.split(comm.rank() % 2, -comm.rank()).all_gather(comm.rank()) == expected);
  CHECK_REFUSED("color is -1", comm.split(comm.rank() - 1));
}

TEST_CASE("bad arguments are refused, and leave the communicator usable") {
  const Communicator comm = world();
  const Kokkos::View<double**, Right> values("values", 3, 7);
  CHECK_REFUSED("no rank 99", comm.broadcast(Exec{}, values, 99));
  CHECK_REFUSED("has gaps", comm.all_reduce(Exec{}, Kokkos::subview(values, Kokkos::ALL, 0)));
  CHECK_REFUSED("parts of 21", comm.all_gather(Exec{}, values, row_of(1, [](Index) { return 0; })));
  CHECK_REFUSED("does not fit a view of 21",
                comm.exchange(Exec{}, values, {{0, 20, 2}}, values, {}));
  CHECK_REFUSED("deadline is 0", comm.extend_deadline(0));
  CHECK(std::ssize(comm.all_gather(1)) == comm.size());
}

TEST_CASE(
    "a missed deadline names the operation, poisons, keeps the buffers, and a rebuild cures it") {
  Traffic traffic;
  const Communicator comm = counted(traffic, 0.01);
  {
    const auto patience = comm.extend_deadline(120);
    CHECK(comm.deadline_seconds() == 120);
    comm.barrier();
  }
  CHECK(comm.deadline_seconds() == 0.01);

  traffic.stalled = true;
  const Kokkos::View<float*, Kokkos::HostSpace> from("from", comm.size()), to("to", comm.size());
  CHECK_FAILS(CommunicationError, "all-to-all (collective 2) missed its deadline of 0.01 s",
              comm.all_to_all(Exec{}, from, to));
  CHECK(to.use_count() > 1);
  CHECK(comm.poisoned());
  CHECK_FAILS(CommunicationError, "poisoned: rank", comm.barrier());

  Communicator(comm).rebuild(world());
  CHECK(std::ssize(comm.all_gather(1)) == comm.size());
  if (comm.size() > 1) CHECK_REFUSED("shards stay where they are", comm.rebuild(Communicator{}));
}

TEST_CASE("one rank's failure is every rank's, with its type") {
  const Communicator comm = world();
  const int last = comm.size() - 1;
  const auto fail_on_last = [&] { detail::require<BadFile>(comm.rank() != last, "no such file"); };
  CHECK(message_of<BadFile>([&] { together(comm, fail_on_last); }) ==
        (last == 0 ? "no such file" : detail::concat("rank ", last, ": no such file")));
  CHECK(message_of<Error>([&] { together(comm, [] { throw std::range_error("all"); }); }) == "all");
}

TEST_SUITE_END();

// These end in MPI_Abort or take gigabytes, so each has a run of its own.
TEST_CASE("a stalled rank" * doctest::test_suite("stall") * doctest::skip()) {
  const Communicator comm = world();
  Optimizer optimizer(Exec{}, comm);
  comm.rebuild(world({.deadline_seconds = 2}));
  optimizer.step();
  if (comm.rank() == 1) std::this_thread::sleep_for(std::chrono::hours(1));
  MESSAGE(message_of<CommunicationError>([&] { optimizer.step(); }));
}

TEST_CASE("more than 2^31 elements" * doctest::test_suite("huge") * doctest::skip()) {
  const Communicator comm = world();
  constexpr Index size = (Index{1} << 31) + 5;
  const Kokkos::View<char*, Kokkos::HostSpace> bytes("bytes", size);
  bytes(0) = bytes(size - 1) = static_cast<char>(1 + comm.rank());
  comm.broadcast(Exec{}, bytes, comm.size() - 1);
  CHECK(bytes(0) == comm.size());
  CHECK(bytes(size - 1) == comm.size());
}

}  // namespace
}  // namespace kmuon::test
