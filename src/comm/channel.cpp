#include <kmuon/comm/channel.hpp>

#include <algorithm>
#include <exception>

namespace kmuon::detail {

/// One operation, from its start until its results lie where they were asked for.
class Operation {
 public:
  enum Kind : std::uint8_t { messages, collective, sum };

  Operation(Channel& channel, const char* name, Kind kind = collective)
      : channel_(channel.shared_from_this()),
        transport_(channel.transport),
        name_(name),
        takes_devices_(kind == sum ? transport_->sums_on_devices : transport_->reaches_devices) {
    require<CommunicationError>(transport_->poison.empty(),
                                "the communicator is poisoned: ", transport_->poison);
    number_ = kind != messages ? ++transport_->collectives : -++transport_->exchanges;
  }
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;

  ~Operation() {
    if (!poll_) return;
    try {
      if (std::uncaught_exceptions() > 0) fail("was cut short by an exception");
      wait();
    } catch (const std::exception& error) {
      poison(error.what());  // for the next operation to report
    }
  }

  /// Where the transport finds a region: in place, or in a copy on the host.
  std::span<std::byte> place(const Region& region, bool read) {
    owners_.push_back(region.owner);
    if (!region.copy || takes_devices_ || region.bytes.empty()) return region.bytes;
    const auto buffer = channel_->host_buffer(region.bytes.size());
    owners_.push_back(buffer);
    if (read) region.copy(region.bytes, buffer->data(), true);
    return {buffer->data(), region.bytes.size()};
  }

  void deliver_when_done(std::span<std::byte> placed, const Region& region) {
    if (placed.data() != region.bytes.data()) deliveries_.emplace_back(placed.data(), region);
  }

  std::span<std::byte> place_result(const Region& region, bool read) {
    const std::span<std::byte> placed = place(region, read);
    deliver_when_done(placed, region);
    return placed;
  }

  template <class Begin>
  Operation& start(const Begin& begin) {
    guarded([&] {
      poll_ = begin(*transport_);
      if (poll_()) poll_ = [] { return true; };  // this sends what can go at once
    });
    return *this;
  }

  void wait() {
    if (!poll_) return;
    if (!transport_->poison.empty()) fail("was given up");
    const double seconds = channel_->deadline_seconds;
    if (!guarded([&] { return finishes_within(poll_, seconds); })) {
      fail(concat("missed its deadline of ", seconds,
                  " s: a rank has stalled, died, or made other calls"));
    }
    poll_ = nullptr;
    for (const auto& [placed, region] : deliveries_) region.copy(region.bytes, placed, false);
  }

 private:
  template <class Action>
  std::invoke_result_t<Action> guarded(const Action& action) {
    try {
      return action();
    } catch (const std::exception& error) {
      fail(concat("failed: ", error.what()));
    }
  }

  [[noreturn]] void fail(const std::string& what) {
    poison(what);
    throw CommunicationError(transport_->poison);
  }

  // The transport may use its buffers at any later time, so they are never freed.
  void poison(const std::string& what) {
    static auto& leaked = *new std::vector<std::shared_ptr<const void>>;
    leaked.insert(leaked.end(), owners_.begin(), owners_.end());
    leaked.push_back(transport_);
    leaked.push_back(std::make_shared<Poll>(std::exchange(poll_, nullptr)));
    if (!transport_->poison.empty()) return;
    transport_->poison =
        concat("rank ", transport_->rank, ": ", name_, " (",
               number_ > 0 ? "collective " : "exchange ", std::abs(number_), ") ", what);
    transport_->abandon();
  }

