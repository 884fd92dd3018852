// The border between the Kokkos side of the CPU engine and its instruction-set side.
//
// The latter is compiled with AVX flags, so it must share no inline function with the rest of the
// program: the linker could keep its copy. It sees only these plain structs, and all its
// functions are templates over an instruction set that is private to one source file.
#pragma once

#include <cstdint>
#include <span>

namespace kmuon::detail::cpu {

using Index = std::int64_t;

template <class Real>
struct StridedMatrix {
  Real* data;
  Index rows;
  Index cols;
  Index row_stride;
  Index col_stride;
  bool bf16;  // then `data` points to those, and the strides count them
};

/// A plain word is a float or a double, and the others are pairs of 16-bit numbers.
enum class Format : std::uint8_t { plain, int16, bf16 };

/// A packed factor is cut into panels, each one vector wide and one K block deep. A panel is a
/// header and then a vector of words for each k, or for each pair of them. Left and right factors
/// share this format, so X·Xᵀ and S·S pack once.
inline constexpr int panel_words = 128;
enum HeaderVector : std::int8_t { units = -3, squares, diagonal };
inline constexpr int header_vectors = -units;

/// Several axes of a tensor that one index walks through, the fastest first.
struct MultiIndex {
  int rank;
  Index extent[6];
  Index stride[6];
};

template <class Real>
struct Factor {
  StridedMatrix<Real> source;  // depth × width: the left factor is transposed
  bool symmetric;
  bool ready;   // it is still packed, or its own rows serve as panels
  Real* words;  // those of the first panel, after its header
  Index first_column;
  Index word_stride;
  Index panel_stride;
  Index block_stride;
  const MultiIndex* axes;  // if not null, those of the depth and of the width, in place of strides
};

/// Without data, the identity.
template <class Real>
struct Diagonal {
  const Real* data;
  Index stride;
};

template <class Real>
struct Addend {
  Real coefficient;
  StridedMatrix<Real> matrix;
  Diagonal<Real> row_factors;
  Diagonal<Real> col_factors;
};

/// result = coefficient · leftᵀ · right + addends + shift · I. Without a product the depth is 0.
template <class Real>
struct Arguments {
  StridedMatrix<Real> result;
  bool symmetric;
  Real coefficient;
  Factor<Real> left;
  Factor<Real> right;
  Addend<Real> addends[4];
  int addend_count;
  Real shift;
};

/// A part of the result whose sums fit the L2 cache. Its corner is a multiple of the vector width.
struct Macrotile {
  Index row;
  Index col;
  Index rows;
  Index cols;
};
inline constexpr int macrotile_step = 48;
inline constexpr int max_macrotile_side = 4 * macrotile_step;

/// Products of small matrices, from those of `first` on. Strides are from one matrix to the next.
/// The factors are not packed, and no addend has a diagonal. Either the matrices are tiny, or all
/// strides are 1 and the batch is whole vectors.
template <class Real>
struct SmallBatch {
  Arguments<Real> first;
  Index result_stride, left_stride, right_stride, addend_strides[4];
};
inline constexpr int longest_tiny_side = 16;

/// The entry points for one instruction set and one packed format.
template <class Real>
struct Kernels {
  int lanes;  // 0 for a format that the instruction set lacks
  int block_depth;
  void (*pack)(const Factor<Real>& factor, Index block, Index first_column, Index end_column);
  void (*compute)(const Arguments<Real>& arguments, Macrotile macrotile);
  void (*compute_small)(const SmallBatch<Real>& batch, Index first, Index end);  // if plain
};

struct InstructionSet {
  const char* name;
  Kernels<float> int16;
  Kernels<float> fp32;
  Kernels<float> bf16;  // without bf16 instructions, those of fp32
  Kernels<double> fp64;
};

extern const InstructionSet avx2;
extern const InstructionSet avx512;
extern const InstructionSet avx512_vnni;
extern const InstructionSet avx512_bf16;
extern const InstructionSet neon;

/// Those that this processor runs, the quickest first. Empty on other CPUs.
std::span<const InstructionSet* const> supported();

}  // namespace kmuon::detail::cpu
