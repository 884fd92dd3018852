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

/// A plain word is a float or a double, and the others are pairs of 16-bit numbers. For tiles, two
/// words of int16 are split into one of their four low bytes and one of their four high bytes.
enum class Format : std::uint8_t { plain, bf16, int16, split_int16 };
[[gnu::always_inline]] constexpr bool is_int16(Format format) { return format >= Format::int16; }

/// A packed factor is cut into panels, each one vector wide and one K block deep. A panel is a
/// header and then a vector of words for each k, or for each pair of them. Left and right factors
/// share this format, so X·Xᵀ and S·S pack once.
inline constexpr int panel_words = 128;
inline constexpr int tile_words = 32;  // zeros fill a split panel up to a multiple of these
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
  bool ready;   // it is still packed, or is read where it lies
  Real shift;   // of a symmetric one in int16: the result gains this multiple of the other factor
  Real* words;  // those of the first panel, after its header
  Index first_column;
  Index lane_stride;  // only a left factor's may be other than 1, and then its words adjoin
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
  Index batch_stride;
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
/// No addend has a diagonal. Either the matrices are tiny, or all strides are 1 and the batch is
/// whole vectors. Only int16 packs. Its batch is one vector, and each column of a factor a panel.
template <class Real>
struct SmallBatch {
  Arguments<Real> first;
  Index result_stride, left_stride, right_stride;
  bool keeps_right;  // or else that factor has room for the panels of one register tile
};
inline constexpr int longest_tiny_side = 16;
inline constexpr int widest_small_tile = 5;

/// The entry points for one instruction set and one packed format.
template <class Real>
struct Kernels {
  int lanes;  // 0 for a format that the instruction set lacks
  Format format;
  int block_depth;
  void (*pack)(const Factor<Real>& factor, Index block, Index first_column, Index end_column);
  void (*compute)(const Arguments<Real>& arguments, Macrotile macrotile);
  void (*compute_small)(const SmallBatch<Real>& batch, Index first, Index end);  // unless bf16
  void (*copy)(const StridedMatrix<Real>& from, const StridedMatrix<Real>& to);  // if plain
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
extern const InstructionSet amx;
extern const InstructionSet neon;

/// Those that this processor runs, the quickest first. Empty on other CPUs.
std::span<const InstructionSet* const> supported();

/// AMX is not among those, since it is used only where it is named.
bool has_amx();
/// Asks Linux, once, to let this process use the tiles. Returns 0, or the errno of its refusal.
int request_amx();

}  // namespace kmuon::detail::cpu