  std::shared_ptr<Channel> channel_;
  std::shared_ptr<AnyTransport> transport_;  // a rebuild may replace the channel's
  const char* name_;
  bool takes_devices_;
  Index number_ = 0;  // exchanges count apart and downwards: not every rank takes part in one
  Poll poll_;
  std::vector<std::shared_ptr<const void>> owners_;
  std::vector<std::pair<std::byte*, Region>> deliveries_;
};

Channel::Channel(std::shared_ptr<AnyTransport> first, double deadline)
    : transport(std::move(first)), deadline_seconds(deadline) {
  require_deadline(deadline);
}

void Channel::all_reduce(const Region& numbers, NumberType type, Combine combine) {
  Operation operation(*this, "all-reduce", Operation::sum);
  const Numbers placed{operation.place_result(numbers, true), type};
  operation.start([&](AnyTransport& via) { return via.all_reduce(placed, combine); }).wait();
}

void Channel::reduce_scatter(const Region& whole, NumberType type, Index block,
                             const Region& part) {
  Operation operation(*this, "reduce-scatter", Operation::sum);
  const Numbers terms{operation.place(whole, true), type};
  const auto sums = operation.place_result(part, false);
  operation.start([&](AnyTransport& via) { return via.reduce_scatter(terms, block, sums); }).wait();
}

void Channel::broadcast(const Region& bytes, int root) {
  require_rank(root);
  Operation operation(*this, "broadcast");
  const auto placed =
      transport->rank == root ? operation.place(bytes, true) : operation.place_result(bytes, false);
  operation.start([&](AnyTransport& via) { return via.broadcast(placed, root); }).wait();
}

void Channel::all_gather(const Region& whole, Index block) {
  Operation operation(*this, "all-gather");
  const auto placed = operation.place_result(whole, true);
  operation.start([&](AnyTransport& via) { return via.all_gather(placed, block); }).wait();
}

Request Channel::exchange(const Region& from, std::span<const Message> sends, const Region& to,
                          std::span<const Message> receives, const char* collective) {
  // The part of a region from its first message to the end of its last.
  const auto hull = [this](const Region& region, std::span<const Message> messages) {
    Index first = std::ssize(region.bytes);
    Index end = 0;
    for (const auto& [peer, offset, count] : messages) {
      require_rank(peer);
      first = std::min(first, offset);
      end = std::max(end, offset + count);
    }
    return std::pair(first, std::max<Index>(0, end - first));
  };
  const auto [first_sent, sent] = hull(from, sends);
  const auto [first_received, received] = hull(to, receives);

  const auto operation =
      collective != nullptr
          ? std::make_shared<Operation>(*this, collective)
          : std::make_shared<Operation>(*this, "send and receive", Operation::messages);
  const auto source = operation->place(from.part(first_sent, sent), true);
  const auto target = operation->place(to.part(first_received, received), false);
  std::vector<Parcel> outgoing;
  std::vector<Parcel> incoming;
  for (const auto& [peer, offset, count] : sends) {
    if (count > 0) outgoing.push_back({peer, source.subspan(offset - first_sent, count)});
  }
  for (const auto& [peer, offset, count] : receives) {
    if (count == 0) continue;
    incoming.push_back({peer, target.subspan(offset - first_received, count)});
    operation->deliver_when_done(incoming.back().bytes, to.part(offset, count));
  }
  operation->start([&](AnyTransport& via) { return via.exchange(outgoing, incoming); });
  // Any later wait for that stream would wait for these messages too, and without a deadline.
  if (transport->stream) operation->wait();
  return Request(operation);
}

void Channel::require_rank(int rank) const {
  require(rank >= 0 && rank < transport->size, "there is no rank ", rank, " in a world of ",
          transport->size);
}

std::shared_ptr<std::vector<std::byte>> Channel::host_buffer(std::size_t bytes) {
  auto idle = std::ranges::find(host_buffers_, 1, [](const auto& one) { return one.use_count(); });
  if (idle == host_buffers_.end())
    idle = host_buffers_.insert(idle, std::make_shared<std::vector<std::byte>>());
  if ((*idle)->size() < bytes) **idle = std::vector<std::byte>(bytes);
  return *idle;
}

}  // namespace kmuon::detail

void kmuon::Request::wait() {
  if (operation_) std::exchange(operation_, nullptr)->wait();
}
