#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "core/arithmetic.h"
#include "foveal/context.h"
#include "foveal/view.h"

namespace foveal {

/// Host memory. Large buffers get huge pages, and are cached when freed: faulting in a fresh result
/// would take longer than most kernels.
Allocator& host_allocator();

/// The default allocator for a device.
Allocator& allocator_for(Device device);

/// The buffer of a dense array from the context's `device_arrays`. Throws if there is no memory.
std::shared_ptr<void> allocate_array(const Context& context, const View& like);

/// Owns one allocation.
class Buffer {
 public:
  /// Throws an OutOfMemory error if the allocator returns null.
  Buffer(Allocator& allocator, int64_t bytes, Device device, void* stream);
  Buffer(Buffer&& other) noexcept
      : allocator_(other.allocator_),
        bytes_(other.bytes_),
        device_(other.device_),
        stream_(other.stream_),
        handle_(std::exchange(other.handle_, nullptr)) {}
  Buffer& operator=(Buffer&&) = delete;
  ~Buffer() {
    if (handle_ != nullptr) allocator_->deallocate(handle_, bytes_, device_, stream_);
  }

  void* handle() const { return handle_; }

 private:
  Allocator* allocator_;
  size_t bytes_;
  Device device_;
  void* stream_;
  void* handle_;
};

/// Memory from the context's scratch allocator that lives as long as this object. Not initialised,
/// aligned to a cache line, and for one thread at a time.
///
/// Kernels allocate all their scratch before writing, so running out of memory modifies no output.
class Scratch {
 public:
  explicit Scratch(const Context& context) : context_(context) {}

  /// `count` elements on the host.
  template <class T>
  T* take(int64_t count) {
    static_assert(std::is_trivially_destructible_v<T>);
    return static_cast<T*>(take_bytes(saturating_product(count, sizeof(T)), Device{}));
  }

  template <class T>
  std::span<T> take_span(int64_t count) {
    return {take<T>(count), static_cast<size_t>(count)};
  }

  /// A dense array.
  View take_array(const Dims& shape, DType dtype, Device device = {},
                  Layout layout = Layout::Contiguous);

 private:
  void* take_bytes(int64_t bytes, Device device);
  void* take_from_framework(int64_t bytes, Device device);

  // An inline buffer serves the first small requests, which keeps tiny calls off the heap. Its size
  // is a rough estimate: 16 cache lines, at the cost of as much stack per Scratch.
  static constexpr int64_t kInlineBytes = 1024;

  alignas(Allocator::kAlignment) std::byte inline_[kInlineBytes];
  int64_t inline_used_ = 0;
  const Context& context_;
  std::vector<Buffer> buffers_;
  std::vector<std::shared_ptr<void>> framework_arrays_;
  std::span<std::byte> arena_;  // The free end of one of those.
};

}  // namespace foveal
