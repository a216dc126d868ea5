#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "foveal/device.h"
#include "foveal/export.h"
#include "foveal/view.h"

namespace foveal {

/// Runs the parallel parts of CPU kernels. Results never depend on it.
class FOVEAL_API Executor {
 public:
  virtual ~Executor() = default;

  /// The maximum number of tasks that can run at once.
  virtual int concurrency() const = 0;

  /// Calls task(0) to task(count - 1), in any order and on any threads, and returns when all are
  /// done. Tasks do not throw or wait for each other.
  virtual void run(int count, const std::function<void(int)>& task) = 0;

  /// The minimum work per task. Work is measured in bytes of memory traffic that would take equally
  /// long. The default is a rough estimate that trades parallelism against synchronisation cost.
  virtual int64_t grain_bytes() const { return int64_t{512} << 10; }
};

/// A source of memory. It may be called from several threads at once.
class FOVEAL_API Allocator {
 public:
  static constexpr size_t kAlignment = 64;

  virtual ~Allocator() = default;

  /// A buffer aligned to kAlignment, to be used on `stream`, or null if out of memory.
  virtual void* allocate(size_t bytes, Device device, void* stream) = 0;

  /// Work that is already queued on `stream` may still be using the buffer.
  virtual void deallocate(void* buffer, size_t bytes, Device device, void* stream) noexcept = 0;
};

/// Makes arrays on a device with a framework's allocator. Only the calling thread uses it.
class FOVEAL_API ArrayAllocator {
 public:
  virtual ~ArrayAllocator() = default;

  /// The buffer for a dense array with elements, laid out as `like`, to be used on `stream`. It is
  /// aligned to 256 bytes, and any thread may drop it. Null, or an exception, if out of memory.
  virtual std::shared_ptr<void> allocate(const View& like, void* stream) = 0;
};

/// Where and how a call runs. It owns nothing, and many threads may share one.
struct Context {
  std::string backend{};  ///< Forces a backend, which then never falls back. Empty: the best.
  Executor* executor = nullptr;  ///< Null: foveal's thread pool.
  Allocator* scratch = nullptr;  ///< For a call's temporary memory. Null: foveal's cache.
  void* stream = nullptr;        ///< The device's stream or queue. Null: its default.
  /// Whether to reject invalid boxes, indices and sites, which costs a synchronisation on a device.
  /// Kernels are memory-safe either way.
  bool check_values = true;
  /// With `check_values`, a call on a GPU does not wait just to check. The next call that waits for
  /// that device, or `synchronize`, throws the error instead.
  bool defer_checks = false;
  /// For results on a device, and for scratch there unless `scratch` is set. Null: foveal's cache.
  ArrayAllocator* device_arrays = nullptr;
};

}  // namespace foveal
