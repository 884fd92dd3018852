// The communicator does not block, so that no call here can outlast a deadline. A group is then on
// the stream only once NCCL reports it, and nothing else may be queued before that.
#include <kmuon/comm/nccl.hpp>

#include <algorithm>
#include <array>
#include <vector>

#include <kmuon/comm/agreement.hpp>
#include <kmuon/core/memory.hpp>
#include <kmuon/kernels/gpu/nccl.hpp>

#define KMUON_NCCL(function, ...) check_nccl(function(__VA_ARGS__), #function)
#define KMUON_RUNTIME(name, ...) check_runtime(KMUON_GPU(name)(__VA_ARGS__), #name)

namespace kmuon {
namespace {

using Bytes = std::span<std::byte>;
using detail::block_of;

// Returns whether the call has ended.
bool check_nccl(ncclResult_t code, const char* function) {
  detail::require<CommunicationError>(code == ncclSuccess || code == ncclInProgress, function,
                                      " returned ", ncclGetErrorString(code));
  return code == ncclSuccess;
}

void check_runtime(KMUON_GPU(Error_t) code, const char* name) {
  detail::require<CommunicationError>(code == KMUON_GPU(Success), "the GPU's ", name, " returned ",
                                      KMUON_GPU(GetErrorString)(code));
}

bool is_on_device(Bytes bytes) {
  detail::PointerAttributes attributes{};
  if (KMUON_GPU(PointerGetAttributes)(&attributes, bytes.data()) != KMUON_GPU(Success)) {
    std::ignore = KMUON_GPU(GetLastError)();  // ROCm before 6 fails on memory that it does not know
    return false;
  }
  return attributes.type == KMUON_GPU(MemoryTypeDevice) ||
         attributes.type == KMUON_GPU(MemoryTypeManaged);
}

ncclDataType_t nccl_type(NumberType type) {
  return std::array{ncclInt32, ncclInt64, ncclFloat32, ncclFloat64}.at(static_cast<int>(type));
}

// Device memory that stands in for the host's. The copies go by way of pinned memory, because one
// from or to any other would wait for the stream.
class Stage {
 public:
  std::byte* device = nullptr;
  std::byte* pinned = nullptr;

  Stage() = default;
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  ~Stage() { release(); }

  void reserve(Index bytes) {
    if (bytes <= capacity_) return;
    release();
    KMUON_RUNTIME(Malloc, reinterpret_cast<void**>(&device), bytes);
    check_runtime(detail::allocate_pinned(reinterpret_cast<void**>(&pinned), bytes), "MallocHost");
    capacity_ = bytes;
  }

 private:
  void release() {
    if (device != nullptr) std::ignore = KMUON_GPU(Free)(std::exchange(device, nullptr));
    if (pinned != nullptr) std::ignore = detail::free_pinned(std::exchange(pinned, nullptr));
    capacity_ = 0;
  }

  Index capacity_ = 0;
};

// What an operation reads or writes.
struct Argument {
  Bytes bytes;
  bool is_read;
  bool is_written;
};

}  // namespace

class NcclTransport::Link : public std::enable_shared_from_this<Link> {
 public:
  Link(void* queue, double deadline_seconds)
      : stream(static_cast<KMUON_GPU(Stream_t)>(queue)), deadline_seconds_(deadline_seconds) {
    KMUON_RUNTIME(EventCreateWithFlags, &event_, KMUON_GPU(EventDisableTiming));
  }
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;

  // A destructor has nobody to tell of a failure.
  ~Link() {
    ncclResult_t state = ncclInProgress;
    const auto has_ended = [&] {
      return ncclCommGetAsyncError(comm, &state) != ncclSuccess || state != ncclInProgress;
    };
    if (comm != nullptr && phase_ == Phase::idle) {
      std::ignore = ncclCommFinalize(comm);
      detail::finishes_within(has_ended, deadline_seconds_);
      if (state == ncclSuccess) std::ignore = ncclCommDestroy(std::exchange(comm, nullptr));
    }
    abort();
    std::ignore = KMUON_GPU(EventDestroy)(event_);
  }

