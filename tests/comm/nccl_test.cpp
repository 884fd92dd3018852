// What only the stand-in can show. The suite "ranks" runs over it too.
#include "support/ranks.hpp"

#ifdef KMUON_NCCL_STAND_IN

namespace kmuon::test {
namespace {

TEST_SUITE_BEGIN("nccl");

struct DeviceFloats {
  Kokkos::View<float*, Kokkos::HostSpace, Kokkos::MemoryTraits<Kokkos::Unmanaged>> view;

  explicit DeviceFloats(int count, float value) {
    void* memory = nullptr;
    cudaMalloc(&memory, count * sizeof(float));
    view = decltype(view)(static_cast<float*>(memory), count);
    std::fill_n(view.data(), count, value);
  }
};

Communicator alone_over_nccl() {
  return Communicator(NcclTransport(StandInSpace{}, Communicator{}), 0.05);
}

bool is_stream_idle() { return cudaStreamQuery(StandInSpace::cuda_stream()) == cudaSuccess; }

TEST_CASE("device memory goes as it lies" * doctest::skip()) {
  const Communicator comm = world();
  const int w = comm.size(), me = comm.rank();
  const DeviceFloats whole(3 * w, 1), part(3, 0);
  const auto region = [](const DeviceFloats& floats) {
    return detail::region_of<true>(Exec{}, floats.view);
  };
  detail::channel_of(comm).reduce_scatter(region(whole), NumberType::fp32, 12, region(part));
  CHECK(part.view(0) == w);
  CHECK(part.view(2) == w);
  whole.view(3 * me) = static_cast<float>(me);
  detail::channel_of(comm).all_gather(region(whole), 12);
  for (int rank = 0; rank < w; ++rank) CHECK(whole.view(3 * rank) == rank);
}

TEST_CASE("a message that is never sent misses its deadline, and frees the stream" *
          doctest::skip()) {
  const Communicator comm = alone_over_nccl();
  const DeviceFloats floats(4, 0);
  CHECK_FAILS(CommunicationError, "send and receive (exchange 1) missed its deadline of 0.05 s",
              comm.exchange(Exec{}, floats.view, {}, floats.view, {{0, 0, 4}}));
  CHECK(comm.poisoned());
  CHECK(is_stream_idle());
}

TEST_CASE("a peer's death is told without waiting for the deadline" * doctest::skip()) {
  const Communicator comm = alone_over_nccl();
  const auto patience = comm.extend_deadline(3600);
  stand_in_lose_peer();
  CHECK_FAILS(CommunicationError, "(collective 1) failed: NCCL returned a peer has died",
              comm.barrier());
  CHECK(is_stream_idle());
}

TEST_CASE("the stand-in refuses what NCCL forbids" * doctest::skip()) {
  const DeviceFloats from(4, 0), to(4, 0);
  CHECK_FAILS(CommunicationError, "a message of another size",
              alone_over_nccl().exchange(Exec{}, from.view, {{0, 0, 3}}, to.view, {{0, 0, 4}}));
  CHECK(is_stream_idle());
  CHECK_FAILS(CommunicationError, "buffers that overlap",
              alone_over_nccl().reduce_scatter(Exec{}, Kokkos::subview(from.view, std::pair(0, 3)),
                                               Kokkos::subview(from.view, std::pair(1, 4))));
  CHECK_REFUSED("needs a CUDA or a HIP execution space", NcclTransport(Exec{}, Communicator{}));
}

TEST_SUITE_END();

}  // namespace
}  // namespace kmuon::test

#endif
