#pragma once

#include <kmuon/core/matrix_form.hpp>
#include <kmuon/kernels/engine.hpp>

namespace kmuon {
namespace detail {

struct BlockOfStack {
  MatrixStack stack;
  Block block;

  struct Line {
    const BlockOfStack* whole;
    Position first;
    ScalarType type;

    [[nodiscard]] KOKKOS_FUNCTION Source from(Index i) const {
      const Position at{first.matrix, first.row, first.column + i};
      Source span = whole->stack.read(whole->block.within_stack(at)).from(0);
      span.length = lesser(span.length, whole->block.adjoining(at.column));
      return span;
    }
  };

  [[nodiscard]] KOKKOS_FUNCTION Line read(Position at) const { return {this, at, stack.type}; }
  [[nodiscard]] KOKKOS_FUNCTION bool rows_adjoin(Index) const { return false; }
};

template <class T, class ExecSpace>
double residual_in(const ExecSpace& exec, const Tensor& tensor, const Matricized& matricized) {
  constexpr Precision precision = is_wide(scalar_type<T>()) ? Precision::fp64 : Precision::fp32;
  using Memory = typename ExecSpace::memory_space;
  Engine<ExecSpace, precision> engine(exec);
  const auto unset = [](const std::string& label) {
    return Kokkos::view_alloc(Kokkos::WithoutInitializing, label);
  };
  double worst = 0;
  for (const Block& block : matricized.blocks) {
    const Index side = lesser(block.rows, block.columns);
    using Stack = Kokkos::View<T***, Kokkos::LayoutRight, Memory>;
    const Stack x(unset("kmuon::residual::x"), matricized.matrices, block.rows, block.columns);
    const Stack r(unset("kmuon::residual::r"), matricized.matrices, side, side);

    const BatchBuffer copy{reinterpret_cast<std::byte*>(x.data()),
                           scalar_type<T>(),
                           block.rows,
                           block.columns,
                           block.columns,
                           block.rows * block.columns};
    map_matrices(ExecutorFor<ExecSpace>(exec), matricized.matrices, {block.rows, block.columns},
                 Copy{}, BlockOfStack{fold(tensor, matricized.folding), block}, copy);
    const MatrixFor<decltype(engine), Structure::general, T> all = general(x);
    engine.assign(symmetric(r), gram(block.rows == side ? all : transposed(all)) - identity());
    for (const double norm : engine.values(frobenius_norm(symmetric(r)))) {
      const double value = norm / std::sqrt(static_cast<double>(side));
      if (value > worst || std::isnan(value)) worst = value;
    }
  }
  return worst;
}

}  // namespace detail

/// How far from orthogonal a result is: ‖X·Xᵀ − I‖ / √s on the short side s, for the worst of the
/// view's matrices. It allocates, and waits.
template <class ExecSpace, class View>
double residual(const ExecSpace& exec, const View& view,
                const MatrixForm& form = {.fold = Fold::stack}) {
  const detail::Tensor tensor = detail::readable<ExecSpace>(view);
  const detail::Matricized matricized = detail::matricize(tensor, form);
  if (tensor.shape.size() == 0) return 0;
  return detail::with_scalar(tensor.type, [&]<class T>(T) {
    return detail::residual_in<detail::Arithmetic<T>>(exec, tensor, matricized);
  });
}

}  // namespace kmuon
