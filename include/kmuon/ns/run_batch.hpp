// A batch's way: load, Newton–Schulz, the rule's function, store.
#pragma once

#include <kmuon/ns/batch_deflation.hpp>
#include <kmuon/ns/function.hpp>
#include <kmuon/ns/normalize.hpp>

namespace kmuon::detail {

struct Carry;
struct UpdateElements;

/// The code that is compiled for each rule. All else serves every rule.
template <class Executor>
struct RuleKernels {
  template <class Pass>
  using Launch = void (*)(const Executor&, Index tasks, const Pass&);

  Launch<Load> load = nullptr;
  Launch<Store> store = nullptr;
  Launch<Carry> carry = nullptr;
  Launch<UpdateElements> update = nullptr;  // of a rule without matrix work, which has only this
  std::function<Slab(const Executor&, const FunctionCall&)> function{};
};

/// Takes one matrix through its whole iteration inside one team.
template <class T>
struct PolarInTeams {
  static constexpr const char* label = "kmuon::ns::matrix_per_team";

  using Shared = portable::TeamScratch<T>;

  Workspace w;
  PolarOptions options;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team, Index matrix, Shared&) const {
    const Index chunks = w.chunks.count();
    AddSums{w.sums, chunks, w.norms}(team, matrix);
    team.barrier();
    for (Index i = 0; i < chunks; ++i)
      Normalize{w.chunks, w.input, w.x, w.norms, options.eps}(team, matrix * chunks + i);
    using Engine = portable::InTeam<Team, T>;
    PolarMatrices<Engine> m = w.matrices<Engine>(matrix, 1);
    polar(Engine{{team}}, m, options, nullptr);
  }
};

/// The memory for a batch of `count` matrices, with their engines' scratch.
template <class Executor>
Index bytes_for(const BatchPlan& plan, Index count, int threads) {
  Index scratch = 0;
  const auto make_room = [&](EngineKind engine, Precision precision, ScalarType type,
                             const auto& products) {
    with_scalar(type, [&]<class T>(T) {
      for (const ProductShape& shape : products)
        scratch = greater(scratch,
                          ChosenGemm<Executor, T>{engine, precision}.scratch_bytes(shape, threads));
    });
  };
  const auto make_room_to_factor = [&](EngineKind engine, bool wide, Index batch, Extents shape) {
    const auto bytes = [&](const auto& gemm) {
      return factorization_bytes(gemm, batch, lesser(shape.rows, shape.cols),
                                 greater(shape.rows, shape.cols), threads);
    };
    scratch = greater(scratch, wide ? bytes(ChosenGemm<Executor, double>{engine, Precision::fp64})
                                    : bytes(ChosenGemm<Executor, float>{engine, Precision::fp32}));
  };
  if (plan.problem.work->polar)
    make_room(plan.choice.engine, plan.choice.precision, plan.stored_type(),
              plan.polar_products(count));
  if (plan.options.may_deflate) {
    const ScalarType full = arithmetic_type(plan.stored_type());
    make_room(plan.choice.engine, is_wide(full) ? Precision::fp64 : Precision::fp32, full,
              plan.deflation_products());
    make_room_to_factor(plan.choice.engine, is_wide(full), 1, {largest_block, largest_block});
  }
  if (plan.batch_bound > 0) {
    const ScalarType full = arithmetic_type(plan.stored_type());
    const Slab v = plan.lay_out(1).thin.v;
    make_room(plan.choice.engine, is_wide(full) ? Precision::fp64 : Precision::fp32, full,
              std::array<ProductShape, 2>{
                  {{count, v.rows, v.rows, v.columns}, {count, v.rows, v.columns, v.rows}}});
  }
  if (plan.problem.work->function) {
    make_room(plan.function_engine, plan.function_precision, storage_type(plan.function_precision),
              plan.function_products(count));
    for (const Extents shape : plan.function_shapes())
      make_room_to_factor(plan.function_engine, plan.function_precision == Precision::fp64, count,
                          shape);
  }
  // A number for each matrix passes through it on the way to the host.
  return plan.lay_out(count).bytes +
         greater(scratch, round_up(count * Index{sizeof(double)}, cache_line));
}

template <class Executor>
struct BatchRun {
  const Executor& executor;
  const BatchPlan& plan;
  const RuleKernels<Executor>& kernels;
  const Step* steps;  // of the local plan, where the iteration can read them
  Batch batch;
  Index clock;
  Collectives* ranks;
  Lookahead* ahead = nullptr;
  DeflationNotes<Executor>* notes = nullptr;  // if a GPU may deflate
  const Entry* entries = nullptr;             // on the host, if there is a function

