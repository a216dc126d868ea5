#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <mutex>

#include "core/buffer.h"
#include "core/machine.h"
#include "core/sanitizers.h"
#include "core/text.h"
#include "foveal/runtime.h"

namespace foveal {
namespace {

constexpr int64_t kDefaultLimit = int64_t{512} << 20;  // Bytes, as set_cache_limit() documents.
constexpr int64_t kHugePage = int64_t{2} << 20;  // Bytes, on x86-64 and on Arm with 4 KiB pages.

// malloc reuses smaller buffers itself: this is half of glibc's default mmap threshold. Under
// AddressSanitizer nothing is cached, since reuse and rounding would hide overruns.
constexpr int64_t kMinCachedBytes = kAddressSanitizer ? kHuge : int64_t{64} << 10;

/// Four size classes per power of two, so that buffers are reused by calls whose shapes vary.
int64_t size_class(int64_t bytes) {
  return round_up(bytes, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 4));
}

void* allocate_fresh(int64_t bytes) {
  const bool huge = bytes >= kHugePage;
  void* buffer = nullptr;
  if (posix_memalign(&buffer, huge ? kHugePage : Allocator::kAlignment, bytes) != 0) return nullptr;
#ifdef MADV_HUGEPAGE
  if (huge) madvise(buffer, bytes, MADV_HUGEPAGE);
#endif
  return buffer;
}

/// Aligned by hand: posix_memalign bypasses malloc's thread cache, and costs a tiny call a fifth
/// of its time. The byte before the buffer says how far back the allocation starts.
void* allocate_small(int64_t bytes) {
  if constexpr (kAddressSanitizer) return allocate_fresh(bytes);
  auto* start = static_cast<uint8_t*>(std::malloc(bytes + Allocator::kAlignment));
  if (start == nullptr) return nullptr;
  const size_t gap =
      Allocator::kAlignment - reinterpret_cast<uintptr_t>(start) % Allocator::kAlignment;
  start[gap - 1] = static_cast<uint8_t>(gap);
  return start + gap;
}

void free_small(void* buffer) {
  auto* bytes = static_cast<uint8_t*>(buffer);
  std::free(kAddressSanitizer ? bytes : bytes - bytes[-1]);
}

class BufferCache final : public Allocator {
 public:
  void* allocate(size_t size, Device /*device*/, void* /*stream*/) override {
    // With overcommit, a larger request could succeed and get the process killed on first use.
    if (size > static_cast<size_t>(memory_bytes_)) return nullptr;
    if (static_cast<int64_t>(size) < kMinCachedBytes)
      return allocate_small(static_cast<int64_t>(size));
    const int64_t bytes = size_class(static_cast<int64_t>(size));
    if (void* buffer = take(bytes)) return buffer;
    if (void* buffer = allocate_fresh(bytes)) return buffer;
    {
      const std::lock_guard lock(mutex_);
      shrink_to(0);
    }
    return allocate_fresh(bytes);
  }

  void deallocate(void* buffer, size_t size, Device /*device*/,
                  void* /*stream*/) noexcept override {
    if (static_cast<int64_t>(size) < kMinCachedBytes) return free_small(buffer);
    if (!keep(buffer, size)) std::free(buffer);
  }

  void set_limit(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    limit_ = bytes;
    shrink_to(bytes);
  }

  int64_t limit() {
    const std::lock_guard lock(mutex_);
    return limit_;
  }

  int64_t held() {
    const std::lock_guard lock(mutex_);
    return held_;
  }

  /// Never destroyed: results may outlive static destructors.
  static BufferCache& instance() {
    static auto* const cache = new BufferCache;
    return *cache;
  }

  static void lock() { instance().mutex_.lock(); }
  static void unlock() { instance().mutex_.unlock(); }

 private:
  /// A node of the LRU list, stored in the free buffer itself so that freeing never allocates.
  struct FreeBlock {
    FreeBlock* older;
    FreeBlock* newer;
    int64_t bytes;
  };

  void* take(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    for (FreeBlock* block = ring_.older; block != &ring_; block = block->older) {
      if (block->bytes == bytes) return unlink(block);
    }
    return nullptr;
  }

  bool keep(void* buffer, size_t size) {
    const int64_t bytes = size_class(static_cast<int64_t>(size));
    const std::lock_guard lock(mutex_);
    if (bytes > limit_) return false;
    shrink_to(limit_ - bytes);
    auto* block = new (buffer) FreeBlock{ring_.older, &ring_, bytes};
    ring_.older->newer = block;
    ring_.older = block;
    held_ += bytes;
    return true;
  }

  FreeBlock* unlink(FreeBlock* block) {
    block->older->newer = block->newer;
    block->newer->older = block->older;
    held_ -= block->bytes;
    return block;
  }

  void shrink_to(int64_t bytes) {
    for (FreeBlock* oldest = ring_.newer; held_ > bytes;) {
      FreeBlock* next = oldest->newer;
      std::free(unlink(oldest));
      oldest = next;
    }
  }

  const int64_t memory_bytes_ = usable_memory_bytes();
  std::mutex mutex_;
  // Its `older` is the newest buffer, and its `newer` the oldest.
  FreeBlock ring_{&ring_, &ring_, 0};
  int64_t held_ = 0;
  int64_t limit_ = std::min(kDefaultLimit, memory_bytes_ / 8);
};

// A fork waits for a thread that is using the cache, or creating it.
[[maybe_unused]] const int fork_handler =
    pthread_atfork(BufferCache::lock, BufferCache::unlock, BufferCache::unlock);

}  // namespace

Allocator& host_allocator() { return BufferCache::instance(); }

void set_cache_limit(int64_t bytes) {
  if (bytes < 0) {
    throw Error(ErrorKind::InvalidValue,
                text("set_cache_limit: the limit must be at least 0, got ", bytes));
  }
  BufferCache::instance().set_limit(bytes);
}

int64_t get_cache_limit() { return BufferCache::instance().limit(); }

int64_t cached_bytes() { return BufferCache::instance().held(); }

}  // namespace foveal
