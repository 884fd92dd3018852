// The element kernels that the library needs between the steps of a sum.
#pragma once

#include <kmuon/kernels/tensors/code.hpp>

namespace kmuon::detail {

/// A number times a tensor, which indices may follow.
struct Scaled {
  Coefficient coefficient = 1.0;
  ScalarType type = ScalarType::fp32;
  bool conjugated = false;
  int index_bytes = 0;
  Index stride = 0;  // of the indexed axis
};

/// Reads that as a value for `Out`, from a tensor of that type or else of any. A real value of a
/// complex tensor is its real part.
template <class Out, bool Converts>
struct ReadScaled : Scaled {
  static constexpr int tensors = 2;

  template <class R, class Reduced, class At>
  KOKKOS_FUNCTION Arithmetic<Out> at(std::byte* const* data, At position) const {
    Index i = position;
    if (std::is_same_v<At, Here> && index_bytes != 0) {
      i = index_bytes == 4 ? *reinterpret_cast<const std::int32_t*>(data[1])
                           : *reinterpret_cast<const std::int64_t*>(data[1]);
      if (i < 0) return 0;
      i *= stride;
    }
    const Arithmetic<Out> x = read(data, i);
    if constexpr (Complex<Out>) {
      if (coefficient.imag() != 0) return converted<Out>(coefficient) * x;
    }
    return static_cast<R>(coefficient.real()) * x;
  }

 private:
  KOKKOS_FUNCTION Arithmetic<Out> read(std::byte* const* data, Index i) const {
    using R = Real<Out>;
    if constexpr (!Converts) {
      return Read<Out>{conjugated}.template at<R, void>(data, i);
    } else {
      const R real = load_scalar<R>(data[0], part_type(type), is_complex(type) ? 2 * i : i);
      if constexpr (Complex<Out>) {
        const R imaginary =
            is_complex(type) ? load_scalar<R>(data[0], part_type(type), 2 * i + 1) : 0;
        return {real, conjugated ? -imaginary : imaginary};
      } else {
        return real;
      }
    }
  }
};

template <class T>
struct Builtin {
  template <class Formula>
  using Kernel = ElementKernel<T, Real<T>, void, Formula>;
  using Number = Literal<Arithmetic<T>>;

  using Fill = Kernel<Number>;
  using Copy = Kernel<ReadScaled<T, false>>;
  using Convert = Kernel<ReadScaled<T, true>>;
  using Add = Kernel<Call<Plus, Read<T>, ReadScaled<T, false>>>;
  using Product = Call<Times, Read<T>, Read<T>>;
  using Multiply = Kernel<Call<Times, Number, Product>>;

  template <class Executor>
  static BuiltinKernels for_executor() {
    using C = Compiler<Executor>;
    constexpr bool is_narrow = sizeof(T) == 2;  // it is widened before it is summed
    BuiltinKernels kernels{C::template code<Fill, Use::map>(),
                           C::template code<Copy, is_narrow ? Use::map : Use::both>(),
                           C::template code<Convert, Use::map>(),
                           C::template code<Add, Use::map>(),
                           nullptr,
                           nullptr};
    if constexpr (!is_narrow) {
      kernels.multiply = C::template code<Multiply, Use::both>();
      kernels.sum_segments = [](const void* executor, const SegmentSum& task) {
        sum_segments<T>(C::own(executor), task);
      };
    }
    return kernels;
  }
};

template <class Executor>
const BuiltinKernels* builtin_kernels() {
  static const BuiltinKernels by_type[] = {
      Builtin<BFloat16>::for_executor<Executor>(),
      Builtin<Float16>::for_executor<Executor>(),
      Builtin<float>::for_executor<Executor>(),
      Builtin<double>::for_executor<Executor>(),
      Builtin<Kokkos::complex<float>>::for_executor<Executor>(),
      Builtin<Kokkos::complex<double>>::for_executor<Executor>()};
  return by_type;
}

#define KMUON_BUILTIN_KERNELS(Space, prefix) \
  prefix template const BuiltinKernels* builtin_kernels<ExecutorFor<Space>>();
KMUON_FOR_DEFAULT_SPACES(KMUON_BUILTIN_KERNELS, extern)

}  // namespace kmuon::detail
