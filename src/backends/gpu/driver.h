#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/event.h"
#include "foveal/view.h"

namespace foveal::gpu {

/// A CUDA stream or an OpenCL queue. Its work runs in order.
struct Stream {
  int device;
  void* handle;  ///< Null: the device's default.
};

/// A kernel of a .cl file, and the VARIANT and SPECIALIZATION that it is compiled for.
struct KernelName {
  std::string_view name;
  DType variant;
  int specialization = 0;

  auto operator<=>(const KernelName&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// One variant of one kernel.
struct KernelEntry {
  KernelName kernel;
  const void* code;  ///< For CUDA, the function. For OpenCL, the source of its program.
};

/// Throws if the kernel does not list that variant. The entries are sorted by name.
const void* find_code(std::span<const KernelEntry> entries, KernelName kernel);

inline constexpr int kBlockThreads = 256;
/// The sizes of a kernel's parameters add up to at most this, which all OpenCL devices allow.
inline constexpr int64_t kMaxArgumentBytes = 1024;
/// Only sizes the arrays that hold a launch's arguments.
inline constexpr size_t kMaxArguments = 32;

struct KernelArgument {
  const void* value;
  size_t size;
  bool is_buffer;
};

/// For each deferred check, the lowest index that kernels have reported, or kNoFault.
using FaultWords = std::array<uint32_t, 128>;
inline constexpr uint32_t kNoFault = ~uint32_t{0};
inline constexpr FaultWords kNoFaults = [] {
  FaultWords words{};
  words.fill(kNoFault);
  return words;
}();

/// A vendor's scan and stable sort, to use in place of the portable ones. With a null `scratch`,
/// each only returns the bytes that it needs there.
class VendorPrimitives {
 public:
  virtual ~VendorPrimitives() = default;

  virtual size_t scan(Stream stream, void* scratch, size_t bytes, void* values, int count) = 0;
  virtual size_t sort(Stream stream, void* scratch, size_t bytes, const void* keys,
                      const void* values, void* sorted_keys, void* sorted_values, int count) = 0;
};

/// Everything in which CUDA and OpenCL differ. Failures throw, and any thread may call.
class Driver {
 public:
  virtual ~Driver() = default;

  /// Finds the devices, or says why there is none. Called once, and the rest only if it found one.
  virtual std::optional<std::string> unavailable_reason() = 0;
  virtual std::string description() = 0;
  virtual bool has_float64(Stream stream) = 0;
  virtual size_t total_bytes(Stream stream) = 0;

  /// Null if the device is out of memory.
  virtual void* allocate(Stream stream, size_t bytes) = 0;
  /// Queued work may still be using the buffer.
  virtual void release(int device, void* buffer) noexcept = 0;

  /// `source` may be freed on return.
  virtual void upload(Stream stream, const void* source, void* buffer, int64_t offset,
                      size_t bytes) = 0;
  /// Waits for the copy.
  virtual void download(Stream stream, const void* buffer, int64_t offset, size_t bytes,
                        void* target) = 0;
  virtual void launch(Stream stream, KernelName kernel, int64_t blocks,
                      std::span<const KernelArgument> arguments) = 0;

  /// Waits for the stream, and on CUDA for all the others of its device.
  virtual void synchronize(Stream stream) = 0;

  /// A buffer of FaultWords for the stream's kernels, which lasts as long as the process. Making it
  /// neither waits nor spoils a capture.
  virtual void* fault_words(Stream stream) = 0;
  /// Those words, which are then reset. Unless they are in host memory, this waits for the stream.
  virtual FaultWords take_faults(Stream stream) = 0;
  virtual bool has_faults_in_host_memory() { return false; }

  virtual VendorPrimitives* vendor_primitives() { return nullptr; }

  virtual std::shared_ptr<const Event> record(Stream stream) = 0;

  /// Equal for two streams of a device only if their work runs in one order, even if one has been
  /// destroyed and the other has its handle. But it is kCapturing for any stream in a capture.
  virtual uint64_t identity(Stream stream) = 0;
  static constexpr uint64_t kCapturing = ~uint64_t{0};

  /// Whether work on the stream is being captured into a graph instead of run.
  bool is_capturing(Stream stream) { return identity(stream) == kCapturing; }
  /// Keeps `token` for as long as the graph that is being captured can run.
  virtual void attach_to_capture(Stream /*stream*/, const std::shared_ptr<void>& /*token*/) {}
};

}  // namespace foveal::gpu

// cmake/DeviceKernels.cmake generates each kernel_entries().

namespace foveal::cuda {
std::unique_ptr<gpu::Driver> make_driver();
std::span<const gpu::KernelEntry> kernel_entries();
}  // namespace foveal::cuda

namespace foveal::opencl {
std::unique_ptr<gpu::Driver> make_driver();
std::span<const gpu::KernelEntry> kernel_entries();
}  // namespace foveal::opencl
