#pragma once

// Replaces operator new with one that counts, and can fail. Include it in one file of a program.

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <new>

#include "core/sanitizers.h"

namespace foveal::testing {

inline std::atomic<int64_t> allocations_left{INT64_MAX};
inline std::atomic<int64_t> live_allocations{0};

inline void* counted_allocation(size_t bytes, size_t alignment) {
  void* memory = nullptr;
  if (allocations_left-- <= 0 || posix_memalign(&memory, alignment, bytes) != 0) return nullptr;
  ++live_allocations;
  return memory;
}

inline void release(void* memory) {
  if (memory != nullptr) --live_allocations;
  std::free(memory);
}

}  // namespace foveal::testing

// A sanitizer has its own operator new.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || \
    FOVEAL_HAS_FEATURE(address_sanitizer) || FOVEAL_HAS_FEATURE(thread_sanitizer)
inline constexpr bool kCountsOperatorNew = false;
#else
inline constexpr bool kCountsOperatorNew = true;

void* operator new(size_t bytes) {
  void* memory = foveal::testing::counted_allocation(bytes, alignof(std::max_align_t));
  return memory != nullptr ? memory : throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { foveal::testing::release(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { foveal::testing::release(memory); }
#endif
