// The counters, the clocks and the verdict, in tables where a step can decide on them.
//
// Between steps they are in the optimizer's Controls and Registry. After a step that a GPU has
// decided, those are behind until `catch_up`. What the host writes there meanwhile wins.
#pragma once

#include <kmuon/exec/table.hpp>
#include <kmuon/optim/preflight.hpp>

namespace kmuon::detail {

template <class Executor>
class Ledger {
 public:
  using ExecSpace = typename Executor::execution_space;
  using SlotTable = Table<Slot, Executor>;

  /// `first_blocks` has each parameter's first slot among the matrices'.
  Ledger(const ExecSpace& exec, Registry& registry, Controls& controls, int rank,
         std::span<const Index> first_blocks)
      : exec_(exec),
        registry_(registry),
        controls_(controls),
        progress_("kmuon::optim::progress", 1),
        accounts_("kmuon::optim::accounts", std::ssize(first_blocks)),
        groups_("kmuon::optim::groups", std::ssize(registry.groups)),
        skips_(allocate<SkipsView>("kmuon::optim::skips", 1)) {
    skips_(0) = controls.verdict.skips;
    for (Index i = 0; i < accounts_.size(); ++i) {
      const ParameterInfo& param = registry.params[i];
      Account& account = accounts_[i];
      account.first_block = first_blocks[i];
      account.blocks = static_cast<int>(param.matricized.blocks.size());
      account.group = param.group;
      account.counts = param.sharding.replica_of(rank) == 0;
      account.is_wide = is_wide(param.weight.tensor.type);
    }
    upload();  // the one that waits
  }

  /// Of this rank's gradients, whose squares the host has.
  [[nodiscard]] Findings examine(const SquaresByUnit* squares) const {
    return detail::examine(OneThread{}, accounts_.on_host(), squares, accounts_.size(),
                           controls_.scaler.scale);
  }

  /// From what the ranks have found. The slots are then to be uploaded.
  void decide_on_host(const Decision& decision, SlotTable& whole, SlotTable& matrices) {
    write(decision.waiting);
    std::vector<double> rates(registry_.rates.size());  // each has room for any type
    for (double* copy = rates.data(); const auto& [group, rate] : registry_.rates) {
      const auto bytes = std::as_writable_bytes(std::span(copy, 1));
      Executor(exec_).fetch(static_cast<const std::byte*>(rate.tensor.data),
                            bytes.first(size_of(rate.tensor.type)));
      groups_[group].rate = copy++;
    }
    if (std::exchange(has_written_slots_, false)) {
      whole.send_all_again();
      matrices.send_all_again();
    }
    Decide task = task_on([](const auto& table) { return table.on_host(); }, whole, matrices);
    task.findings = decision.findings;
    task(OneThread{}, 0);
    read();
    if (!controls_.capturable) return;
    progress_.upload(exec_);  // now, or the replays of the next step would set the counters back
    accounts_.upload(exec_);
  }

  /// Only queues that, from the gradients' squares in the execution space's memory.
  void decide_there(const SquaresByUnit* squares, SlotTable& whole, SlotTable& matrices) {
    write({});
    for (Index g = 0; g < groups_.size() && controls_.capturable; ++g)
      groups_.send_again(groups_[g]);
    for (Index i = 0; i < accounts_.size() && controls_.capturable; ++i)
      accounts_.send_again(accounts_[i].takes_step);
    upload();
    whole.upload(exec_);
    matrices.upload(exec_);
    Decide task = task_on([](const auto& table) { return table.on_device(); }, whole, matrices);
    task.squares = squares;
    Executor(exec_).for_each(1, task);
    is_behind_ = has_written_slots_ = true;
  }

  /// It waits if a step was decided there. A capturable one may have been replayed at any time.
  void catch_up() {
    if (!is_behind_) return;
    write_counters();
    upload();
    progress_.download(exec_, accounts_);
    read();
    is_behind_ = controls_.capturable;
  }

  /// Whether the host lacks what a queued step has decided.
  [[nodiscard]] bool is_behind() const { return is_behind_; }
  /// As far as the execution space has come. It does not wait.
  [[nodiscard]] Index skips() const { return *static_cast<const volatile Index*>(skips_.data()); }

 private:
  using SkipsView =
      Kokkos::View<Index*,
                   std::conditional_t<runs_on_host<ExecSpace>, Kokkos::HostSpace, PinnedMemory>>;

  template <class Side>
  Decide task_on(const Side& side, const SlotTable& whole, const SlotTable& matrices) const {
    return {side(progress_),
            side(accounts_),
            accounts_.size(),
            side(groups_),
            groups_.size(),
            side(whole),
            side(matrices),
            skips_.data(),
            nullptr,
            {},
            controls_.max_gradient_norm.value_or(-1),
            controls_.scaler.settings.value_or(no_loss_scaling)};
  }

  void write_counters() {
    progress_[0] = {controls_.steps, controls_.scaler.scale, controls_.scaler.good_steps,
                    controls_.verdict};
    for (Index i = 0; i < accounts_.size(); ++i) accounts_[i].clock = registry_.params[i].clock;
  }

  void write(std::span<const Index> waiting) {
    write_counters();
    for (Index i = 0; i < accounts_.size(); ++i)
      accounts_[i].takes_step = registry_.params[i].gradient.has_value();
    for (const Index i : waiting) accounts_[i].takes_step = false;
    for (Index g = 0; g < groups_.size(); ++g) groups_[g] = registry_.groups[g]->numbers();
    for (const auto& [group, rate] : registry_.rates) {
      groups_[group].rate = rate.tensor.data;
      groups_[group].rate_type = static_cast<Index>(rate.tensor.type);
    }
  }

  void upload() {
    progress_.upload(exec_);
    accounts_.upload(exec_);
    groups_.upload(exec_);
  }

  void read() {
    const Progress& progress = progress_[0];
    controls_.steps = progress.steps;
    controls_.scaler.scale = progress.loss_scale;
    controls_.scaler.good_steps = progress.good_steps;
    controls_.verdict = progress.verdict;
    for (Index i = 0; i < accounts_.size(); ++i) registry_.params[i].clock = accounts_[i].clock;
  }

  ExecSpace exec_;
  Registry& registry_;
  Controls& controls_;
  Table<Progress, Executor> progress_;
  Table<Account, Executor> accounts_;
  Table<GroupNumbers, Executor> groups_;
  SkipsView skips_;
  bool is_behind_ = false;
  bool has_written_slots_ = false;  // behind the back of their tables
};

}  // namespace kmuon::detail
