// What the C and Python faces share: the public API, with its execution space chosen at run time.
#pragma once

#include <variant>

#include <kmuon/optim/optimizer.hpp>
#include <kmuon/orthogonalize.hpp>

namespace kmuon::detail {

using HostExec = Kokkos::DefaultHostExecutionSpace;
using DeviceExec = Kokkos::DefaultExecutionSpace;

/// The caller's word that an array lies where this execution space works.
template <class ExecSpace>
TensorRef<typename ExecSpace::memory_space> ref_for(const ExecSpace&, const TensorRef<>& array) {
  return {array.data, array.type, array.shape, array.order, array.strides};
}

/// On the host without a `device`. It returns when the output is written.
inline Choice orthogonalize_on(const std::optional<DeviceExec>& device, const TensorRef<>& input,
                               const TensorRef<>& output, const NewtonSchulz& options,
                               const MatrixForm& form, const MemoryOptions& memory = {}) {
  const auto run = [&](const auto& exec) {
    return orthogonalize(exec, ref_for(exec, input), ref_for(exec, output), options, form, memory);
  };
  return device ? run(*device) : run(HostExec{});
}

template <class... Rules>
using GroupOfOne = std::variant<Group<Rules>...>;
using BuiltInGroup = BuiltInRules<GroupOfOne>;

template <class Action>
void with_role(std::string_view role, const Action& action) {
  require(with_built_in_rule(role, action), "the role is ", Quoted{role},
          "; expected muon, adamw or soap");
}

inline AnyGroup handle_of(const BuiltInGroup& group) {
  return std::visit([](AnyGroup any) { return any; }, group);
}

class AnyOptimizer {
 public:
  AnyOptimizer(const std::optional<DeviceExec>& device, const Communicator& comm,
               const MemoryOptions& memory = {})
      : device_(device) {
    device ? void(on_device_.emplace(*device, comm, memory))
           : void(on_host_.emplace(HostExec{}, comm, memory));
  }

  /// Calls action(optimizer, its execution space).
  template <class Action>
  decltype(auto) visit(const Action& action) {
    return device_ ? action(*on_device_, *device_) : action(*on_host_, HostExec{});
  }

  /// With its default settings.
  BuiltInGroup add_group(std::string_view role) {
    BuiltInGroup group;
    with_role(role, [&](const auto& settings) {
      visit([&](auto& optimizer, const auto&) { group = optimizer.add_group(settings); });
    });
    return group;
  }

 private:
  std::optional<DeviceExec> device_;
  std::optional<Optimizer<HostExec>> on_host_;
  std::optional<Optimizer<DeviceExec>> on_device_;
};

}  // namespace kmuon::detail
