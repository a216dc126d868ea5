#include "bindings/c/status.h"

#include <cstdio>

#include "foveal/error.h"

namespace foveal::c {
namespace {

struct Failure : std::runtime_error {
  Failure(foveal_status its_status, const std::string& message)
      : std::runtime_error(message), status(its_status) {}

  foveal_status status;
};

/// Not a string, which would need memory to say that there is none, and a destructor.
thread_local char last_error[2048];

foveal_status status_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::InvalidValue:
      return FOVEAL_INVALID_VALUE;
    case ErrorKind::InvalidType:
      return FOVEAL_INVALID_TYPE;
    case ErrorKind::OutOfMemory:
      return FOVEAL_OUT_OF_MEMORY;
    case ErrorKind::Unsupported:
      return FOVEAL_UNSUPPORTED;
    case ErrorKind::Device:
      return FOVEAL_DEVICE_ERROR;
  }
  return FOVEAL_INTERNAL_ERROR;
}

/// Of the exception that is being handled, which owns the message.
std::pair<foveal_status, const char*> status_and_message() noexcept {
  try {
    throw;
  } catch (const Failure& failure) {
    return {failure.status, failure.what()};
  } catch (const Error& error) {
    return {status_of(error.kind()), error.what()};
  } catch (const std::bad_alloc&) {
    return {FOVEAL_OUT_OF_MEMORY, "out of memory"};
  } catch (const std::exception& error) {
    return {FOVEAL_INTERNAL_ERROR, error.what()};
  } catch (...) {
    return {FOVEAL_INTERNAL_ERROR, "an unknown exception"};
  }
}

}  // namespace

void fail(foveal_status status, const std::string& message) { throw Failure(status, message); }

foveal_status report() noexcept {
  const auto [status, message] = status_and_message();
  std::snprintf(last_error, sizeof last_error, "%s", message);
  return status;
}

void rethrow_within(std::string_view subject) {
  const auto [status, message] = status_and_message();
  fail(status, std::string(subject).append(": ").append(message));
}

}  // namespace foveal::c

const char* foveal_last_error() { return foveal::c::last_error; }
