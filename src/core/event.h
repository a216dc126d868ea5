#pragma once

#include <memory>

#include "foveal/device.h"
#include "foveal/export.h"

namespace foveal {

/// A point in a stream's work. It may outlive the stream.
class FOVEAL_API Event {
 public:
  virtual ~Event() = default;

  /// Makes later work on `stream`, of the same device, come after the event. On CUDA the host does
  /// not wait, and either stream may be in a capture.
  virtual void order_before(void* stream) const = 0;

  /// Whether the work before the event is known to have run, or went into a graph instead.
  virtual bool is_over() const = 0;
};

/// Marks the work that has been queued so far. Null unless the device is a built-in backend's GPU.
FOVEAL_API std::shared_ptr<const Event> record_event(Device device, void* stream);

}  // namespace foveal
