// PyTorch's tensors, read where they lie. A step looks at every one, so this makes no Python
// object.
#pragma once

#include "arrays.hpp"

namespace kmuon::python {

class TensorReader {
 public:
  /// `exchange_api` is the capsule of DLPack's table of functions, which came with PyTorch 2.10.
  /// With None, each tensor goes through `to_dlpack`.
  TensorReader(const nb::object& exchange_api, nb::object to_dlpack)
      : to_dlpack_(std::move(to_dlpack)) {
    if (exchange_api.is_none()) return;
    const auto* const table = static_cast<const ExchangeApi*>(
        PyCapsule_GetPointer(exchange_api.ptr(), "dlpack_exchange_api"));
    if (table == nullptr) throw nb::python_error();
    if (table->major_version == 1) view_ = table->view;
  }

  /// Calls visit(view), whose extents and strides last only as long.
  template <class Visit>
  auto read(nb::handle tensor, const Visit& visit) const {
    if (view_ == nullptr) {
      const auto capsule = nb::cast<nb::capsule>(to_dlpack_(tensor));
      return visit(*static_cast<const View*>(capsule.data()));
    }
    View view;
    if (view_(tensor.ptr(), &view) != 0) throw nb::python_error();
    return visit(view);
  }

  /// Bytes that change if a dictionary gets another value, or a tensor other memory or strides.
  [[nodiscard]] nb::bytes footprint(const nb::list& dictionaries, const nb::list& tensors) const {
    std::vector<std::int64_t> words;
    words.reserve(2 * dictionaries.size() + 3 * tensors.size());
    for (const nb::handle dictionary : dictionaries) {
      for (const auto [key, value] : nb::cast<nb::dict>(dictionary))
        words.push_back(std::bit_cast<std::int64_t>(value.ptr()));
    }
    for (const nb::handle tensor : tensors) {
      try {
        read(tensor, [&](const View& view) {
          words.push_back(std::bit_cast<std::int64_t>(start_of(view)));
          words.insert(words.end(), view.strides, view.strides + view.ndim);
        });
      } catch (const nb::python_error&) {
        words.push_back(-1);  // it has no memory to lend, as a sparse one has none
      }
    }
    return nb::bytes(words.data(), words.size() * sizeof(std::int64_t));
  }

 private:
  using MakeView = int (*)(void* tensor, View* view);

  /// The start of DLPackExchangeAPI.
  struct ExchangeApi {
    std::uint32_t major_version, minor_version;
    const void* older_table;
    void (*allocate)(), (*make_owning_view)(), (*make_tensor)();
    MakeView view;
  };

  nb::object to_dlpack_;
  MakeView view_ = nullptr;
};

}  // namespace kmuon::python
