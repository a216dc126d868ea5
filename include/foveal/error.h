#pragma once

#include <stdexcept>
#include <string>

#include "foveal/export.h"

namespace foveal {

enum class ErrorKind {
  InvalidValue,  ///< A shape, an option or a value in an array.
  InvalidType,   ///< An element type.
  OutOfMemory,   ///< The library stays usable.
  Unsupported,   ///< No backend has a kernel for this call.
  Device,        ///< A driver call failed.
};

/// The only exception that foveal throws besides std::bad_alloc. A rejected call writes nothing.
class FOVEAL_API Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  ErrorKind kind() const noexcept { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace foveal
