#include "core/buffer.h"

#include <algorithm>

#include "core/registry.h"
#include "core/sanitizers.h"
#include "core/strides.h"
#include "core/text.h"

namespace foveal {

Allocator& allocator_for(Device device) {
  return device.is_host() ? host_allocator() : backend::Registry::instance().memory_of(device);
}

Buffer::Buffer(Allocator& allocator, int64_t bytes, Device device, void* stream)
    : allocator_(&allocator),
      bytes_(static_cast<size_t>(std::max<int64_t>(bytes, 1))),
      device_(device),
      stream_(stream),
      handle_(bytes == kHuge ? nullptr : allocator.allocate(bytes_, device, stream)) {
  if (handle_ != nullptr) return;
  throw Error(ErrorKind::OutOfMemory, text("cannot allocate ", bytes == kHuge ? "more than " : "",
                                           bytes, " bytes on ", device));
}

View Scratch::take_array(const Dims& shape, DType dtype, Device device, Layout layout) {
  void* const buffer = take_bytes(bytes_of(shape, dtype), device);
  return {buffer, 0, dtype, shape, strides_of(shape, layout), device};
}

void* Scratch::take_bytes(int64_t bytes, Device device) {
  if (device.is_host() && bytes <= kInlineBytes - inline_used_) {
    const int64_t end = inline_used_ + round_up(bytes, Allocator::kAlignment);
    std::byte* const address = inline_ + std::exchange(inline_used_, end);
    if constexpr (!kAddressSanitizer) return address;
    // A separate allocation lets the sanitizer detect overruns.
    return buffers_.emplace_back(host_allocator(), bytes, device, nullptr).handle();
  }
  Allocator& allocator = context_.scratch != nullptr ? *context_.scratch : allocator_for(device);
  return buffers_.emplace_back(allocator, bytes, device, context_.stream).handle();
}

}  // namespace foveal
