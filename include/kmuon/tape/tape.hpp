// Gradients of assignments of named tensors, by reverse mode.
#pragma once

#include <kmuon/kernels/engine.hpp>
#include <kmuon/tape/derivative.hpp>
#include <kmuon/tape/record.hpp>

namespace kmuon {
namespace detail::tape {

/// Compiles each element kernel with its derivatives, up to the order `Depth`.
template <class Executor, int Depth>
struct Differentiator : Compiler<Executor> {
  using Plain = Compiler<Executor>;

  template <class Kernel, Use U, Reducer Op = Reducer::sum>
  static const Differentiable* code() {
    static const Differentiable compiled = [] {
      Differentiable made{*Plain::template code<Kernel, U == Use::map ? U : Use::both, Op>(),
                          sizeof(Kernel), alignof(Kernel), copy<Kernel>, destroy<Kernel>};
      if constexpr (Depth > 0) {
        using All = Derivatives<Kernel, U == Use::map>;
        static const auto table =
            table_of<All>(std::make_integer_sequence<int, std::popcount(All::tensors)>{});
        made.derivatives = table;
      }
      if constexpr (Op != Reducer::sum) {
        using R = typename Kernel::value_type;
        made.extreme = Plain::template code<CopyKernel<R>, Use::reduce, Op>();
        made.share = Plain::template code<ElementKernel<R, R, void, Share<R>>, Use::both>();
      }
      return made;
    }();
    return &compiled;
  }

 private:
  template <class Kernel>
  static void copy(const void* kernel, void* to) {
    new (to) Kernel(*static_cast<const Kernel*>(kernel));
  }
  template <class Kernel>
  static void destroy(void* kernel) {
    static_cast<Kernel*>(kernel)->~Kernel();
  }

  static constexpr int nth_bit(unsigned bits, int n) {
    return n == 0 ? std::countr_zero(bits) : nth_bit(bits & (bits - 1), n - 1);
  }
  template <class All, int... N>
  static std::array<Derivative, sizeof...(N)> table_of(std::integer_sequence<int, N...>) {
    return {entry<All, nth_bit(All::tensors, N)>()...};
  }
  template <class All, int K>
  static Derivative entry() {
    using By = typename All::template By<K>;
    if constexpr (By::is_seed) {
      return {K, By::operands, nullptr, nullptr};
    } else {
      return {K, By::operands,
              Differentiator<Executor, Depth - 1>::template code<typename By::type, Use::both>(),
              By::make};
    }
  }
};

/// The engine under all nested tapes, and their log.
template <class Executor, class T>
struct Root {
  using executor_type = Executor;

  explicit Root(const EngineOn<Executor, T>& given) : engine(given) {
    log.device.builtins = builtin_kernels<Executor>();
  }

  EngineOn<Executor, T> engine;
  Log log{engine.tensor_device(),
          Arena::allocator_in<typename Executor::execution_space>("kmuon::tape")};
};

template <class Executor, class T>
Root<Executor, T> root_for(const EngineOn<Executor, T>&);

template <class Engine>
struct Nesting {
  using root = decltype(root_for(std::declval<Engine>()));
  static constexpr int depth = 1;
};
template <class Engine>
  requires requires { typename Engine::root_type; }
struct Nesting<Engine> {
  using root = typename Engine::root_type;
  static constexpr int depth = Engine::depth + 1;
};

/// A view's axes take the names of `like`, or else the first letters.
template <class A>
Labeled tensor_in(const A& a, const Labeled* like = nullptr) {
  if constexpr (KokkosView<A>) {
    Labeled named = labeled(a, Letters("abcdef").bytes, scalar_type<typename A::value_type>());
    for (int axis = 0; like != nullptr && axis < lesser(named.rank, like->rank); ++axis)
      named.axes[axis].name = like->axes[axis].name;
    return named;
  } else {
    static_assert(Leaf<typename A::formula_type> && A::formula_type::tensors == 1,
                  "kmuon: gradient() takes tensors or views; assign the expression to one first.");
    return a.tensors[0];
  }
}

}  // namespace detail::tape

namespace axes {

/// The same tensor or gather, to which a tape takes no gradient back. That saves compiling one.
template <detail::TensorValued A>
KOKKOS_FUNCTION auto constant(const A& a) {
  using Formula = typename A::formula_type;
  static_assert(detail::Leaf<Formula>,
                "kmuon: constant() takes a tensor; mark each one of the expression.");
  detail::WithFormula<A, detail::ConstantRead<Formula>> marked{{a.formula}};
  for (int t = 0; t < Formula::tensors; ++t) marked.tensors[t] = a.tensors[t];
  return marked;
}

}  // namespace axes

/// A tensor, and the one that is to get the gradient by it. Either is a named tensor or a view.
struct GradientBy {
  template <class Of, class Gradient>
  GradientBy(const Of& tensor, const Gradient& gradient)
      : source{detail::tape::tensor_in(tensor), {}} {
    if constexpr (detail::KokkosView<Gradient>) {
      static_assert(!std::is_const_v<typename Gradient::value_type>,
                    "kmuon: a gradient cannot go into a view of const.");
    } else {
      static_assert(
          !std::is_const_v<typename detail::Written<typename Gradient::formula_type>::type>,
          "kmuon: a gradient must go into a tensor, and not a const one.");
    }
    source.gradient = detail::tape::tensor_in(gradient, &source.of);
    if constexpr (detail::KokkosView<Of>)
      source.of = detail::tape::tensor_in(tensor, &source.gradient);
  }

