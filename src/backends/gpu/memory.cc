#include "backends/gpu/memory.h"

#include <algorithm>
#include <bit>

#include "backends/gpu/faults.h"
#include "core/strides.h"

namespace foveal::gpu {
namespace {

/// Before it grows, the cache is trimmed to the device's memory divided by this. A rough estimate:
/// more cache saves allocations, and leaves less for the framework in the same process.
constexpr size_t kCachedFraction = 8;

/// Up to this size, a block may waste more of itself to spare an allocation. A rough estimate.
constexpr size_t kMaxSmallBlock = size_t{16} << 20;

/// So that frames of varying size share blocks, a small one is a power of two. Large ones come in
/// eight sizes per power of two, and so waste at most an eighth.
size_t block_size(size_t bytes) {
  if (bytes <= kMaxSmallBlock) return std::bit_ceil(std::max<size_t>(bytes, 512));
  const size_t step = std::bit_floor(bytes) / 8;
  return (bytes + step - 1) / step * step;
}

/// The largest free block that may stand in for one of this size.
size_t largest_substitute(size_t size) {
  return std::max(2 * size, std::min(4 * size, kMaxSmallBlock));
}

}  // namespace

CachedMemory::FreeBlocks::node_type CachedMemory::take_block(Stream stream, uint64_t identity,
                                                             size_t size) {
  const SizeClass size_class{stream.device, identity, size};
  {
    const std::lock_guard lock(mutex_);
    const auto fit = free_.lower_bound(size_class);
    if (fit != free_.end() &&
        fit->first <= SizeClass{stream.device, identity, largest_substitute(size)}) {
      return free_.extract(fit);
    }
  }
  const size_t total = driver_.total_bytes(stream);
  if (size > total) return {};
  const bool may_trim = identity != Driver::kCapturing;
  if (may_trim) trim(total / kCachedFraction, identity);
  FreeBlocks fresh{{size_class, nullptr}};
  void*& buffer = fresh.begin()->second;
  buffer = driver_.allocate(stream, size);
  if (buffer == nullptr && may_trim) {
    trim(0);
    buffer = driver_.allocate(stream, size);
  }
  return buffer == nullptr ? FreeBlocks::node_type{} : fresh.extract(fresh.begin());
}

void* CachedMemory::allocate(size_t bytes, Device device, void* stream) {
  const Stream where{device.index, stream};
  const uint64_t identity = driver_.identity(where);
  auto block = std::make_unique<FreeBlocks::node_type>();
  *block = take_block(where, identity, block_size(bytes));
  if (block->empty()) return nullptr;
  void* buffer = block->mapped();
  // The block keeps its node of the map, so that giving it back cannot fail.
  const std::shared_ptr<void> lease(block.release(), [this](FreeBlocks::node_type* held) {
    const std::unique_ptr<FreeBlocks::node_type> owned(held);
    const std::lock_guard lock(mutex_);
    free_.insert(std::move(*owned));
  });
  if (identity == Driver::kCapturing) driver_.attach_to_capture(where, lease);
  const std::lock_guard lock(mutex_);
  leases_.emplace(buffer, lease);
  return buffer;
}

void CachedMemory::deallocate(void* buffer, size_t /*bytes*/, Device /*device*/,
                              void* /*stream*/) noexcept {
  decltype(leases_)::node_type lease;  // Destroyed after the lock is released.
  const std::lock_guard lock(mutex_);
  lease = leases_.extract(buffer);
}

void CachedMemory::trim(size_t bytes, uint64_t favoured) {
  FreeBlocks surplus;
  {
    const std::lock_guard lock(mutex_);
    std::map<int, size_t> kept;
    // Or else the blocks of streams that are gone could fill the cache for good.
    for (const bool is_favoured : {true, false}) {
      for (auto next = free_.begin(); next != free_.end();) {
        const auto block = next++;
        const auto [device, identity, size] = block->first;
        if ((identity == favoured) != is_favoured) continue;
        if (kept[device] + size > bytes) {
          surplus.insert(free_.extract(block));
        } else {
          kept[device] += size;
        }
      }
    }
  }
  for (const auto& [size_class, buffer] : surplus) driver_.release(std::get<0>(size_class), buffer);
}

void CachedMemory::upload(const Context& context, const void* source, const View& target) {
  if (target.size() == 0) return;
  driver_.upload({target.device.index, context.stream}, source, target.buffer, target.byte_offset,
                 bytes_of(target.shape, target.dtype));
}

void CachedMemory::download(const Context& context, const ConstView& source, void* target) {
  if (source.size() == 0) return;
  const Stream stream{source.device.index, context.stream};
  driver_.download(stream, source.buffer, source.byte_offset, bytes_of(source.shape, source.dtype),
                   target);
  throw_faults(driver_, stream);
}

}  // namespace foveal::gpu
