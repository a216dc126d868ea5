#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "foveal/view.h"

namespace foveal::gpu {

/// Where work goes. Work on one stream runs in order.
struct Stream {
  int device;
  void* handle;  ///< Null: the device's default.
};

/// A kernel of kernels/, and the type that its program is compiled for.
struct KernelName {
  KernelName(const char* function, DType dtype = DType::Float32) : name(function), variant(dtype) {}

  const char* name;
  DType variant;
};

inline constexpr size_t kMostArguments = 32;

struct KernelArgument {
  const void* value;
  size_t size;
  bool is_buffer;
};

/// A vendor's scan and stable sort, to use in place of the portable ones. With a null `scratch`,
/// each only returns the bytes that it needs there.
class Library {
 public:
  virtual ~Library() = default;

  virtual size_t scan(Stream stream, void* scratch, size_t bytes, void* values, int count) = 0;
  virtual size_t sort(Stream stream, void* scratch, size_t bytes, const void* keys,
                      const void* values, void* sorted_keys, void* sorted_values, int count) = 0;
};

/// All that CUDA and OpenCL differ in. Failures throw, and any thread may call.
class Driver {
 public:
  virtual ~Driver() = default;

  /// Why no device can be used. The other functions are called only if there is no such reason.
  virtual std::optional<std::string> obstacle() = 0;
  virtual std::string description() = 0;
  virtual bool has_float64(Stream stream) = 0;
  virtual size_t total_bytes(Stream stream) = 0;

  /// Null if there is no room.
  virtual void* allocate(Stream stream, size_t bytes) = 0;
  /// Queued work may still be using the buffer.
  virtual void release(int device, void* buffer) noexcept = 0;

  /// `source` may be freed on return.
  virtual void upload(Stream stream, const void* source, void* buffer, int64_t offset,
                      size_t bytes) = 0;
  /// Waits for the copy.
  virtual void download(Stream stream, const void* buffer, int64_t offset, size_t bytes,
                        void* target) = 0;
  virtual void launch(Stream stream, KernelName kernel, int64_t groups,
                      std::span<const KernelArgument> arguments) = 0;

  virtual Library* library() { return nullptr; }

  /// Equal for two streams only if their work runs in one order.
  virtual const void* identity(Stream stream) = 0;

  /// Whether work on the stream is being recorded into a graph instead of run.
  virtual bool is_recording(Stream /*stream*/) { return false; }
  /// Keeps `token` for as long as the graph that is being recorded can run.
  virtual void attach_to_recording(Stream /*stream*/, const std::shared_ptr<void>& /*token*/) {}
};

}  // namespace foveal::gpu
