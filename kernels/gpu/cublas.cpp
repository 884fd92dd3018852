#include <cublasLt.h>
#include <cublas_v2.h>

#include <algorithm>
#include <array>
#include <memory>

#include <kmuon/kernels/gpu/handles.hpp>
#include <kmuon/kernels/gpu/team_scratch.hpp>
#include <kmuon/kernels/gpu/vendor.hpp>

namespace kmuon::detail::blas {
namespace {

void check(cublasStatus_t status, const char* call) {
  require<Error>(status == CUBLAS_STATUS_SUCCESS, call, " failed: ", cublasGetStatusString(status));
}

void check(cudaError_t status, const char* call) {
  require<Error>(status == cudaSuccess, call, " failed: ", cudaGetErrorString(status));
}

constexpr std::size_t lt_workspace_bytes = std::size_t{4} << 20;

struct Library {
  cublasHandle_t handle = nullptr;  // which serves cuBLASLt too
  void* lt_workspace = nullptr;
};

Library create() {
  Library made;
  check(cudaMalloc(&made.lt_workspace, lt_workspace_bytes), "cudaMalloc for cuBLASLt");
  std::unique_ptr<void, cudaError_t (*)(void*)> on_failure(made.lt_workspace, cudaFree);
  check(cublasCreate(&made.handle), "cublasCreate");
  // Otherwise a split of K may be added up in the 16-bit type of the result. This is also the
  // default math mode, in which fp32 does not become TF32.
  check(cublasSetMathMode(made.handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
        "cublasSetMathMode");
  made.lt_workspace = on_failure.release();
  return made;
}

template <class Use>
auto with_library(const VendorSpace& exec, const Use& use) {
  const KeepCurrentDevice kept;
  check(cudaSetDevice(exec.cuda_device()), "cudaSetDevice");
  return use(StreamHandle(exec.cuda_device(), exec.cuda_stream(), create).handle);
}

cudaDataType type_of(const Argument& x) {
  return std::array{CUDA_R_16BF, CUDA_R_16F, CUDA_R_32F, CUDA_R_64F}[static_cast<int>(x.type)];
}

cublasOperation_t operation(const Argument& x) { return x.transposed ? CUBLAS_OP_T : CUBLAS_OP_N; }

cublasComputeType_t sums_of(const Call& call) {
  return call.a.type == ScalarType::fp64 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;
}

void* address_of(const Argument& x) { return x.list == nullptr ? x.data : x.list; }

constexpr std::uint32_t lt_alignment = 16;

bool suits_lt(const Argument& x) {
  const auto is_aligned = [&](Index count) { return count * size_of(x.type) % lt_alignment == 0; };
  return starts_word(x.data) && is_aligned(x.leading_dimension) && is_aligned(x.batch_stride) &&
         (x.list == nullptr || CUBLAS_VERSION >= 120900);
}

cublasLtMatrixLayoutOpaque_t layout_of(const Argument& x, int rows, int cols, std::int32_t batch) {
  if (x.transposed) std::swap(rows, cols);
  cublasLtMatrixLayoutOpaque_t layout{};
  check(cublasLtMatrixLayoutInit(&layout, type_of(x), rows, cols, x.leading_dimension),
        "cublasLtMatrixLayoutInit");
  const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, const auto& value) {
    check(cublasLtMatrixLayoutSetAttribute(&layout, attribute, &value, sizeof value),
          "cublasLtMatrixLayoutSetAttribute");
  };
  set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch);
  if (x.list == nullptr) set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, x.batch_stride);
#if CUBLAS_VERSION >= 120900
  if (x.list != nullptr)
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_MODE, std::uint32_t{CUBLASLT_BATCH_MODE_POINTER_ARRAY});
#endif
  return layout;
}

cublasLtMatmulDescOpaque_t product_of(const Call& call) {
  cublasLtMatmulDescOpaque_t product{};
  check(cublasLtMatmulDescInit(&product, sums_of(call),
                               call.a.type == ScalarType::fp64 ? CUDA_R_64F : CUDA_R_32F),
        "cublasLtMatmulDescInit");
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, std::int32_t value) {
    check(cublasLtMatmulDescSetAttribute(&product, attribute, &value, sizeof value),
          "cublasLtMatmulDescSetAttribute");
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, operation(call.a));
  set(CUBLASLT_MATMUL_DESC_TRANSB, operation(call.b));
  return product;
}

cublasLtMatmulPreferenceOpaque_t preference() {
  cublasLtMatmulPreferenceOpaque_t wanted{};
  check(cublasLtMatmulPreferenceInit(&wanted), "cublasLtMatmulPreferenceInit");
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, const auto& value) {
    check(cublasLtMatmulPreferenceSetAttribute(&wanted, attribute, &value, sizeof value),
          "cublasLtMatmulPreferenceSetAttribute");
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{lt_workspace_bytes});
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
      std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  for (const auto attribute :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
    set(attribute, lt_alignment);
  return wanted;
}

}  // namespace

