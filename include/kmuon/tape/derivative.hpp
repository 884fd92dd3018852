// The derivative of an element kernel by one of its tensors, as another element kernel.
//
// Of y = f(x₀, ..., xₙ₋₁) and the gradient s at y, it computes s·∂f/∂xₖ. Those n + 2 tensors are
// numbered in that order, so that a formula can read one many times. The kernel takes only those
// that it reads. The gradient at a complex z is ∂L/∂Re z + i·∂L/∂Im z, as in PyTorch.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include <kmuon/kernels/tensors/task.hpp>
#include <kmuon/tape/dual.hpp>

namespace kmuon::detail::tape {

template <int Number, Leaf Source>
struct Numbered {
  using scalar = typename Source::scalar;
  static constexpr int tensors = 0;

  Source source;

  template <class R, class Reduced, class At>
  KOKKOS_FUNCTION auto at(std::byte* const* data, At i) const {
    return source.template at<R, Reduced>(data + Number, i);
  }
};

/// A formula of numbered tensors, which are `Count` in all.
template <int Count, class Formula>
struct OfNumbered : Formula {
  static constexpr int tensors = Count;
};

template <class Formula>
inline constexpr unsigned reads = 0;  // a bit for each tensor
template <int Number, class Source>
inline constexpr unsigned reads<Numbered<Number, Source>> = ((1U << Source::tensors) - 1) << Number;
template <class Functor, class... A>
inline constexpr unsigned reads<Call<Functor, A...>> =
    (reads<A> | ...);  // NOLINT(misc-redundant-expression)

template <class Formula>
inline constexpr unsigned varies_with = 0;
template <int Number, class Source>
inline constexpr unsigned varies_with<Numbered<Number, Source>> =
    Source::is_constant ? 0 : 1U << Number;
template <class Functor, class... A>
inline constexpr unsigned varies_with<Call<Functor, A...>> =
    (varies_with<A> | ...);  // NOLINT(misc-redundant-expression)

template <class Functor, class... A>
Call<Functor, A...> call_of(const Functor& functor, const A&... a) {
  return Call<Functor, A...>(functor, a...);
}

template <std::size_t I, class Functor, class... A>
const auto& argument(const Call<Functor, A...>& call) {
  if constexpr (sizeof...(A) == 0) {
    return call.functor;  // which comes after the last argument
  } else if constexpr (I == 0) {
    return call.first;
  } else {
    return argument<I - 1>(call.others);
  }
}

/// Numbers a formula's tensors from `First` on. Those that have numbers are numbered anew, as if
/// there were only the ones in `Kept`.
template <int First, unsigned Kept, class Reduced>
struct Numbering {
  template <class Formula>
  static auto of(const Formula& formula) {
    if constexpr (std::is_same_v<Formula, ReadReduced>) {
      return Numbered<First, Read<Reduced>>{};
    } else if constexpr (Leaf<Formula>) {
      return Numbered<First, Formula>{formula};
    } else {
      return formula;
    }
  }
  template <int Number, class Source>
  static auto of(const Numbered<Number, Source>& tensor) {
    return Numbered<std::popcount(Kept & ((1U << Number) - 1)), Source>{tensor.source};
  }
  template <int Count, class Formula>
  static Formula of(const OfNumbered<Count, Formula>& formula) {
    return formula;
  }
  template <class Functor, class... A>
  static auto of(const Call<Functor, A...>& call) {
    return of_arguments(call, std::index_sequence_for<A...>{});
  }

 private:
  template <std::size_t I, class... A>
  static constexpr int tensors_before() {
    constexpr std::array counts{A::tensors...};
    return std::accumulate(counts.begin(), counts.begin() + I, 0);
  }
  template <class Functor, class... A, std::size_t... I>
  static auto of_arguments(const Call<Functor, A...>& call, std::index_sequence<I...>) {
    return call_of(
        argument<sizeof...(A)>(call),
        Numbering<First + tensors_before<I, A...>(), Kept, Reduced>::of(argument<I>(call))...);
  }
};

/// Takes the gradient s at a formula's value y back to the tensor numbered K.
template <int K>
struct PullBack {
  template <class Formula>
  static constexpr bool is_complex = Complex<ResultOf<Formula, double, void>>;

  template <class Formula, class Y, class S>
  static auto through(const Formula& formula, const Y& y, const S& s) {
    if constexpr (is_complex<S> && !is_complex<Formula>) {
      return through(formula, y, call_of(axes::RealPart{}, s));
    } else if constexpr (Leaf<Formula>) {
      return s;
    } else {
      return through_arguments<0>(formula, y, s);
    }
  }

 private:
  template <class Formula>
  static auto conjugate(const Formula& formula) {
    if constexpr (is_complex<Formula>) {
      return call_of(Conjugate{}, formula);
    } else {
      return formula;
    }
  }
  template <class S, class Slope>
  static auto times(const S& s, const Slope& slope) {
    return call_of(Times{}, s, conjugate(slope));
  }

  template <std::size_t I, class Functor, class... A, class Y, class S>
  static auto through_arguments(const Call<Functor, A...>& call, const Y& y, const S& s) {
    constexpr std::array<bool, sizeof...(A)> varies{(varies_with<A> >> K & 1U) != 0 ...};
    if constexpr (!varies[I]) {
      return through_arguments<I + 1>(call, y, s);
    } else {
      const auto& own = argument<I>(call);
      const auto part =
          through(own, own, at_argument<I>(call, y, s, std::index_sequence_for<A...>{}));
      if constexpr (std::find(varies.begin() + I + 1, varies.end(), true) == varies.end()) {
        return part;
      } else {
        return call_of(Plus{}, part, through_arguments<I + 1>(call, y, s));
      }
    }
  }