  /// Returns whether all ranks joined in time.
  bool join(const ncclUniqueId& id, Place place) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    phase_ = Phase::queuing;
    KMUON_NCCL(ncclCommInitRankConfig, &comm, place.world, id, place.rank, &config);
    if (!detail::finishes_within([this] { return has_settled(); }, deadline_seconds_)) return false;
    phase_ = Phase::idle;
    return true;
  }

  /// `calls` gets the arguments in device memory, and makes the calls of one group.
  template <class Calls>
  Poll start(std::span<const Argument> arguments, const Calls& calls) {
    detail::require<Error>(phase_ == Phase::idle, "NCCL has another operation under way");
    phase_ = Phase::queuing;
    const std::vector<Bytes> placed = place(arguments);
    check_nccl(ncclGroupStart(), "ncclGroupStart");
    try {
      calls(placed);
    } catch (...) {
      std::ignore = ncclGroupEnd();  // or this thread's later calls would join the group
      throw;
    }
    check_nccl(ncclGroupEnd(), "ncclGroupEnd");
    return [self = shared_from_this(), has_ended = false]() mutable {
      return has_ended = has_ended || self->advance();
    };
  }

  void abort() {
    if (comm != nullptr) std::ignore = ncclCommAbort(std::exchange(comm, nullptr));
  }

  ncclComm_t comm = nullptr;
  KMUON_GPU(Stream_t) stream;

 private:
  enum class Phase : std::uint8_t { idle, queuing, running };

  struct Staged {
    Argument argument;
    Index offset;
  };

  std::vector<Bytes> place(std::span<const Argument> arguments) {
    std::vector<Bytes> placed;
    std::vector<std::size_t> numbers;
    staged_.clear();
    Index end = 0;
    for (const Argument& argument : arguments) {
      placed.push_back(argument.bytes);
      if (argument.bytes.empty() || is_on_device(argument.bytes)) continue;
      numbers.push_back(placed.size() - 1);
      staged_.push_back({argument, end});
      end += detail::round_up(std::ssize(argument.bytes), detail::cache_line);
    }
    stage_.reserve(end);
    for (auto number = numbers.begin(); const auto& [argument, offset] : staged_) {
      placed[*number++] = {stage_.device + offset, argument.bytes.size()};
      if (!argument.is_read) continue;
      std::ranges::copy(argument.bytes, stage_.pinned + offset);
      KMUON_RUNTIME(MemcpyAsync, stage_.device + offset, stage_.pinned + offset,
                    argument.bytes.size(), KMUON_GPU(MemcpyHostToDevice), stream);
    }
    return placed;
  }

  // It throws for a failure that NCCL has noticed since, such as a peer's death.
  [[nodiscard]] bool has_settled() const {
    ncclResult_t state = ncclSuccess;
    KMUON_NCCL(ncclCommGetAsyncError, comm, &state);
    return check_nccl(state, "NCCL");
  }

  bool advance() {
    if (!has_settled()) return false;
    if (std::exchange(phase_, Phase::running) == Phase::queuing) {
      for (const auto& [argument, offset] : staged_) {
        if (!argument.is_written) continue;
        KMUON_RUNTIME(MemcpyAsync, stage_.pinned + offset, stage_.device + offset,
                      argument.bytes.size(), KMUON_GPU(MemcpyDeviceToHost), stream);
      }
      KMUON_RUNTIME(EventRecord, event_, stream);
    }
    const auto code = KMUON_GPU(EventQuery)(event_);
    if (code == KMUON_GPU(ErrorNotReady)) {
      std::ignore = KMUON_GPU(GetLastError)();  // or Kokkos would take it for a launch's failure
      return false;
    }
    check_runtime(code, "EventQuery");
    for (const auto& [argument, offset] : staged_) {
      if (argument.is_written)
        std::copy_n(stage_.pinned + offset, argument.bytes.size(), argument.bytes.begin());
    }
    phase_ = Phase::idle;
    return true;
  }

