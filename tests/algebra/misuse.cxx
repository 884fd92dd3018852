// Must not compile. check_misuse.py looks for each sentence among the compiler's errors.
#include <kmuon/kmuon.hpp>

using namespace kmuon;

struct FarSpace {
  using memory_space = FarSpace;
};
template <>
inline constexpr bool detail::can_reach<Kokkos::DefaultExecutionSpace, FarSpace> = false;

struct Changing : AdamW {
  static constexpr const char* name = "changing";

  void validate() { lr = 0; }
};

void misuse(Engine<>& engine, Kokkos::View<float**> view, Kokkos::View<float*> vector) {
  const auto g = general(view);
  const auto s = symmetric(view);
  // says: a general result cannot go into a symmetric matrix
  engine.assign(s, s * s);
  // says: an assignment holds one product
  gram(g) + square(s);
  // says: an assignment holds one product
  (g * g) * g;
  // says: a factor must be a matrix, not a sum
  (g + g) * s;
  // says: commuting() takes two symmetric matrices
  commuting(s, g);
  // says: an assignment holds at most four matrices
  g + g + g + g + g;
  // says: a diagonal scales a matrix, not a sum or a product
  diagonal(vector) * gram(g);
  // says: the engine's execution space cannot reach an operand's memory space
  engine.assign(g, g * Matrix<float, Structure::general, Kokkos::LayoutRight, FarSpace>());
  // says: the execution space cannot reach this view's memory space
  orthogonalize(Kokkos::DefaultExecutionSpace(), TensorRef<FarSpace>(), view);
  // says: the matrices' scalar type is not the one that this precision stores
  Engine<Kokkos::DefaultExecutionSpace, Precision::fp64>().assign(g, identity());
  // says: the result of an assignment cannot be a view of const
  engine.assign(general(Kokkos::View<const float**>(view)), g);
  // says: a matrix is a view of rank 2
  general(Kokkos::View<float****>());
  // says: elements must be float, double, BFloat16, Float16, or Kokkos::complex
  Optimizer<>().add({}, "counts", Kokkos::View<int**>());
  // says: a rule's work, function, update and validate must be const or static
  Optimizer<>().add_group(Changing{});
  // says: a complex number cannot scale a real matrix
  Kokkos::complex<float>(0, 1) * g;
  using namespace axes;
  const auto x = tensor<"ij">(view);
  const auto v = tensor<"i">(vector);
  // says: a tensor needs one letter for each axis of its view
  tensor<"ij">(vector);
  // says: each axis needs a letter of its own
  tensor<"ii">(view);
  // says: a tensor or a reduction has at most six axes
  tensor<"abcdefg">(Kokkos::View<float*******>());
  // says: the expression has an axis that the result lacks
  engine.assign(v, x);
  // says: a sum, max or min names an axis that its argument does not have
  sum<"k">(x);
  // says: an assignment holds one sum, max or min
  sum<"j">(x) + max<"j">(x);
  // says: an assignment holds one sum, max or min
  sum<"i">(sum<"j">(x));
  // says: the result of an assignment must be a tensor
  engine.assign(x + 1, x);
  // says: a complex value cannot go into a real tensor
  engine.assign(x, Kokkos::complex<float>(0, 1) * x);
  // says: complex numbers have no max or min
  engine.assign(v, map(Abs{}, max<"j">(Kokkos::complex<float>(0, 1) * x)));
  const auto indices = tensor<"p">(Kokkos::View<int*>());
  // says: indices have 32 or 64 bits
  tensor<"p">(Kokkos::View<short*>());
  // says: indices are a named tensor of integers
  gather<"i">(x, v);
  // says: gather takes a tensor
  gather<"i">(x + 1, indices);
  // says: gather names an axis that its tensor does not have
  gather<"k">(x, indices);
  // says: gather and scatter_sum name one axis
  gather<"ij">(x, indices);
  // says: scatter_sum names an axis that its terms already have
  scatter_sum<"i">(x, indices);
  // says: solve() takes a symmetric matrix
  solve(g, g);
  const Tape tape(engine);
  // says: a Tape takes named tensors
  tape.assign(g, g * g);
  // says: to be differentiated, a functor must be a template over its number type
  tape.assign(x, map([](float a) { return a; }, x));
  // says: constant() takes a tensor
  constant(x + 1);
  // says: gradient() takes tensors or views
  tape.gradient(sum<"ij">(x), {{x, x}});
  // says: assign() takes a matrix or a named tensor, and an expression of its kind
  engine.assign(view, identity());
  // says: assign() takes a matrix or a named tensor, and an expression of its kind
  engine.assign(g, 0.0);
  // says: a matrix takes up to three letters
  tensor<"abcd">(g);
  // says: polar() works in place, on a general matrix that it can write
  polar(engine, s);
  // says: `fast` depends on a matrix's shape
  Engine<Kokkos::DefaultExecutionSpace, Precision::fast>();
}

void in_a_team(const TeamEngine<Kokkos::TeamPolicy<>::member_type>& team,
               Kokkos::View<float**> view, Kokkos::View<float*> vector) {
  const auto g = general(view);
  // says: a TeamEngine has too little scratch for eigenpairs()
  team.assign(Eigenpairs(g, g), eigenpairs(symmetric(view)));
  // says: a TeamEngine has no scratch for a sum, max or min over named axes
  team.assign(axes::tensor<"i">(vector), axes::sum<"j">(axes::tensor<"ij">(view)));
  // says: a TeamEngine cannot report a failure of cholesky() or solve()
  team.assign(g, cholesky(symmetric(view)));
  // says: a TeamEngine has no value()
  std::ignore = team.value(trace(g));
  // says: a TeamEngine has no scratch()
  std::ignore = team.scratch(2, 2);
  // says: a TeamEngine has no scratch for polar()
  polar(team, g);
}
