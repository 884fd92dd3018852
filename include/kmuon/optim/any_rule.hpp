// A group's rule with its type erased, for all that runs on the host.
#pragma once

#include <cstring>
#include <typeinfo>
#include <variant>

#include <kmuon/optim/settings.hpp>

namespace kmuon::detail {

using FieldRef = std::variant<double*, bool*, int*, Index*, std::string*, std::optional<double>*,
                              AdjustLr*, NewtonSchulz*>;

/// A group as a kernel sees it. Only the host can make the update of any other rule than these.
struct GroupNumbers {
  Index is_muon, is_adamw;
  MuonNumbers muon;
  AdamWNumbers adamw;
  const void* rate;  // if not null, in place of `lr`
  Index rate_type;
};

class AnyRule {
 public:
  virtual ~AnyRule() = default;

  [[nodiscard]] virtual std::unique_ptr<AnyRule> clone() const = 0;
  /// Null for a rule that cannot be made without arguments.
  [[nodiscard]] virtual std::unique_ptr<AnyRule> with_defaults() const = 0;
  /// From a clone. References to the settings stay valid.
  virtual void assign(const AnyRule& other) = 0;
  /// Null if they are of another type.
  virtual void* settings(const std::type_info& type) = 0;
  virtual std::vector<std::pair<const char*, FieldRef>> fields() = 0;
  [[nodiscard]] virtual std::vector<std::string> state() const = 0;
  [[nodiscard]] virtual bool wants_masters() const = 0;
  /// Only for a rule that `has_matrix_work`.
  [[nodiscard]] virtual MatrixWork work(Index outputs, Index inputs) const = 0;
  virtual void write_update(const RuleStep& step, Slot& slot) const = 0;
  [[nodiscard]] virtual GroupNumbers numbers() const = 0;

  /// Calls visit(name, field) on each setting.
  template <class Visit>
  void each_field(const Visit& visit) {
    for (const auto& field : fields())
      std::visit([&](auto* value) { visit(field.first, *value); }, field.second);
  }
  void validate(Processor processor);
  /// `work`, once it has passed the same checks.
  [[nodiscard]] MatrixWork valid_work(Index outputs, Index inputs) const;
  /// The state of a parameter with these matrices. Without blocks, only that which has the weight's
  /// shape.
  [[nodiscard]] StateLayout layout(ScalarType weights, const Matricized& matricized) const;

  std::string name;
  bool has_matrix_work = false;
  bool has_numbers = false;         // from which a kernel makes its update
  bool waits_for_gradient = false;  // a parameter's clock starts at its first one that is not zero

 protected:
  virtual void validate_own() const = 0;

  unsigned state_counts_ = 0;
};

template <UpdateRule Rule>
class RuleModel final : public AnyRule {
  static_assert(std::is_trivially_copyable_v<UpdateOf<Rule>> &&
                    sizeof(UpdateOf<Rule>) <= max_update_bytes && alignof(UpdateOf<Rule>) <= 8,
                "kmuon: a rule's update must be trivially copyable, and of at most 128 bytes; "
                "let update(step) return a struct of the numbers that it needs.");
  static_assert(optional_members<Rule> == optional_members<const Rule>,
                "kmuon: a rule's work, function, update and validate must be const or static.");

 public:
  explicit RuleModel(const Rule& settings) : rule(settings) {
    name = Rule::name;
    has_matrix_work = HasMatrixWork<Rule>;
    has_numbers = OneOf<Rule, Muon, AdamW>;
    if constexpr (requires { Rule::waits_for_gradient; })
      waits_for_gradient = Rule::waits_for_gradient;
    state_counts_ = state_counts<UpdateOf<Rule>>();
  }

  [[nodiscard]] std::unique_ptr<AnyRule> clone() const override {
    return std::make_unique<RuleModel>(*this);
  }
  [[nodiscard]] std::unique_ptr<AnyRule> with_defaults() const override {
    if constexpr (std::default_initializable<Rule>) {
      return std::make_unique<RuleModel>(Rule{});
    } else {
      return nullptr;
    }
  }
  void assign(const AnyRule& other) override { rule = static_cast<const RuleModel&>(other).rule; }
  void* settings(const std::type_info& type) override {
    return type == typeid(Rule) ? &rule : nullptr;
  }
  std::vector<std::pair<const char*, FieldRef>> fields() override {
    std::vector<std::pair<const char*, FieldRef>> all;
    Rule::fields(rule, [&](const char* key, auto& value) {
      static_assert(std::is_constructible_v<FieldRef, decltype(&value)>,
                    "kmuon: a rule's field must be a double, bool, int, Index, std::string, "
                    "std::optional<double>, AdjustLr or NewtonSchulz.");
      all.emplace_back(key, &value);
    });
    return all;
  }
  [[nodiscard]] std::vector<std::string> state() const override { return rule.state(); }
  [[nodiscard]] bool wants_masters() const override {
    if constexpr (requires { rule.master_weights; }) return rule.master_weights;
    return true;
  }
  [[nodiscard]] MatrixWork work(Index outputs, Index inputs) const override {
    MatrixWork work;
    if constexpr (HasMatrixWork<Rule>) work = rule.work(outputs, inputs);
    work.function = work.function && HasFunction<Rule, ExecutorFor<Kokkos::DefaultExecutionSpace>>;
    return with_variant(std::move(work), outputs, inputs);
  }
  void write_update(const RuleStep& step, Slot& slot) const override {
    const auto update = update_of(rule, step);
    std::memcpy(slot.update, &update, sizeof update);
  }
  [[nodiscard]] GroupNumbers numbers() const override {
    GroupNumbers own{OneOf<Rule, Muon>, OneOf<Rule, AdamW>, {}, {}, nullptr, 0};
    if constexpr (OneOf<Rule, Muon>) own.muon = rule.numbers();
    if constexpr (OneOf<Rule, AdamW>) own.adamw = rule.numbers();
    return own;
  }

  Rule rule;

 private:
  void validate_own() const override {
    if constexpr (HasValidate<const Rule>) rule.validate();
  }
};

/// One MatrixWork for each group and shape.
struct Works {
  std::shared_ptr<const MatrixWork> of(const AnyRule& rule, int group, const Block& block);

  std::map<std::array<Index, 3>, std::shared_ptr<const MatrixWork>> known;  // by group and sides
  std::map<int, std::shared_ptr<const MatrixWork>> latest;                  // by group
};

/// Where one state of one matrix lies: the buffer's name, and its first element there.
struct StateAddress {
  std::string buffer;
  Index offset;
};

/// Calls visit(block, matrix, state, address) on each state of each of a parameter's matrices.
/// Replicated ones lie end to end in one buffer, and each of the others has a buffer of its own.
void for_each_matrix_state(
    const AnyRule& rule, const Matricized& matricized,
    FunctionRef<Index, Index, const MatrixState&, const StateAddress&> visit);

}  // namespace kmuon::detail
