// What a tape remembers, with all types erased.
#pragma once

#include <deque>
#include <memory_resource>

#include <kmuon/kernels/tensors/task.hpp>

namespace kmuon::detail::tape {

struct Differentiable;

/// Of a kernel, by one of its tensors. See derivative.hpp.
struct Derivative {
  int tensor;
  unsigned reads;              // a bit for each tensor, then for the result, and then for the seed
  const Differentiable* code;  // null if it is the seed itself
  void (*make)(const void* kernel, void* to);
};

/// All code that reaches a tape is this.
struct Differentiable : KernelCode {
  std::size_t bytes, alignment;  // of the kernel
  void (*copy)(const void* kernel, void* to);
  void (*destroy)(void* kernel);
  std::span<const Derivative> derivatives{};
  /// Under a max or a min: that reduction of a tensor, and `Share`.
  const KernelCode *extreme = nullptr, *share = nullptr;
};

inline const Differentiable& code_of(const TensorFactor& formula) {
  return static_cast<const Differentiable&>(*formula.kernel.code);
}

/// Terms that tie for a max or a min share its gradient evenly.
template <class R>
struct Share {
  static constexpr int tensors = 3;

  template <class, class>
  KOKKOS_FUNCTION R at(std::byte* const* data, Index i) const {
    const auto read = [=](int t) { return reinterpret_cast<const R*>(data[t])[i]; };
    return (read(0) == read(1) ? R(1) : R(0)) / read(2);
  }
};

/// Tensors' memory. A block serves again once all of its holders have let go.
class Pool {
 public:
  using Block = std::shared_ptr<std::byte>;

  explicit Pool(Arena::Allocate allocate) : allocate_(std::move(allocate)) {}

  Block take(Index bytes);
  /// Blocks that the next round has no use for are freed before any other is allocated.
  void end_round();
  [[nodiscard]] Index bytes() const;

 private:
  struct Entry {
    Block block;
    Index bytes;
    bool is_used;  // in this round
  };

  Arena::Allocate allocate_;
  std::vector<Entry> entries_;
};

/// result = sum, or result += sum. It owns all that the sum points to, but the tensors' memory.
struct Node : MoveOnly {
  Node(const Labeled& assigned, const TensorSum& given, bool does_add,
       std::pmr::memory_resource& memory);

  Labeled result;  // one that `is_reduced` was never stored, and is read by the next map alone
  TensorSum sum;
  bool adds;
  Labeled index;
  std::pmr::vector<Labeled> tensors;  // of all factors
  std::pmr::vector<TensorFactor> factors;
};

/// What nested tapes share.
class Log : MoveOnly {
 public:
  Log(const TensorDevice& engine, Arena::Allocate allocate)
      : device(engine), pool(std::move(allocate)) {}
  ~Log() { clear(); }

  /// A kernel that make(from, to) constructs, and that lasts until `clear`.
  ErasedKernel keep(const Differentiable& code, void (*make)(const void*, void*), const void* from);
  void append(const Labeled& result, const TensorSum& sum, bool adds);
  void clear();

  TensorDevice device;
  Pool pool;
  std::pmr::unsynchronized_pool_resource memory;
  std::pmr::deque<Node> nodes{&memory};  // in the order in which they ran
  std::vector<Pool::Block> held;         // that nodes read
  Index round = 0;                       // counts the calls of `clear`

 private:
  std::vector<std::pair<const Differentiable*, void*>> kernels_;
};

struct Source {
  Labeled of, gradient;
};

/// One tape's.
class Record : MoveOnly {
 public:
  explicit Record(Log& shared, Record* outside = nullptr)
      : log(shared), outer(outside), own_(&shared.memory) {}

  void assign(const TensorTarget& target, const TensorSum& sum);
  void gradient(const Labeled& result, std::span<const Source* const> sources);
  /// The outermost one clears all.
  void clear();

  /// Notes a sum that has been evaluated, here and on the tapes outside.
  void note(const Labeled& result, const TensorSum& sum, bool adds);

  /// The numbers of its nodes in the log.
  [[nodiscard]] std::span<const std::size_t> own() const;

  Log& log;
  Record* const outer;

 private:
  std::pmr::vector<std::size_t> own_;
  Index round_ = 0;  // of the log, which `own_` is from
};

}  // namespace kmuon::detail::tape
