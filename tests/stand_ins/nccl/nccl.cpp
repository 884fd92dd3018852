// NCCL over MPI, as strict as NCCL's user guide allows it to be:
//
// - A stream does one thing at a time, and only while it is queried.
// - A group's calls go on together. A send ends only once it is received, so that whatever relies
// on
//   buffering hangs. Messages between two ranks match in their order, and must have one size.
// - All ranks make the same collective calls, in the same order.
// - Buffers are device memory. They overlap only in the documented way of being in place.
// - A communicator that does not block is busy after each group, which reaches the stream only
//   later. Until it reports success it takes no call.
// - A copy from or to pageable memory, or freeing memory, would wait for the stream: it is refused.
#include "nccl.h"

#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

struct StandInComm {
  MPI_Comm mpi = MPI_COMM_NULL;
  int rank = 0, size = 0;
  int busy_polls = 0;
  std::function<void()> when_settled{};
  ncclResult_t error = ncclSuccess;
  bool is_aborted = false;
};

struct StandInStream {
  std::deque<std::function<bool()>> work;  // each returns whether it has ended
};

struct StandInEvent {
  std::shared_ptr<bool> has_passed = std::make_shared<bool>(true);
};

namespace stand_in {
namespace {

constexpr int polls_to_settle = 3;
using Signature = std::array<long, 5>;  // the call, count, type, reduction and root

struct Call {
  std::function<void(MPI_Request*)> begin;
  Signature signature{};  // of a collective
  int received_bytes = -1;
};

struct Block {
  std::vector<char> bytes;
  cudaMemoryType type;
};

StandInStream only_stream;
std::map<const char*, Block, std::greater<>> blocks;
std::vector<Call> group;
ncclComm_t group_comm = nullptr;
int group_depth = 0;
bool loses_peer = false;
std::string cause;

cudaMemoryType type_of(const void* at, std::size_t bytes = 1) {
  const auto* const first = static_cast<const char*>(at);
  const auto found = blocks.lower_bound(first);
  const bool within =
      found != blocks.end() && first + bytes <= found->first + found->second.bytes.size();
  return within ? found->second.type : cudaMemoryTypeUnregistered;
}

cudaError_t allocate(void** at, std::size_t bytes, cudaMemoryType type) {
  std::vector<char> memory(bytes, -1);
  char* const first = memory.data();
  blocks.emplace(first, Block{std::move(memory), type});
  *at = first;
  return cudaSuccess;
}

ncclResult_t refuse(const char* why) {
  cause = why;
  return ncclInvalidUsage;
}

std::size_t bytes_of(std::size_t count, ncclDataType_t type) {
  return count * std::array{1, 4, 8, 4, 8}.at(type);
}
MPI_Datatype mpi_type(ncclDataType_t type) {
  return std::array{MPI_BYTE, MPI_INT32_T, MPI_INT64_T, MPI_FLOAT, MPI_DOUBLE}.at(type);
}
MPI_Op mpi_op(ncclRedOp_t op) { return std::array{MPI_SUM, MPI_MIN, MPI_MAX}.at(op); }

struct Buffer {
  const void* at;
  std::size_t bytes;
};

// `offset` is where the smaller buffer lies in the larger, if the call is in place.
ncclResult_t enqueue(ncclComm_t comm, cudaStream_t stream, Buffer from, Buffer to,
                     std::size_t offset, Call call) {
  if (stream != &only_stream) return refuse("an unknown stream");
  if (comm->busy_polls > 0) return refuse("a call while the communicator is busy");
  if (group_depth > 0 && group_comm != nullptr && group_comm != comm)
    return refuse("two communicators in a group");
  for (const Buffer buffer : {from, to}) {
    if (buffer.bytes > 0 && type_of(buffer.at, buffer.bytes) != cudaMemoryTypeDevice)
      return refuse("a buffer that is not device memory");
  }
  if (from.bytes > to.bytes) std::swap(from, to);
  const auto *const small = static_cast<const char*>(from.at), *const large =
                                                                   static_cast<const char*>(to.at);
  if (from.bytes > 0 && small < large + to.bytes && large < small + from.bytes &&
      small != large + offset)
    return refuse("buffers that overlap, and are not in place");
  ncclGroupStart();
  group_comm = comm;
  group.push_back(std::move(call));
  return ncclGroupEnd();
}

// Each call reads a copy of its input, so that MPI need not know of being in place.
template <class Begin>
ncclResult_t collective(ncclComm_t comm, cudaStream_t stream, Buffer from, Buffer to,
                        std::size_t offset, Signature signature, const Begin& begin) {
  const auto with_copy = [=, copy = std::vector<char>()](MPI_Request* request) mutable {
    copy.assign(static_cast<const char*>(from.at), static_cast<const char*>(from.at) + from.bytes);
    begin(copy.data(), request);
  };
  return enqueue(comm, stream, from, to, offset, {with_copy, signature});
}

class Kernel {
 public:
  Kernel(ncclComm_t comm, std::vector<Call> calls) : comm_(comm), calls_(std::move(calls)) {}

