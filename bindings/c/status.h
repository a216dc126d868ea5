#pragma once

// How exceptions become status codes.

#include <exception>
#include <string>
#include <string_view>

#include "foveal/c_api.h"

namespace foveal::c {

[[noreturn, gnu::cold]] void fail(foveal_status status, const std::string& message);

// These two are for a `catch (...)` block.

/// Makes the exception this thread's last error. It allocates nothing.
foveal_status report() noexcept;
/// Throws it again, with "`subject`: " before its message.
[[noreturn]] void rethrow_within(std::string_view subject);

/// The body of a function of the API.
template <class Body>
foveal_status guarded(const Body& body) noexcept {
  try {
    body();
    return FOVEAL_OK;
  } catch (...) {
    return report();
  }
}

template <class Step>
decltype(auto) within(std::string_view subject, const Step& step) {
  try {
    return step();
  } catch (...) {
    rethrow_within(subject);
  }
}

template <class T>
T* not_null(T* pointer, const char* name) {
  if (pointer == nullptr) fail(FOVEAL_INVALID_VALUE, std::string(name) + " must not be null");
  return pointer;
}

/// Where a function stores what it gives. It is cleared first, in case the function fails.
template <class T>
T& cleared(T* destination) {
  return *not_null(destination, "the pointer for the result") = T{};
}

/// Adds to a message's list, such as "a, b, c".
inline void add_to_list(std::string& list, std::string_view name) {
  list.append(list.empty() ? "" : ", ").append(name);
}

}  // namespace foveal::c
