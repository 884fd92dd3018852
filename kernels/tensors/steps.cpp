#include <kmuon/kernels/tensors/steps.hpp>

#include <kmuon/kernels/tensors/builtins.hpp>

namespace kmuon::detail {
namespace {

Operands operands_of(const Labeled& result, std::span<const Labeled> inputs) {
  return {result, inputs.data(), static_cast<int>(inputs.size())};
}

}  // namespace

SumSteps::SumSteps(const TensorDevice& device, const TensorSum& sum)
    : device_(device), sum_(sum), scope_(*device.arena) {
  for (const TensorFactor& factor : sum.factors) extents_.add(factor.tensors);
  if (sum.index != nullptr) extents_.add({sum.index, 1});
}

const BuiltinKernels& SumSteps::builtins(ScalarType type) const {
  return device_.builtins[static_cast<int>(type)];
}

Labeled SumSteps::with_memory(Labeled tensor) {
  tensor.data = device_.arena->take_for_assignment(tensor.size() * size_of(tensor.type));
  return tensor;
}

Labeled SumSteps::scratch(ScalarType type, const AxisList& list) {
  return with_memory(extents_.packed(type, list));
}

void SumSteps::map(const ErasedKernel& kernel, const Operands& operands) const {
  if (device_.arena->rehearsal == nullptr) kernel.code->map(device_.executor, kernel, operands);
}

void SumSteps::with_load(const TensorFactor& value, Coefficient coefficient,
                         const TensorTarget& target,
                         FunctionRef<const ErasedKernel&, const Operands&> use) const {
  const Labeled& result = target.result;
  Scaled scaled{coefficient, value.type(), value.conjugated};
  if (value.is_gather()) {
    scaled.index_bytes = static_cast<int>(size_of(value.tensors[1].type));
    scaled.stride = value.tensors[0][indexed_axis].stride;
  }
  Operands operands(result, &result, target.adds ? 1 : 0);
  for (const Labeled& tensor : value.tensors) operands.at[operands.count++] = tensor;
  const BuiltinKernels& codes = builtins(result.type);
  with_scalar(result.type, [&]<class T>(T) {
    const typename Builtin<T>::Add add{{{}, {}, {scaled}}};
    const typename Builtin<T>::Convert convert{{scaled}};
    const typename Builtin<T>::Copy copy{{scaled}};
    if (target.adds) return use({codes.add, &add}, operands);
    if (value.type() != result.type) return use({codes.convert, &convert}, operands);
    use({codes.copy, &copy, coefficient == 1.0 && !value.conjugated}, operands);
  });
}

void SumSteps::store(const TensorFactor& value, Coefficient coefficient,
                     const TensorTarget& target) {
  const auto store_as = [&](ScalarType type) {
    const Labeled converted = scratch_for({&value, 1}, all_axes, type);
    store(value, coefficient, {converted});
    store(as_factor(converted), 1.0, target);
  };
  const Labeled& result = target.result;
  if (target.epilogue.is_formula()) {
    if (value.is_plain() && value.type() == sum_.type && !value.conjugated && coefficient == 1.0) {
      Operands outer = operands_of(result, target.epilogue.tensors);
      const int reduced = outer.reduced();
      outer.at[reduced] = value.tensors[0];
      return map(target.epilogue.kernel, outer);
    }
    if (!target.is_bare) return store_as(sum_.type);
  }
  if (coefficient.imag() != 0 && !is_complex(result.type)) return store_as(ScalarType::complex128);
  if (target.adds && value.type() != result.type) return store_as(result.type);
  with_load(value, coefficient, target,
            [&](const ErasedKernel& kernel, const Operands& operands) { map(kernel, operands); });
}

void SumSteps::fill(Coefficient value, const TensorTarget& target) {
  const bool is_direct = target.is_bare && !target.adds;
  const Labeled filled = is_direct ? target.result : scratch(sum_.type, {});
  with_scalar(filled.type, [&]<class T>(T) {
    const typename Builtin<T>::Fill kernel{{in_field<Arithmetic<T>>(value)}};
    map({builtins(filled.type).fill, &kernel}, operands_of(filled, {}));
  });
  if (!is_direct) store(as_factor(filled), 1.0, target);
}

void SumSteps::reduce(const TensorFactor& formula, AxisSet kept, Coefficient coefficient,
                      const TensorTarget& target) {
  const Labeled& result = target.result;
  const AxisSet summed = formula.axes() & ~kept;
  kept &= formula.axes();
  const bool is_final = target.is_bare && !target.adds && coefficient == 1.0 && !formula.conjugated;
  Operands operands = operands_of(result, formula.tensors);
  Labeled to;
  bool is_direct = false;
  if (summed == 0 && sum_.op == Reducer::sum) {
    is_direct = is_final && formula.type() == result.type && !target.epilogue.is_formula();
    operands.at[0] = to = is_direct ? result : scratch_for({&formula, 1}, kept, formula.type());
    map(formula.kernel, operands);
  } else {
    ReductionPlan plan(operands, kept, summed, device_.processor);
    is_direct = is_final && is_complex(formula.type()) == is_complex(result.type) &&
                result.size() == plan.outputs && !overlaps_an_input(operands);
    // The result may have an axis of its own under the name of a reduced one.
    to = is_direct ? result.along(kept) : scratch(formula.type(), plan.kept);
    const CopyKernel<double> copy{};  // like that of any type
    for (ErasedKernel kernel = formula.kernel;;) {
      Labeled partial = to;
      if (plan.parts > 1) {
        partial = extents_.packed(wider(formula.type(), ScalarType::fp64), plan.kept);
        partial.axes[partial.rank++] = {'@', plan.parts, plan.outputs};
        partial = with_memory(partial);
      }
      operands.at[0] = partial.along(kept);
      const ReductionPass pass{sum_.op,
                               {plan.kept, operands},
                               {plan.reduced, operands},
                               plan.along,
                               plan.parts,
                               plan.outputs * size_of(partial.type)};
      if (device_.arena->rehearsal == nullptr)
        kernel.code->reduce(device_.executor, kernel, operands, pass);
      if (plan.parts == 1) break;
      operands = {to, &partial, 1};
      plan = {operands, kept, set_of('@'), device_.processor};
      kernel = {kernel.code->of_parts(), &copy, true};
    }
  }
  if (!is_direct) store({{&to, 1}, {}, formula.conjugated}, coefficient, target);
}

void SumSteps::contract(const Labeled& a, const Labeled& b, AxisRoles roles,
                        Coefficient coefficient, const TensorTarget& target) {
  const std::array both{a, b};
  const bool must_convert = target.adds && target.result.type != sum_.type;
  if (must_convert || overlaps_an_input(operands_of(target.result, both))) {
    const Labeled product =
        scratch_for(std::array{as_factor(a), as_factor(b)}, ~roles.depth, sum_.type);
    contract(a, b, roles, coefficient, {product});
    return store(as_factor(product), 1.0, target);
  }
  const Reserve reserve = [arena = device_.arena](Index bytes) {
    std::byte* const memory = arena->borrow(bytes);
    return arena->rehearsal != nullptr ? std::nullopt : std::optional(memory);
  };
  const auto with_epilogue = [&](const ErasedKernel& epilogue, const Operands& outer) {
    const Contraction contraction(outer, a, b, roles, !target.is_bare || target.adds);
    if (const auto sums =
            sum_.contract(device_, sum_.precision, contraction, coefficient, epilogue, reserve))
      store(as_factor(*sums), 1.0, target);
  };
  if (target.epilogue.is_formula())
    return with_epilogue(target.epilogue.kernel,
                         operands_of(target.result, target.epilogue.tensors));
  const Labeled sums{.type = sum_.type, .is_reduced = true};
  with_load(as_factor(sums), 1.0, target, with_epilogue);
}

KMUON_FOR_DEFAULT_SPACES(KMUON_BUILTIN_KERNELS, )

}  // namespace kmuon::detail