  bool advance() {
    if (comm_->is_aborted) return true;
    if (stage_ == 0) compare_calls();
    if (comm_->error != ncclSuccess || !have_ended()) return false;
    if (stage_ == 2) return check_sizes();
    for (std::size_t i = 0; i < signatures_.size(); ++i) {
      if (signatures_[i] != signatures_[i - i % comm_->size])
        comm_->error = refuse("ranks that make different calls");
    }
    if (comm_->error != ncclSuccess) return false;
    requests_.assign(calls_.size(), MPI_REQUEST_NULL);
    for (std::size_t i = 0; i < calls_.size(); ++i) calls_[i].begin(&requests_[i]);
    stage_ = 2;
    return false;
  }

 private:
  void compare_calls() {
    signatures_.reserve(calls_.size() * comm_->size);
    for (const Call& call : calls_) {
      if (call.signature == Signature{}) continue;
      signatures_.resize(signatures_.size() + comm_->size);
      MPI_Iallgather(&call.signature, sizeof(Signature), MPI_BYTE,
                     &signatures_[signatures_.size() - comm_->size], sizeof(Signature), MPI_BYTE,
                     comm_->mpi, &requests_.emplace_back());
    }
    stage_ = 1;
  }

  bool have_ended() {
    int ended = 0;
    statuses_.resize(requests_.size());
    MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &ended, statuses_.data());
    return ended != 0;
  }

  bool check_sizes() {
    for (std::size_t i = 0; i < calls_.size(); ++i) {
      int bytes = -1;
      if (calls_[i].received_bytes >= 0) MPI_Get_count(&statuses_[i], MPI_BYTE, &bytes);
      if (bytes != calls_[i].received_bytes) comm_->error = refuse("a message of another size");
    }
    return comm_->error == ncclSuccess;
  }

  ncclComm_t comm_;
  std::vector<Call> calls_;
  int stage_ = 0;
  std::vector<Signature> signatures_;
  std::vector<MPI_Request> requests_;
  std::vector<MPI_Status> statuses_;
};

// The rank that made the id learns who has which place, and tells the others.
MPI_Comm join(std::array<int, 2> id, int rank, int size) {
  const auto [maker, tag] = id;
  int me = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &me);
  std::vector<int> members(size, me);
  if (me == maker) {
    for (int i = 1; i < size; ++i) {
      int place = 0;
      MPI_Status status;
      MPI_Recv(&place, 1, MPI_INT, MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &status);
      members[place] = status.MPI_SOURCE;
    }
    for (const int member : members) {
      if (member != me) MPI_Send(members.data(), size, MPI_INT, member, tag, MPI_COMM_WORLD);
    }
  } else {
    MPI_Sendrecv(&rank, 1, MPI_INT, maker, tag, members.data(), size, MPI_INT, maker, tag,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
  MPI_Group world = MPI_GROUP_NULL, own = MPI_GROUP_NULL;
  MPI_Comm made = MPI_COMM_NULL;
  MPI_Comm_group(MPI_COMM_WORLD, &world);
  MPI_Group_incl(world, size, members.data(), &own);
  MPI_Comm_create_group(MPI_COMM_WORLD, own, 0, &made);
  MPI_Group_free(&own);
  MPI_Group_free(&world);
  return made;
}

}  // namespace
}  // namespace stand_in

cudaStream_t StandInSpace::cuda_stream() { return &stand_in::only_stream; }
void stand_in_lose_peer() { stand_in::loses_peer = true; }

