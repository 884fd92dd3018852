#include <kmuon/kernels/arena.hpp>

#include <algorithm>
#include <bit>
#include <cstdlib>

#include <kmuon/kernels/parts.hpp>

namespace kmuon::detail {

void Rehearsal::read(const void* matrix) const {
  require(std::ranges::count(unset, matrix) == 0,
          "it reads a matrix before it assigns to it; only r holds a value at first");
}

Arena::Arena()
    : Arena([](Index bytes) {
        void* const data = std::aligned_alloc(cache_line, bytes);
        require<Error>(data != nullptr, "out of memory: the host has no room for ", bytes,
                       " bytes of scratch");
        prefer_huge_pages(data, bytes);
        return std::shared_ptr<std::byte>(static_cast<std::byte*>(data),
                                          [](std::byte* block) { std::free(block); });
      }) {}

std::byte* Arena::top_with_room(Index bytes) {
  if (rehearsal != nullptr) {
    alignas(cache_line) static std::byte nowhere;  // never read, but apart from all that is
    rehearsal->bytes = greater(rehearsal->bytes, top_.used + bytes);
    return std::bit_cast<std::byte*>(std::bit_cast<Index>(&nowhere) + (Index{1} << 48) + top_.used);
  }
  if (top_.used + bytes > std::ssize(blocks_[top_.block].bytes)) {
    if (top_.used > 0 || top_.block == 0) top_ = {top_.block + 1, 0, top_.beyond};
    if (top_.block == blocks_.size() || bytes > std::ssize(blocks_[top_.block].bytes))
      allocate_block(top_.block, bytes);
  }
  if (top_.block > 0) most_beyond_ = greater(most_beyond_, top_.beyond + bytes);
  return blocks_[top_.block].bytes.data() + top_.used;
}

void Arena::allocate_block(std::size_t block, Index bytes) {
  blocks_.resize(greater(blocks_.size(), block + 1));
  blocks_[block] = {};  // the two might not fit
  const std::shared_ptr<std::byte> memory = allocate_(bytes);
  blocks_[block] = {std::span(memory.get(), bytes), memory};
}

void Arena::join_blocks() {
  if (blocks_.size() <= 2 || top_.beyond > 0) return;
  blocks_.resize(2);
  top_.block = lesser<std::size_t>(top_.block, 1);
  allocate_block(1, most_beyond_);
}

GemmScratch& Arena::borrow_for_product(Index bytes, Index key) {
  std::byte* const top = top_with_room(round_up(bytes, cache_line));
  if (std::exchange(key_, key) != key || key == 0 || top != product_.data) product_ = {top};
  return product_;
}

std::byte* Arena::take_for_assignment(Index bytes) {
  bytes = round_up(bytes, cache_line);
  std::byte* const start = borrow(bytes);
  top_.used += bytes;
  if (top_.block > 0) top_.beyond += bytes;
  return start;
}

std::byte* Arena::take(Index bytes) {
  std::byte* const start = take_for_assignment(bytes);
  if (rehearsal != nullptr) rehearsal->matrix_bytes = greater(rehearsal->matrix_bytes, top_.used);
  return start;
}

BatchBuffer Arena::take(const BatchLayout& layout, ScalarType type, Index rows, Index columns,
                        ScalarType wider) {
  const Index multiple = layout.interleaves ? 1 : layout.row_multiple;
  const bool pads_to_lines = multiple == cache_line / 4;
  // Padding would add up to as much again to a large matrix of short rows.
  const Index least_padded = pads_to_lines && rows > longest_piece ? 128 : multiple;
  Index stride = columns < least_padded ? columns : round_up(columns, multiple);
  // An odd number of cache lines a row spreads a column over all sets of a cache.
  if (pads_to_lines && stride >= 128) stride |= multiple;
  const Index bytes =
      rows * (layout.interleaves ? columns | 1 : stride) * greater(size_of(type), size_of(wider));
  return {take(layout.count * bytes), type, rows, columns, stride, bytes / size_of(type)};
}

}  // namespace kmuon::detail
