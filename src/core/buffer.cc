#include "core/buffer.h"

#include <algorithm>

#include "core/registry.h"
#include "core/sanitizers.h"
#include "core/strides.h"
#include "core/text.h"

namespace foveal {
namespace {

/// A framework's allocator takes microseconds, so a call's small arrays share arenas of this size:
/// the largest that torch serves from its pool of small blocks.
constexpr int64_t kArenaBytes = int64_t{1} << 20;
constexpr int64_t kArenaAlignment = 256;

[[noreturn]] void throw_out_of_memory(int64_t bytes, Device device) {
  throw Error(ErrorKind::OutOfMemory, text("cannot allocate ", bytes == kHuge ? "more than " : "",
                                           bytes, " bytes on ", device));
}

}  // namespace

std::shared_ptr<void> allocate_array(const Context& context, const View& like) {
  const int64_t bytes = bytes_of(like.shape, like.dtype);
  auto array = bytes == kHuge ? nullptr : context.device_arrays->allocate(like, context.stream);
  if (array == nullptr) throw_out_of_memory(bytes, like.device);
  return array;
}

Allocator& allocator_for(Device device) {
  return device.is_host() ? host_allocator() : backend::Registry::instance().memory_of(device);
}

Buffer::Buffer(Allocator& allocator, int64_t bytes, Device device, void* stream)
    : allocator_(&allocator),
      bytes_(static_cast<size_t>(std::max<int64_t>(bytes, 1))),
      device_(device),
      stream_(stream),
      handle_(bytes == kHuge ? nullptr : allocator.allocate(bytes_, device, stream)) {
  if (handle_ == nullptr) throw_out_of_memory(bytes, device);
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
  if (!device.is_host() && context_.scratch == nullptr && context_.device_arrays != nullptr) {
    return take_from_framework(std::max<int64_t>(bytes, 1), device);
  }
  Allocator& allocator = context_.scratch != nullptr ? *context_.scratch : allocator_for(device);
  return buffers_.emplace_back(allocator, bytes, device, context_.stream).handle();
}

void* Scratch::take_from_framework(int64_t bytes, Device device) {
  const auto allocate = [&](int64_t size) {
    const View like{nullptr, 0, DType::UInt8, {size}, {1}, device};
    return framework_arrays_.emplace_back(allocate_array(context_, like)).get();
  };
  // Only CUDA's buffers are addresses, which can be divided.
  if (device.type != DeviceType::Cuda || bytes > kArenaBytes / 2) return allocate(bytes);
  const int64_t size = round_up(bytes, kArenaAlignment);
  if (size > std::ssize(arena_)) {
    arena_ = {static_cast<std::byte*>(allocate(kArenaBytes)), kArenaBytes};
  }
  return std::exchange(arena_, arena_.subspan(size)).data();
}

}  // namespace foveal