  // The rest is for kmuon itself.

  detail::tape::Source source;
};

/// Whether a tape keeps its assignments after a gradient, for another one.
enum class AfterGradient : std::uint8_t { clear, keep };

/// An engine for named tensors that passes each assignment on to another engine or tape, and
/// remembers it. That one must outlive it. It keeps its memory, so that the same work allocates
/// nothing the second time.
template <class Engine>
class Tape {
 public:
  using execution_space = typename Engine::execution_space;
  using value_type = typename Engine::value_type;
  using root_type = typename detail::tape::Nesting<Engine>::root;

  explicit Tape(const Engine& engine) {
    if constexpr (depth == 1) {
      root_ = std::make_shared<root_type>(engine);
      record_ = std::make_unique<detail::tape::Record>(root_->log);
    } else {
      root_ = engine.root_;
      record_ = std::make_unique<detail::tape::Record>(root_->log, engine.record_.get());
    }
  }

  /// As an engine's. All its tensors and indices must last until the gradient, and only a tape may
  /// write to them.
  template <class Result, class Right>
  void assign(const Result& result, const Right& right) const {
    constexpr bool is_named = detail::TensorValued<Result> || detail::TensorValued<Right>;
    static_assert(is_named,
                  "kmuon: a Tape takes named tensors; give the matrices letters with tensor<>().");
    if constexpr (is_named) {
      detail::check_assignable<Result, Right>();
      const auto assignment = detail::lower<Tape>(result, right);
      detail::check(assignment);
      record(assignment);
    }
  }

  /// As an engine's. It is not recorded.
  template <class A>
  [[nodiscard]] auto value(const A& a) const {
    return root_->engine.value(a);
  }

  /// Overwrites each gradient with that of `result`, which is a real tensor without axes. For a
  /// tensor that the tape has assigned, it is the gradient by its last value. It refuses if a value
  /// that it needs has been overwritten.
  template <class Result>
  void gradient(const Result& result, std::span<const GradientBy> sources,
                AfterGradient after = AfterGradient::clear) const {
    std::pmr::vector<const detail::tape::Source*> all(&root_->log.memory);
    for (const GradientBy& one : sources) all.push_back(&one.source);
    record_->gradient(detail::tape::tensor_in(result), all);
    if (after == AfterGradient::clear) clear();
  }
  template <class Result>
  void gradient(const Result& result, std::initializer_list<GradientBy> sources,
                AfterGradient after = AfterGradient::clear) const {
    gradient(result, std::span(sources.begin(), sources.size()), after);
  }

  /// Forgets all assignments. The outermost tape does so for those inside it too.
  void clear() const { record_->clear(); }
  /// The memory for tensors that it has, together with the tapes that it is nested with.
  [[nodiscard]] Index bytes() const { return root_->log.pool.bytes(); }

  // The rest is for kmuon itself.

  static constexpr int depth = detail::tape::Nesting<Engine>::depth;

 private:
  template <class>
  friend class Tape;

  template <class Out, class Right>
  void record(const detail::TensorAssignment<Out, Right>& assignment) const {
    using Code = detail::tape::Differentiator<typename root_type::executor_type, depth>;
    if constexpr (detail::has_reduction<Right>) {
      detail::with_task<Code, value_type>(
          assignment, root_->engine.gemm.precision,
          [&](const detail::TensorTarget& target, const detail::TensorSum& sum) {
            record_->assign(target, sum);
          });
    } else {
      const auto kernel = assignment.outer_kernel();
      const auto formula =
          detail::formula_factor<Code, detail::Use::map>(kernel, assignment.right.tensors);
      record_->assign(detail::TensorTarget{assignment.result}, {{&formula, 1}, formula.type()});
    }
  }

  std::shared_ptr<root_type> root_;
  std::unique_ptr<detail::tape::Record> record_;
};

template <class Engine>
Tape(Tape<Engine>&) -> Tape<Tape<Engine>>;
template <class Engine>
Tape(const Tape<Engine>&) -> Tape<Tape<Engine>>;

}  // namespace kmuon
