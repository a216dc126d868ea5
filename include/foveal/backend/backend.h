#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "foveal/context.h"
#include "foveal/view.h"

namespace foveal::backend {

/// A device's allocator and transfers: the only access to its buffers from outside its backend.
class FOVEAL_API DeviceMemory : public Allocator {
 public:
  /// Fills the contiguous `target` from the host. `source` may be freed on return.
  virtual void upload(const Context& context, const void* source, const View& target) = 0;

  /// Copies the contiguous `source` to the host, and waits for the copy.
  virtual void download(const Context& context, const ConstView& source, void* target) = 0;
};

/// A named family of kernels for one type of device.
class FOVEAL_API Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string_view name() const = 0;
  virtual DeviceType device_type() const = 0;

  /// The highest-priority backend that supports a call runs it. `reference` has 0 and `cpu` 10.
  virtual int priority() const = 0;

  /// The instruction set or device in use.
  virtual std::string description() const = 0;

  /// Why the backend cannot run here, such as a missing driver. Asked before each call on its
  /// type of device, and never at registration, so a backend can probe lazily.
  virtual std::optional<std::string> obstacle() const { return std::nullopt; }

  /// Null for a backend that works on host memory.
  virtual DeviceMemory* memory() const { return nullptr; }
};

}  // namespace foveal::backend