  Taken run(Index count, std::span<std::byte> memory) const {
    const auto [w, f, thin, bytes] = plan.lay_out(count, memory.data());
    if (w.x.rows != w.chunks.rows || w.x.columns != w.chunks.columns || count < w.lanes)
      fill_with_zeros(executor, w.x.data, w.y.data - w.x.data);
    if (plan.has_smaller_matrices)
      fill_with_zeros(executor, w.input.data,
                      count * w.input.matrix_stride * size_of(w.input.type));
    kernels.load(executor, w.tasks(), {batch, w.chunks, w.input, w.sums});
    Slab result = w.x;
    Taken taken;
    if (plan.problem.work->polar) taken = orthogonalize(w, thin, memory.data() + bytes, result);
    if (plan.problem.work->function)
      result = apply_function(f, count, memory.subspan(bytes), result);
    kernels.store(executor, w.tasks(), {batch, w.chunks, result});
    return taken;
  }

 private:
  Taken orthogonalize(const Workspace& w, [[maybe_unused]] const ThinWorkspace& thin,
                      std::byte* scratch, Slab& result) const {
    PolarOptions options = plan.options;
    options.steps = steps + plan.first_step;
    if constexpr (Executor::processor == Processor::gpu) {
      if (plan.in_teams) {
        w.x.type == ScalarType::fp64 ? executor.for_each(w.count, PolarInTeams<double>{w, options})
                                     : executor.for_each(w.count, PolarInTeams<float>{w, options});
        result = plan.choice.runs.size() % 2 == 0 ? w.x : w.y;  // they trade places in each run
        return {};
      }
    }
    executor.for_each(w.count, AddSums{w.sums, w.chunks.count(), w.norms});
    if (ranks != nullptr)
      ranks->sum({w.norms, ScalarType::fp64, {1, 1, 3 * w.count}, {0, 0, 1}}, false, 1);
    normalize(executor, w, options, 0, w.count);
    return with_scalar(w.x.type, [&]<class T>(T) {
      using Engine = ChosenEngine<Executor, T>;
      const Engine engine{
          executor, {plan.choice.engine, plan.choice.precision}, {scratch, {}, ahead}};
      if constexpr (Executor::processor == Processor::gpu && !Complex<T>) {
        if (plan.batch_bound > 0) {
          result = BatchDeflater<Engine>(engine, w, thin, *notes, options, plan.batch_bound, ranks)
                       .run();
          return Taken{};
        }
      }
      const auto stacked = [&](const Slab& slab) {
        return operand_in(slab.as<MatrixFor<Engine>>(0, w.lanes));
      };
      PolarMatrices<Engine> m = w.matrices<Engine>(0, w.count);
      if (w.lanes > 1) {
        transpose_batch(engine, w.y.interleaved<T>(w.lanes), stacked(w.x));
        std::swap(m.x, m.y);
      }
      const Taken taken = polar(engine, m, options, ranks);
      const bool is_in_x = static_cast<void*>(operand_in(m.x).data) == w.x.data;
      result = is_in_x ? w.x : w.y;
      if (w.lanes > 1) {
        const Operand<T> interleaved = result.interleaved<T>(w.lanes);
        result = is_in_x ? w.y : w.x;
        transpose_batch(engine, stacked(result), interleaved);
      }
      return taken;
    });
  }

  [[nodiscard]] Slab apply_function(FunctionWorkspace f, Index count, std::span<std::byte> scratch,
                                    const Slab& input) const {
    if (input.data == f.y.data) std::swap(f.x, f.y);
    if (input.data != f.x.data) copy_matrices(executor, count, {f.x.rows, f.x.columns}, input, f.x);
    const Index states = std::ssize(f.state);
    const auto chunks = [&](Index i) { return Chunks{f.state[i].rows, f.state[i].columns}; };
    const auto kept = [&](Index i) { return KeptState{batch, i, states, f.state[i].columns}; };
    // A single matrix's state can serve where it lies, if the host can see where that is.
    const auto stays = [&](Index i) {
      return Executor::processor == Processor::cpu && count == 1 &&
             kept(i).write({}).type == f.state[i].type;
    };
    for (Index i = 0; i < states; ++i) {
      if (stays(i)) {
        f.state[i].data = kept(i).write({}).data;
        f.state[i].row_stride = f.state[i].columns;
      } else {
        copy_matrices(executor, count, chunks(i), kept(i), f.state[i]);
      }
    }
    const Slab result =
        kernels.function(executor, {plan, f, entries, count, clock, scratch, ranks});
    for (Index i = 0; i < states; ++i) {
      if (!stays(i)) copy_matrices(executor, count, chunks(i), f.state[i], kept(i));
    }
    return result;
  }
};

}  // namespace kmuon::detail