  /// The gradient at one argument. These rules read fewer tensors than dual numbers would, or are
  /// not holomorphic.
  template <std::size_t I, class F, class... A, class Y, class S, std::size_t... All>
  static auto at_argument(const Call<F, A...>& call, [[maybe_unused]] const Y& y, const S& s,
                          std::index_sequence<All...>) {
    [[maybe_unused]] const auto& x = call.first;
    [[maybe_unused]] const auto& last = argument<sizeof...(A) - 1>(call);
    [[maybe_unused]] const Literal<Kokkos::complex<double>> i{{0, 1}};
    if constexpr (OneOf<F, Plus, Unchanged, axes::RealPart> || (OneOf<F, Minus> && I == 0)) {
      return s;
    } else if constexpr (OneOf<F, Minus, Negative>) {
      return call_of(Negative{}, s);
    } else if constexpr (OneOf<F, Times>) {
      return times(s, argument<1 - I>(call));
    } else if constexpr (OneOf<F, Over> && I == 0) {
      return call_of(Over{}, s, conjugate(last));
    } else if constexpr (OneOf<F, Over>) {
      return call_of(Negative{}, times(s, call_of(Over{}, y, last)));
    } else if constexpr (OneOf<F, axes::Square>) {
      return times(s, call_of(Plus{}, x, x));
    } else if constexpr (OneOf<F, Conjugate>) {
      return conjugate(s);
    } else if constexpr (OneOf<F, axes::ImaginaryPart>) {
      return call_of(Times{}, s, i);
    } else if constexpr (OneOf<F, axes::Abs> && (is_complex<A> && ...)) {
      const auto share = [&](auto part) { return call_of(axes::Divide{}, call_of(part, x), y); };
      return call_of(Times{}, s,
                     call_of(Plus{}, share(axes::RealPart{}),
                             call_of(Times{}, i, share(axes::ImaginaryPart{}))));
    } else if constexpr (HasSlopeOfValue<F>) {
      return times(s, call_of(SlopeOfValue<F>{}, y));
    } else {
      return times(s, call_of(Partial<F, I>{argument<sizeof...(A)>(call)}, argument<All>(call)...));
    }
  }
};

template <int K, class Formula>
struct TensorNumbered;
template <int K, class Source>
struct TensorNumbered<K, Numbered<K, Source>> : std::type_identity<Source> {};
template <int K, class Functor, class First, class... Others>
struct TensorNumbered<K, Call<Functor, First, Others...>>
    : TensorNumbered<
          K, std::conditional_t<(reads<First> >> K & 1U) != 0, First, Call<Functor, Others...>>> {};

/// With `HasResult`, the kernel's values are a tensor that its derivatives can read.
template <class Kernel, bool HasResult>
struct Derivatives;

template <class Out, class R, class Reduced, class Formula, bool HasResult>
struct Derivatives<ElementKernel<Out, R, Reduced, Formula>, HasResult> {
  using Kernel = ElementKernel<Out, R, Reduced, Formula>;
  using Whole = decltype(Numbering<0, 0, Reduced>::of(std::declval<Formula>()));
  using Result = Numbered<Formula::tensors, Read<Out>>;
  using Seed = Numbered<Formula::tensors + 1, Read<Out>>;
  static constexpr unsigned tensors = varies_with<Whole>;

  template <int K>
  static auto formula(const Kernel& kernel) {
    const Whole whole = Numbering<0, 0, Reduced>::of(kernel.formula);
    if constexpr (HasResult && std::is_same_v<Out, ResultOf<Whole, R, void>>) {
      return PullBack<K>::through(whole, Result{}, Seed{});
    } else {
      return PullBack<K>::through(whole, whole, Seed{});
    }
  }

  template <int K>
  struct By {
    using Derivative = decltype(formula<K>(std::declval<Kernel>()));
    static constexpr unsigned operands = reads<Derivative>;
    static constexpr bool is_seed = std::is_same_v<Derivative, Seed>;
    static_assert(std::popcount(operands) < max_tensors,
                  "kmuon: this expression's derivative would name over 15 tensors; assign a part "
                  "of it first.");
    using Dense = decltype(Numbering<0, operands, void>::of(std::declval<Derivative>()));
    using Value = Arithmetic<typename TensorNumbered<K, Whole>::type::scalar, R>;
    using type = ElementKernel<Value, R, void, OfNumbered<std::popcount(operands), Dense>>;

    static void make(const void* kernel, void* to) {
      new (to)
          type{{Numbering<0, operands, void>::of(formula<K>(*static_cast<const Kernel*>(kernel)))}};
    }
  };
};

}  // namespace kmuon::detail::tape

namespace kmuon::detail {

template <int Number, class Source>
inline constexpr bool is_polynomial<tape::Numbered<Number, Source>> = is_polynomial<Source>;
template <int Count, class Formula>
inline constexpr bool is_polynomial<tape::OfNumbered<Count, Formula>> = is_polynomial<Formula>;

}  // namespace kmuon::detail
