// A rank's shard of a parameter as kernels see it, and the two elementwise halves of its update.
#pragma once

#include <kmuon/batch/masters.hpp>
#include <kmuon/core/matrix_form.hpp>
#include <kmuon/exec/elementwise.hpp>

namespace kmuon::detail {

inline constexpr int max_state = 4;
inline constexpr std::size_t max_update_bytes = 128;

struct Slot {
  bool active;  // it has a gradient
  bool starts;  // its state is zero, whatever the memory holds
  ScalarType arithmetic;
  int state_count;
  Index clock;
  double gradient_factor;  // unscales and clips
  alignas(8) std::byte update[max_update_bytes];
  Block block;
  std::byte* buffers[max_state];
  std::byte* master;      // null without one
  const std::byte* seen;  // null, or 16-bit weights for `adopt_written_weights`
  // Each matrix's states in turn, whose rows adjoin. One that this rank lacks has null data.
  const Target* matrix_states;  // null where no state is kept
  MatrixStack gradient;
  MatrixStack weight;
  MatrixStack state;  // the layout of the buffers, of the master and of `seen`

  [[nodiscard]] KOKKOS_FUNCTION bool rows_adjoin(Index length) const {
    return block.period == 0 && gradient.rows_adjoin(length) && weight.rows_adjoin(length) &&
           state.rows_adjoin(length);
  }
  [[nodiscard]] KOKKOS_FUNCTION Row<std::byte> row_of(std::byte* buffer, Position at) const {
    return {buffer + state.byte_offset(at), state.type, &state.columns, at.column};
  }
  [[nodiscard]] KOKKOS_FUNCTION Row<const std::byte> row_of_seen(Position at) const {
    return {seen == nullptr ? seen : seen + state.byte_offset(at) / 2, weight.type, &state.columns,
            at.column};
  }
};

template <class Update, class... State>
concept HasPrologue =
    requires(const Update update, State... state) { update.prologue(0.F, state...); };

/// A bit for each number of state buffers that the prologue takes.
template <class Update, class... State>
KOKKOS_FUNCTION constexpr unsigned state_counts() {
  unsigned counts = unsigned{HasPrologue<Update, State...>} << sizeof...(State);
  if constexpr (sizeof...(State) < max_state) counts |= state_counts<Update, State..., float>();
  return counts;
}

/// Calls body(rows...) with a row of each state buffer.
template <class Update, class Body, class... Rows>
KOKKOS_INLINE_FUNCTION void with_state(const Slot& slot, Position at, const Body& body,
                                       const Rows&... rows) {
  constexpr int count = sizeof...(Rows);
  if constexpr ((state_counts<Update>() >> count & 1U) != 0) {
    if (slot.state_count == count) return body(rows...);
  }
  if constexpr (count < max_state)
    with_state<Update>(slot, at, body, rows..., slot.row_of(slot.buffers[count], at));
}

/// An update with what kmuon does around it: the gradient's factor, and a state that starts.
template <class Update>
struct ElementUpdate {
  Update update;
  double gradient_factor;
  bool starts;

  KOKKOS_FUNCTION explicit ElementUpdate(const Slot& slot)
      : update(*reinterpret_cast<const Update*>(slot.update)),
        gradient_factor(slot.gradient_factor),
        starts(slot.starts) {}

  template <class Real, class... State>
  KOKKOS_FUNCTION Real prologue(Real gradient, State&... state) const {
    ((state = starts ? 0 : state), ...);
    return update.prologue(Real(gradient_factor) * gradient, state...);
  }

  static constexpr bool epilogue_takes_state = !requires(Update u, float w) { u.epilogue(w, w); };