  double deadline_seconds_;
  KMUON_GPU(Event_t) event_ {};
  Phase phase_ = Phase::idle;
  Stage stage_;
  std::vector<Staged> staged_;
};

NcclTransport::NcclTransport(const Communicator& starter, std::optional<void*> stream)
    : starter_(starter) {
  ncclUniqueId id{};
  together(starter, [&] {
    detail::require(stream.has_value(), "NCCL needs a CUDA or a HIP execution space");
    link_ = std::make_shared<Link>(*stream, starter.deadline_seconds());
    if (rank() == 0) KMUON_NCCL(ncclGetUniqueId, &id);
  });
  const std::string first = starter.broadcast(std::string(id.internal, sizeof id.internal));
  std::ranges::copy(first, id.internal);
  if (link_->join(id, starter.place())) return;
  abandon();
  throw CommunicationError(detail::concat("starting NCCL missed its deadline of ",
                                          starter.deadline_seconds(),
                                          " s: not every rank took part"));
}

void* NcclTransport::stream() const { return link_->stream; }

Poll NcclTransport::all_reduce(Numbers numbers, Combine combine) {
  const ncclRedOp_t op = std::array{ncclSum, ncclMin, ncclMax}.at(static_cast<int>(combine));
  return link_->start(std::array{Argument{numbers.bytes, true, true}}, [&](const auto& at) {
    KMUON_NCCL(ncclAllReduce, at[0].data(), at[0].data(), at[0].size() / numbers.width(),
               nccl_type(numbers.type), op, link_->comm, link_->stream);
  });
}

Poll NcclTransport::reduce_scatter(Numbers whole, Index block, Bytes part) {
  const std::array arguments{Argument{whole.bytes, true, false}, Argument{part, false, true}};
  return link_->start(arguments, [&](const auto& at) {
    KMUON_NCCL(ncclReduceScatter, at[0].data(), at[1].data(), block / whole.width(),
               nccl_type(whole.type), ncclSum, link_->comm, link_->stream);
  });
}

Poll NcclTransport::broadcast(Bytes bytes, int root) {
  const std::array arguments{Argument{bytes, rank() == root, rank() != root}};
  return link_->start(arguments, [&](const auto& at) {
    KMUON_NCCL(ncclBroadcast, at[0].data(), at[0].data(), at[0].size(), ncclInt8, root, link_->comm,
               link_->stream);
  });
}

Poll NcclTransport::all_gather(Bytes whole, Index block) {
  return link_->start(std::array{Argument{whole, true, true}}, [&](const auto& at) {
    KMUON_NCCL(ncclAllGather, block_of(at[0], block, rank()).data(), at[0].data(), block, ncclInt8,
               link_->comm, link_->stream);
  });
}

Poll NcclTransport::exchange(std::span<const Parcel> sends, std::span<const Parcel> receives) {
  std::vector<Argument> arguments;
  for (const Parcel& parcel : sends) arguments.push_back({parcel.bytes, true, false});
  for (const Parcel& parcel : receives) arguments.push_back({parcel.bytes, false, true});
  return link_->start(arguments, [&](const auto& at) {
    auto bytes = at.begin();
    for (const Parcel& parcel : sends) {
      KMUON_NCCL(ncclSend, bytes++->data(), parcel.bytes.size(), ncclInt8, parcel.peer, link_->comm,
                 link_->stream);
    }
    for (const Parcel& parcel : receives) {
      KMUON_NCCL(ncclRecv, bytes++->data(), parcel.bytes.size(), ncclInt8, parcel.peer, link_->comm,
                 link_->stream);
    }
  });
}

NcclTransport NcclTransport::split(int color, int key) {
  return {starter_.split(color, key), std::optional(stream())};
}

void NcclTransport::abandon() {
  link_->abort();
  detail::channel_of(starter_).transport->abandon();
}

}  // namespace kmuon