const char* cudaGetErrorString(cudaError_t) { return "a call that would wait for the stream"; }
cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaMalloc(void** at, std::size_t bytes) {
  return stand_in::allocate(at, bytes, cudaMemoryTypeDevice);
}
cudaError_t cudaMallocHost(void** at, std::size_t bytes) {
  return stand_in::allocate(at, bytes, cudaMemoryTypeHost);
}
cudaError_t cudaFree(void* at) {
  if (!stand_in::only_stream.work.empty()) return cudaErrorInvalidValue;
  stand_in::blocks.erase(static_cast<char*>(at));
  return cudaSuccess;
}
cudaError_t cudaFreeHost(void* at) { return cudaFree(at); }

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* at) {
  attributes->type = stand_in::type_of(at);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const bool up = kind == cudaMemcpyHostToDevice;
  if (stand_in::type_of(up ? from : to, bytes) != cudaMemoryTypeHost ||
      stand_in::type_of(up ? to : from, bytes) != cudaMemoryTypeDevice)
    return cudaErrorInvalidValue;
  stream->work.emplace_back([=] {
    std::memcpy(to, from, bytes);
    return true;
  });
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  *event = new StandInEvent;
  return cudaSuccess;
}
cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  event->has_passed = std::make_shared<bool>(false);
  stream->work.emplace_back([flag = event->has_passed] { return *flag = true; });
  return cudaSuccess;
}
cudaError_t cudaEventQuery(cudaEvent_t event) {
  cudaStreamQuery(&stand_in::only_stream);
  return *event->has_passed ? cudaSuccess : cudaErrorNotReady;
}
cudaError_t cudaStreamQuery(cudaStream_t stream) {
  while (!stream->work.empty() && stream->work.front()()) stream->work.pop_front();
  return stream->work.empty() ? cudaSuccess : cudaErrorNotReady;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "a peer has died" : stand_in::cause.c_str();
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  static int made = 0;
  std::array numbers{0, ++made};
  MPI_Comm_rank(MPI_COMM_WORLD, numbers.data());
  std::memcpy(id->internal, &numbers, sizeof numbers);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  if (config->blocking != 0) return stand_in::refuse("a communicator that blocks");
  std::array<int, 2> numbers{};
  std::memcpy(&numbers, id.internal, sizeof numbers);
  static std::deque<StandInComm> all;  // a kernel may outlive an aborted one
  *comm = &all.emplace_back(
      StandInComm{stand_in::join(numbers, rank, size), rank, size, stand_in::polls_to_settle});
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  if (comm->is_aborted) return stand_in::refuse("a communicator that is gone");
  if (comm->busy_polls > 0) --comm->busy_polls;
  if (comm->busy_polls == 0 && comm->when_settled) std::exchange(comm->when_settled, nullptr)();
  *state = comm->busy_polls > 0 ? ncclInProgress : comm->error;
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  comm->busy_polls = stand_in::polls_to_settle;
  return ncclInProgress;
}
ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  MPI_Comm_free(&comm->mpi);
  return ncclCommAbort(comm);
}
ncclResult_t ncclCommAbort(ncclComm_t comm) {
  comm->is_aborted = true;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++stand_in::group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (--stand_in::group_depth > 0 || stand_in::group.empty()) return ncclSuccess;
  StandInComm* const comm = std::exchange(stand_in::group_comm, nullptr);
  const auto kernel = std::make_shared<stand_in::Kernel>(comm, std::exchange(stand_in::group, {}));
  comm->busy_polls = stand_in::polls_to_settle;
  comm->when_settled = [comm, kernel] {
    if (std::exchange(stand_in::loses_peer, false)) comm->error = ncclRemoteError;
    stand_in::only_stream.work.emplace_back([kernel] { return kernel->advance(); });
  };
  return ncclInProgress;
}

ncclResult_t ncclAllReduce(const void* from, void* to, std::size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  using namespace stand_in;
  const int n = static_cast<int>(count);
  return collective(comm, stream, {from, bytes_of(n, type)}, {to, bytes_of(n, type)}, 0,
                    {1, n, type, op}, [=](void* terms, MPI_Request* request) {
                      MPI_Iallreduce(terms, to, n, mpi_type(type), mpi_op(op), comm->mpi, request);
                    });
}

ncclResult_t ncclReduceScatter(const void* from, void* to, std::size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  using namespace stand_in;
  const int n = static_cast<int>(count);
  const std::size_t block = bytes_of(n, type);
  return collective(comm, stream, {from, comm->size * block}, {to, block}, comm->rank * block,
                    {3, n, type, op}, [=](void* terms, MPI_Request* request) {
                      MPI_Ireduce_scatter_block(terms, to, n, mpi_type(type), mpi_op(op), comm->mpi,
                                                request);
                    });
}

ncclResult_t ncclBroadcast(const void* from, void* to, std::size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream) {
  using namespace stand_in;
  const int n = static_cast<int>(count);
  const std::size_t given = comm->rank == root ? bytes_of(n, type) : 0;
  return collective(comm, stream, {from, given}, {to, bytes_of(n, type)}, 0, {4, n, type, 0, root},
                    [=](void* copy, MPI_Request* request) {
                      std::copy_n(static_cast<char*>(copy), given, static_cast<char*>(to));
                      MPI_Ibcast(to, n, mpi_type(type), root, comm->mpi, request);
                    });
}

ncclResult_t ncclAllGather(const void* from, void* to, std::size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  using namespace stand_in;
  const int n = static_cast<int>(count);
  const std::size_t block = bytes_of(n, type);
  return collective(comm, stream, {from, block}, {to, comm->size * block}, comm->rank * block,
                    {5, n, type}, [=](void* own, MPI_Request* request) {
                      MPI_Iallgather(own, n, mpi_type(type), to, n, mpi_type(type), comm->mpi,
                                     request);
                    });
}

ncclResult_t ncclSend(const void* from, std::size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  const std::size_t bytes = stand_in::bytes_of(count, type);
  const auto begin = [=](MPI_Request* request) {
    MPI_Issend(from, static_cast<int>(bytes), MPI_BYTE, peer, 0, comm->mpi, request);
  };
  return stand_in::enqueue(comm, stream, {from, bytes}, {}, 0, {begin});
}

ncclResult_t ncclRecv(void* to, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  const std::size_t bytes = stand_in::bytes_of(count, type);
  const auto begin = [=](MPI_Request* request) {
    MPI_Irecv(to, static_cast<int>(bytes), MPI_BYTE, peer, 0, comm->mpi, request);
  };
  return stand_in::enqueue(comm, stream, {}, {to, bytes}, 0, {begin, {}, static_cast<int>(bytes)});
}
