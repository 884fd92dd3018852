// All that an optimizer keeps between steps, but for its plan.
#pragma once

#include <filesystem>

#include <kmuon/optim/preflight.hpp>
#include <kmuon/optim/state.hpp>

namespace kmuon {

/// What a checkpoint holds beside the state and the settings.
struct SaveOptions {
  bool weights = true;
  Metadata metadata{};  ///< the caller's own strings, in UTF-8; rank 0's are stored
};

/// What a load restores beside the state.
struct LoadOptions {
  bool weights = true;  ///< without them, restoring the weights is up to you
  /// Those of the groups, and clipping, loss scaling, the strategy and the bf16 wire. Without them,
  /// the loss scale still continues if its settings are the saved ones.
  bool settings = true;
  bool partial = false;  ///< pass over parameters that only one side has, with a warning
  /// The weights and nothing else, whatever rule and floating type they were saved under.
  bool weights_only = false;
};

/// A checkpoint's metadata, and the parameters that a partial load has passed over.
struct Loaded : Metadata {
  std::vector<std::string> missing;     ///< only the optimizer has them
  std::vector<std::string> unexpected;  ///< only the checkpoint has them
};

namespace detail {

/// A tensor that a checkpoint carries beside the parameters. Only rank 0 asks for its bytes.
struct Constant {
  StoredTensor tensor;
  std::function<std::vector<std::byte>()> bytes;
};

/// A buffer of one parameter that is not on the rank that needs it.
struct Relocation {
  Index parameter;
  std::string buffer;
  int to;
};

class OptimizerState {
 public:
  OptimizerState(std::unique_ptr<const Device> device, Communicator world, Processor processor);
  ~OptimizerState();

  /// It counts only if the parameter's clock is not 0.
  const State& state(Index i) { return kept(i).state; }
  /// Zeros, or none for a clock of 0.
  void reset_state(Index i, Index clock);
  void borrow_state(Index i, const std::map<std::string, Borrowed>& buffers, Index clock);

  // These two do nothing to a parameter without a master.
  /// The master takes over the weights that the caller has written.
  void update_master(Index i);
  /// The master wins over the parameter's weights as they are now. One that `is_held` may be
  /// written at any time.
  void trust_master(Index i, bool is_held);

  void save(const std::filesystem::path& folder, const SaveOptions& options,
            std::span<const Constant> constants = {});
  Loaded load(const std::filesystem::path& folder, const LoadOptions& options);

  Communicator comm;
  Registry registry;
  Controls controls;
  std::map<int, Communicator> sub_communicators;  // by group

 protected:
  struct Kept {
    State state{};
    // What the plan's slots hold, so that a steady step does not fold every tensor again.
    std::optional<Tensor> described_gradient{};
    bool described = false;
    bool is_borrowed = false;  // and so stays at a clock of 0 too
    bool is_master_held = false;
  };

  [[nodiscard]] Index count() const { return std::ssize(registry.params); }
  Kept& kept(Index i);
  void require_whole() const;
  /// Gives state to the parameters that are about to take their first step, and to no other that
  /// has taken none. Without `stepping`, none is about to.
  void prepare_first_steps(bool stepping);
  /// Whether a step must know that it is taken, to keep the parameter's new state or to free some.
  bool has_upkeep(Index i);
  /// After a step that has written the parameter's weights from its master, or that only may have.
  void see_new_weights(Index i, bool is_certain);
  /// Collective.
  void relocate(std::span<const Relocation> buffers);
  /// Refuses a step with local gradients before anything moves.
  void require_reducible();
  /// Collective. From now on only their owners have these replicated parameters' state.
  void give_to_owners(std::span<const Index> parameters);
  /// An owner works on a copy of its part of the caller's weights, which may have changed.
  void copy_owned_weights(const ParameterInfo& param) const;

  bool torn_ = false;       // a step began to write, and did not end
  bool is_placed_ = false;  // all matrix state is on the ranks that the plan names

 private:
  void replace_state(Index i, State state, Index clock);
  [[nodiscard]] State fresh_state(Index i, bool first_step) const;
  /// Gives each buffer that moves between the ranks to one of them, until a step moves it.
  void deal_out(Index i, StateLayout& layout) const;

  std::unique_ptr<const Device> device_;
  std::vector<Kept> kept_;
};

}  // namespace detail
}  // namespace kmuon