  template <class Real, class... State>
  KOKKOS_FUNCTION void epilogue(Real result, Real& weight, [[maybe_unused]] State&... state) const {
    if constexpr (epilogue_takes_state) {
      update.epilogue(result, weight, state...);
    } else {
      update.epilogue(result, weight);
    }
  }
};

struct Unobserved {
  KOKKOS_FUNCTION void operator()(double) const {}
};

template <class Update, class Team, class Observer, class... Input>
KOKKOS_FUNCTION void prologue_on_run(const Team& team, const ElementUpdate<Update>& element,
                                     const Slot& slot, Position at, Index count,
                                     [[maybe_unused]] Observer observe, const Input&... input) {
  with_state<Update>(slot, at, [&](const auto&... rows) {
    if constexpr (sizeof...(Input) == 0) {
      const auto op = [element](const auto& g, auto&... state) { element.prologue(g, state...); };
      map_elements(team, slot.arithmetic, count, op, slot.gradient.read(at), rows...);
    } else {
      const auto op = [element, observe](const auto& g, auto& x, auto&... state) {
        observe(x = element.prologue(g, state...));
      };
      map_elements(team, slot.arithmetic, count, op, slot.gradient.read(at), input..., rows...);
    }
  });
}

/// The prologue on `total` elements from a position in the slot's block. Without an `input` to
/// write to, it only advances the state, as a replica must whose elements nobody asks for.
/// A thread calls observe(x) on what it writes.
template <class Update, class Team, class Observer, class... Input>
KOKKOS_FUNCTION void run_prologue(const Team& team, const Slot& slot, Position first, Index total,
                                  Observer observe, const Input&... input) {
  const ElementUpdate<Update> element(slot);
  slot.block.for_runs(first, total, [&](Position at, [[maybe_unused]] Index done, Index count) {
    prologue_on_run(team, element, slot, at, count, observe, input.from(done)...);
  });
}

/// The weights, or their master once it has taken over what the caller has written to them.
template <class Team>
KOKKOS_FUNCTION Row<std::byte> exact_weights(const Team& team, const Slot& slot, Position at,
                                             Index count) {
  if (slot.master == nullptr) return slot.weight.write(at);
  adopt_written_weights(team, count, slot.weight.read(at), slot.row_of_seen(at),
                        slot.row_of(slot.master, at));
  team.barrier();
  return slot.row_of(slot.master, at);
}

/// Calls op(source, weight, state...) on the master if there is one, and rounds that to the
/// weights.
template <class Update, bool WithState, class Team, class Op, class AnyRow>
KOKKOS_FUNCTION void write_weights(const Team& team, const Slot& slot, Position at, Index count,
                                   const Op& op, const AnyRow& source) {
  const Row<std::byte> exact = exact_weights(team, slot, at, count);
  const auto apply = [&](const auto&... rows) {
    map_elements(team, slot.arithmetic, count, op, source, exact, rows...);
  };
  if constexpr (WithState) {
    with_state<Update>(slot, at, apply);
  } else {
    apply();
  }
  if (slot.master == nullptr) return;
  team.barrier();
  copy_elements(team, count, exact.to_read(), slot.weight.write(at));
}

template <class Update, class Team>
KOKKOS_FUNCTION void run_epilogue(const Team& team, const Slot& slot, Position first, Index total,
                                  Source result) {
  const auto op = [element = ElementUpdate<Update>(slot)](const auto& x, auto& weight,
                                                          auto&... state) {
    element.epilogue(x, weight, state...);
  };
  slot.block.for_runs(first, total, [&](Position at, Index done, Index count) {
    write_weights<Update, ElementUpdate<Update>::epilogue_takes_state>(team, slot, at, count, op,
                                                                       result.from(done));
  });
}

/// Copies the weights as the epilogue will see them, from a position in the slot's block.
template <class Team>
KOKKOS_FUNCTION void read_weights(const Team& team, const Slot& slot, Position first, Index total,
                                  Target copy) {
  slot.block.for_runs(first, total, [&](Position at, Index done, Index count) {
    copy_elements(team, count, exact_weights(team, slot, at, count).to_read(), copy.from(done));
  });
}

/// The update of a function on its own, whose "gradient" is the input and whose "weight" the
/// output.
struct CopyUpdate {
  template <class Real>
  [[nodiscard]] KOKKOS_FUNCTION Real prologue(Real input) const {
    return input;
  }
  template <class Real>
  KOKKOS_FUNCTION void epilogue(Real result, Real& output) const {
    output = result;
  }

  static Slot slot(const Block& block, const MatrixStack& from, const MatrixStack& to) {
    return {true, false, wider(from.type, to.type), 0, 1, 1, {}, block, {}, {}, {}, {}, from,
            to,   to};
  }
};

}  // namespace kmuon::detail
