#include <algorithm>

#include <kmuon/optim/any_rule.hpp>

namespace kmuon::detail {
namespace {

// A name is part of a checkpoint's keys.
void require_state_names(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    require(!name.empty() && name.find_first_of("./") == std::string::npos && name != "weight" &&
                name != "master",
            "a state is named ", Quoted{name},
            "; expected a name without . or /, and not weight or master");
    require(std::ranges::count(names, name) == 1, "two states are named ", Quoted{name});
  }
}

}  // namespace

void AnyRule::validate(Processor processor) {
  validate_own();
  // A checkpoint must be able to hold each setting, and to give it back.
  std::vector<std::string_view> keys{"role"};
  each_field([&]<class T>(const char* key, const T& value) {
    require(std::ranges::count(keys, key) == 0, "the rule ", Quoted{name}, " has a setting ",
            Quoted{key}, "; expected a name that is used once, and is not role");
    keys.emplace_back(key);
    if constexpr (std::is_same_v<T, NewtonSchulz>) {
      detail::validate(value, processor);
    } else if constexpr (std::is_same_v<T, int> || std::is_same_v<T, Index>) {
      constexpr T largest = std::numeric_limits<T>::max() / 2;
      require(value >= 0 && value <= largest, key, " is ", value, "; expected 0 to ", largest);
    } else if constexpr (std::is_convertible_v<T, std::optional<double>>) {
      const double number = std::optional<double>(value).value_or(0);
      require(std::isfinite(number), key, " is ", number, "; expected a finite number");
    }
  });
  const std::vector<std::string> names = state();
  require_state_names(names);
  require(names.size() <= max_state && (state_counts_ >> names.size() & 1U) != 0, "the rule ",
          Quoted{name}, " names ", names.size(), " states, but has no prologue that takes so many");
}

MatrixWork AnyRule::valid_work(Index outputs, Index inputs) const {
  MatrixWork found = work(outputs, inputs);
  std::vector<std::string> names = state();
  for (const MatrixState& own : found.state) {
    require(own.replicated || !found.slices, "the rule ", Quoted{name},
            " works on slices, so its state ", Quoted{own.name}, " must be replicated");
    names.push_back(own.name);
  }
  require_state_names(names);
  require_valid_extents(found);
  require_non_negative("a rule's flops", found.flops.value_or(0));
  return found;
}

StateLayout AnyRule::layout(ScalarType weights, const Matricized& matricized) const {
  const bool master = wants_masters() && size_of(weights) == 2;
  StateLayout layout{master ? ScalarType::fp32 : weights};
  for (const std::string& buffer : state()) layout.buffers[buffer];
  if (master) layout.buffers["master"];
  for (const Block& block : matricized.blocks) {  // a tensor without matrices has these too
    for (const MatrixState& own : valid_work(block.outputs, block.real_inputs()).state) {
      if (own.replicated) layout.buffers[own.name] = {Shape{0}};
    }
  }
  for_each_matrix_state(
      *this, matricized, [&](Index, Index, const MatrixState& own, const StateAddress& at) {
        const auto [rows, cols] = own.extents;
        layout.buffers[at.buffer] = own.replicated
                                        ? BufferLayout{Shape{at.offset + rows * cols}}
                                        : BufferLayout{Shape{rows, cols}, BufferLayout::nobody};
      });
  return layout.buffers.empty() ? StateLayout{} : layout;
}

// Shapes with the same work share it, so that a matrix and its transpose can be in one batch.
std::shared_ptr<const MatrixWork> Works::of(const AnyRule& rule, int group, const Block& block) {
  std::shared_ptr<const MatrixWork>& own = known[{group, block.outputs, block.real_inputs()}];
  if (own) return own;
  std::shared_ptr<const MatrixWork>& last = latest[group];
  const MatrixWork work = rule.valid_work(block.outputs, block.real_inputs());
  if (!last || *last != work) last = std::make_shared<const MatrixWork>(work);
  return own = last;
}

void for_each_matrix_state(
    const AnyRule& rule, const Matricized& matricized,
    FunctionRef<Index, Index, const MatrixState&, const StateAddress&> visit) {
  std::vector<std::vector<MatrixState>> states;
  states.reserve(matricized.blocks.size());
  for (const Block& block : matricized.blocks)
    states.push_back(rule.work(block.outputs, block.real_inputs()).state);
  if (std::ranges::all_of(states, &std::vector<MatrixState>::empty)) return;
  std::map<std::string, Index> filled;
  for (Index number = 0; number < matricized.matrices * std::ssize(states); ++number) {
    const Index block = number % std::ssize(states), matrix = number / std::ssize(states);
    for (const MatrixState& own : states[block]) {
      const std::string buffer =
          own.replicated ? own.name : own.name + '.' + std::to_string(number);
      visit(block, matrix, own, {buffer, filled[buffer]});
      filled[buffer] += own.extents.rows * own.extents.cols;
    }
  }
}

}  // namespace kmuon::detail
