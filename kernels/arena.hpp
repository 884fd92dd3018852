// Scratch memory, taken as on a stack.
//
// To learn beforehand how much a function needs, kmuon rehearses it: it calls the function with an
// arena that has no memory. An engine on such an arena only counts, and computes nothing.
#pragma once

#include <cmath>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include <kmuon/algebra/batch_buffer.hpp>
#include <kmuon/kernels/gemm.hpp>

namespace kmuon::detail {

/// What a function would have done.
struct Rehearsal {
  double value = NAN;                // of every norm and trace, which ends no iteration early
  std::vector<const void*> unset{};  // matrices that must be written before they are read
  Index bytes = 0;                   // the most that the arena held
  Index matrix_bytes = 0;            // the same, without the scratch of single assignments
  int products = 0;
  bool reads_values = false;

  void read(const void* matrix) const;
  void write(const void* matrix) { std::erase(unset, matrix); }

  template <class T>
  void read(const Sum<T>& sum) {
    if (sum.has_product()) {
      ++products;
      read(sum.product.left.data);
      read(sum.product.right.data);
    }
    for (const Term<T>& term : std::span(sum.terms, sum.term_count)) {
      if (!is_zero(term.coefficient)) read(term.matrix.data);
    }
  }
};

/// How the matrices of a batch are to lie in scratch.
struct BatchLayout {
  Index count = 1;
  Index row_multiple = 1;    // what rows are padded to, in elements
  bool interleaves = false;  // each matrix is one lane of a vector
};

/// One thread's. It starts in a block that it is lent. Past that it allocates blocks, and keeps
/// them.
class alignas(cache_line) Arena : MoveOnly {
  struct Mark {
    std::size_t block = 0;
    Index used = 0;    // of that block
    Index beyond = 0;  // of all blocks but the lent one
  };

 public:
  using Allocate = std::function<std::shared_ptr<std::byte>(Index bytes)>;

  /// Gives back all that was taken since it began.
  class Scope {
   public:
    explicit Scope(Arena& arena) : arena_(arena), mark_(arena.top_) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { arena_.top_ = mark_; }

   private:
    Arena& arena_;
    Mark mark_;
  };

  /// On the host's heap, which a thread may use inside a kernel, unlike Kokkos's allocator.
  Arena();
  explicit Arena(Allocate allocate) : allocate_(std::move(allocate)), blocks_(1) {}
  explicit Arena(Rehearsal& counts) : rehearsal(&counts) {}

  template <class ExecSpace>
  static Allocate allocator_in(const char* label) {
    return [label](Index bytes) {
      const Buffer<ExecSpace> buffer(label, bytes);
      return std::shared_ptr<std::byte>(buffer.owner(), buffer.data());
    };
  }
  template <class ExecSpace>
  static Arena in() {
    return Arena(allocator_in<ExecSpace>("kmuon::engine::scratch"));
  }

  /// While nothing is taken.
  void lend(std::span<std::byte> block) { blocks_.front().bytes = block; }

  std::byte* take(Index bytes);
  /// The same for the scratch of a single assignment, which is none of a function's matrices.
  std::byte* take_for_assignment(Index bytes);
  /// Each matrix has room for elements of the `wider` type too.
  BatchBuffer take(const BatchLayout& layout, ScalarType type, Index rows, Index columns,
                   ScalarType wider = ScalarType::bf16);
  /// Only until the next call of anything here.
  std::byte* borrow(Index bytes) { return borrow_for_product(bytes, 0).data; }
  /// The same. The pack cache lasts for as long as the calls have one `key`, which is not 0.
  GemmScratch& borrow_for_product(Index bytes, Index key);

  /// If nothing is taken, it replaces its blocks by one, in which the same calls find room again.
  void join_blocks();

  Rehearsal* rehearsal = nullptr;

 private:
  struct Block {
    std::span<std::byte> bytes{};
    std::shared_ptr<std::byte> owner{};
  };

  std::byte* top_with_room(Index bytes);
  void allocate_block(std::size_t block, Index bytes);

  Allocate allocate_;
  std::vector<Block> blocks_;
  Mark top_;
  Index most_beyond_ = 0;
  GemmScratch product_;
  Index key_ = 0;
};

}  // namespace kmuon::detail
