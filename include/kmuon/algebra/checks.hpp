// The misuse that types cannot show: extents that disagree, and results that alias.
#pragma once

#include <kmuon/algebra/factorization.hpp>
#include <kmuon/core/error.hpp>

namespace kmuon::detail {

inline constexpr const char* has_no_memory =
    " has no memory; if it is a function's `weight`, the work needs `reads_weight`";

template <class T>
void require_extents(const char* role, const Operand<T>& operand, Index batch, Index rows,
                     Index cols) {
  require(operand.rows == rows && operand.cols == cols, role, " is ", operand.rows, " x ",
          operand.cols, "; expected ", rows, " x ", cols);
  require(operand.batch == batch || operand.batch == 1, role, " is a batch of ", operand.batch,
          "; expected ", batch, " or a single matrix");
  require(!std::is_const_v<T> || operand.data != nullptr || operand.is_empty(), role,
          has_no_memory);
  require(!operand.symmetric || rows == cols, role, " is symmetric but ", rows, " x ", cols);
}

void require_same_or_apart(const Tensor& result, const Tensor& term);

// The library holds these for every scalar type.
template <class T>
void check(const Assignment<T>& assignment);
template <class T>
void check(const Measurement<T>& measurement);
template <class T>
void check(const Orthonormalization<T>& task);
template <class T>
void check(const RowSort<T>& task);
template <class T>
void check(const Diagonalization<T>& task);
template <class T>
void check(const CholeskyInversion<T>& task);
template <class T>
void check(const CholeskySolution<T>& task);

}  // namespace kmuon::detail
