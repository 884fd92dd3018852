#pragma once

#include <cstdint>
#include <functional>
#include <ostream>
#include <stdexcept>
#include <string>
#include <string_view>

namespace kmuon {

/// The base of all that kmuon throws. On its own, it is mostly a lack of memory or a full disk.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A refused argument or setting, with the value found and the value expected. The call has changed
/// nothing.
struct InvalidArgument : Error {
  using Error::Error;
};

/// A file that is missing, unreadable or damaged, or that does not fit.
struct BadFile : Error {
  using Error::Error;
};

/// Takes a remark on input that is legal, but probably a mistake. In any message, control
/// characters and invisible ones in a name are escaped as in JSON.
using WarningHandler = std::function<void(const std::string& message)>;

/// Returns the former handler. The first one prints to rank 0's standard error, from C and Fortran
/// too. An empty one is silent.
WarningHandler set_warning_handler(WarningHandler handler);

namespace detail {

void warn(const std::string& message);

/// Anything that a stream prints. All messages share one function, which keeps compiling quick.
struct Printable {
  template <class T>
  Printable(const T& part)
      : value(static_cast<const void*>(&part)), print([](std::ostream& out, const void* erased) {
          out << *static_cast<const T*>(erased);
        }) {}
  Printable(const char* text)
      : value(text), print([](std::ostream& out, const void* erased) {
          out << static_cast<const char*>(erased);
        }) {}

  const void* value;
  void (*print)(std::ostream&, const void*);
};
std::string printed(std::initializer_list<Printable> parts);

template <class... Parts>
std::string concat(const Parts&... parts) {
  return printed({parts...});
}

template <class Exception>
[[noreturn, gnu::noinline]] void fail(std::initializer_list<Printable> message) {
  throw Exception(printed(message));
}

/// Builds the message only on failure, so that a passing check allocates nothing.
template <class Exception = InvalidArgument, class... Parts>
void require(bool condition, const Parts&... message) {
  if (!condition) fail<Exception>({message...});
}

/// UTF-8 text in which all that could steer a terminal or hide there, but for line feeds, has
/// JSON's escapes. So JSON keeps its meaning.
std::string escaped(std::string_view text);

/// A name from a user or a file: printed in quotes, with control characters escaped.
struct Quoted {
  std::string_view text;
};
std::ostream& operator<<(std::ostream& out, Quoted quoted);

/// Runs `action`, and starts the message of any InvalidArgument with what it was about.
/// Amid a step it must become a plain Error, since something has changed.
template <class Exception = InvalidArgument, class Action, class... Subject>
decltype(auto) concerning(const Action& action, const Subject&... subject) {
  try {
    return action();
  } catch (const InvalidArgument& error) {
    throw Exception(concat(subject..., ": ", error.what()));
  }
}

/// Sixteen digits.
std::string hexadecimal(std::uint64_t value);

void require_non_negative(std::string_view setting, double value);

}  // namespace detail
}  // namespace kmuon
