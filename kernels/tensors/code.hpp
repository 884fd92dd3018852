// Compiles element kernels and products for an executor, behind the pointers of a task.
#pragma once

#include <kmuon/kernels/backends.hpp>
#include <kmuon/kernels/portable/reduce.hpp>
#include <kmuon/kernels/tensors/task.hpp>

namespace kmuon::detail {

/// What an element kernel is used for. A GPU compiles a kernel for each use.
enum class Use : std::uint8_t { map, reduce, both };

template <class Executor>
struct Compiler {
  static const Executor& own(const void* executor) {
    return *static_cast<const Executor*>(executor);
  }

  template <class Kernel, Use U, Reducer Op = Reducer::sum>
  static const KernelCode* code() {
    static const KernelCode compiled = [] {
      using Value = typename Kernel::value_type;
      KernelCode made{scalar_type<Value>()};
      if constexpr (RunsBlocks<Executor>) {
        made = {made.type, KernelLoops::of<Kernel, U != Use::map && Op == Reducer::sum>(),
                map_blocks, reduce_blocks};
      } else {
        if constexpr (U != Use::reduce) made.map = map_in_threads<Kernel>;
        if constexpr (U != Use::map) made.reduce = reduce_in_threads<Kernel, Op>;
      }
      if constexpr (U != Use::map)
        made.of_parts = code<CopyKernel<Arithmetic<Value, double>>, Use::reduce, Op>;
      return made;
    }();
    return &compiled;
  }

  template <class T>
  static std::optional<Labeled> contract(const TensorDevice& device, Precision precision,
                                         const Contraction& contraction, Coefficient coefficient,
                                         [[maybe_unused]] const ErasedKernel& epilogue,
                                         const Reserve& reserve) {
    const ChosenGemm<Executor, T> gemm{device.kind, precision};
    const Executor& executor = own(device.executor);
    const Arithmetic<T> factor = in_field<Arithmetic<T>>(coefficient);
    if constexpr (RunsBlocks<Executor>) {
      if (gemm.contract_by_tiles(executor, contraction, factor, epilogue.loop(), reserve))
        return std::nullopt;
    }
    return gemm.contract(executor, contraction, factor, reserve);
  }

  static TensorDevice device(const Executor& executor, Arena* arena, EngineKind kind) {
    return {&executor, arena, Executor::processor, kind, fetch, send};
  }

 private:
  static void map_blocks(const void* executor, const ErasedKernel& kernel,
                         const Operands& operands) {
    run_blocks(own(executor), BlockMap(kernel.loop(), operands, own(executor).workers()));
  }
  static void reduce_blocks(const void* executor, const ErasedKernel& kernel,
                            const Operands& operands, const ReductionPass& pass) {
    run_blocks(own(executor), BlockReduction(kernel.loop(), kernel.code->type, operands, pass));
  }

  template <class Kernel>
  static void map_in_threads(const void* executor, const ErasedKernel& kernel,
                             const Operands& operands) {
    map_tensors(own(executor), *static_cast<const Kernel*>(kernel.element), operands);
  }
  template <class Kernel, Reducer Op>
  static void reduce_in_threads(const void* executor, const ErasedKernel& kernel,
                                const Operands& operands, const ReductionPass& pass) {
    own(executor).for_each(
        ceil_div(pass.kept.size() * pass.parts, gpu_team_size),
        ReduceInThreads<Op, Kernel>{*static_cast<const Kernel*>(kernel.element), pass,
                                    Pointers<Kernel::tensors>(operands), operands.at[0].type});
  }

  static void fetch(const void* executor, const std::byte* from, std::span<std::byte> to) {
    own(executor).fetch(from, to);
  }
  static void send(const void* executor, std::span<const std::byte> from, std::byte* to) {
    own(executor).send(from, to);
    fetch(executor, to, {});
  }
};

}  // namespace kmuon::detail