void Vendor::start(const VendorSpace& exec) {
  give_team_scratch(exec);
  with_library(exec, [](const Library&) {});
}

bool Vendor::gemm_plus(const VendorSpace& exec, const Call& call, const Argument& addend) {
  if (!std::ranges::all_of(std::array{call.a, call.b, call.c, addend}, suits_lt)) return false;
  auto a = layout_of(call.a, call.m, call.k, call.batch);
  auto b = layout_of(call.b, call.k, call.n, call.batch);
  auto c = layout_of(addend, call.m, call.n, call.batch);
  auto d = layout_of(call.c, call.m, call.n, call.batch);
  auto product = product_of(call);
  auto wanted = preference();
  const Scalars scalars(call);
  return with_library(exec, [&](const Library& library) {
    auto* const handle = reinterpret_cast<cublasLtHandle_t>(library.handle);
    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    if (cublasLtMatmulAlgoGetHeuristic(handle, &product, &a, &b, &c, &d, &wanted, 1, &best,
                                       &found) != CUBLAS_STATUS_SUCCESS ||
        found == 0)
      return false;
    const cublasStatus_t status = cublasLtMatmul(
        handle, &product, scalars.alpha(), address_of(call.a), &a, address_of(call.b), &b,
        scalars.beta(), address_of(addend), &c, address_of(call.c), &d, &best.algo,
        library.lt_workspace, lt_workspace_bytes, exec.cuda_stream());
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return false;
    check(status, "cublasLtMatmul");
    return true;
  });
}

void Vendor::gemm(const VendorSpace& exec, const Call& call) {
  const Argument &a = call.a, &b = call.b, &c = call.c;
  const Scalars scalars(call);
  const auto sums = sums_of(call);
  with_library(exec, [&](const Library& library) {
    auto* const handle = library.handle;
    // Each time, since a new stream may have the address of one that was destroyed.
    check(cublasSetStream(handle, exec.cuda_stream()), "cublasSetStream");
    if (c.list != nullptr) {
      return check(cublasGemmBatchedEx(handle, operation(a), operation(b), call.m, call.n, call.k,
                                       scalars.alpha(),                                          //
                                       a.list, type_of(a), a.leading_dimension,                  //
                                       b.list, type_of(b), b.leading_dimension, scalars.beta(),  //
                                       c.list, type_of(c), c.leading_dimension, call.batch, sums,
                                       CUBLAS_GEMM_DEFAULT),
                   "cublasGemmBatchedEx");
    }
    check(cublasGemmStridedBatchedEx(
              handle, operation(a), operation(b), call.m, call.n, call.k, scalars.alpha(),  //
              a.data, type_of(a), a.leading_dimension, a.batch_stride,                      //
              b.data, type_of(b), b.leading_dimension, b.batch_stride, scalars.beta(),      //
              c.data, type_of(c), c.leading_dimension, c.batch_stride, call.batch, sums,
              CUBLAS_GEMM_DEFAULT),
          "cublasGemmStridedBatchedEx");
  });
}

bool Vendor::syrk(const VendorSpace& exec, const Call& call) {
  const Argument &a = call.a, &c = call.c;
  if (call.batch > 1 || size_of(a.type) == 2) return false;
  with_library(exec, [&](const Library& library) {
    check(cublasSetStream(library.handle, exec.cuda_stream()), "cublasSetStream");
    const auto in = [&]<class T>(T alpha, T beta, auto function) {
      check(function(library.handle, CUBLAS_FILL_MODE_UPPER, operation(a), call.n, call.k, &alpha,
                     static_cast<const T*>(a.data), a.leading_dimension, &beta,
                     static_cast<T*>(c.data), c.leading_dimension),
            "cuBLAS's syrk");
    };
    a.type == ScalarType::fp64
        ? in(call.alpha, call.beta, cublasDsyrk)
        : in(static_cast<float>(call.alpha), static_cast<float>(call.beta), cublasSsyrk);
  });
  return true;
}

std::string Vendor::version() {
  const std::size_t number = cublasLtGetVersion();
  return concat(number / 10000, '.', number / 100 % 100, '.', number % 100);
}

Index Vendor::free_bytes(const VendorSpace& exec) {
  std::size_t free = 0;
  std::size_t total = 0;
  const KeepCurrentDevice kept;
  check(cudaSetDevice(exec.cuda_device()), "cudaSetDevice");
  check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  return static_cast<Index>(free);
}

std::string Vendor::device_name(const VendorSpace& exec) { return exec.cuda_device_prop().name; }

}  // namespace kmuon::detail::blas
