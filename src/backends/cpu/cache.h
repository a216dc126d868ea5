#pragma once

// Cache control: non-temporal stores and prefetching.

#include <hwy/cache_control.h>

#include <cstdint>

namespace foveal::cpu {

inline constexpr int64_t kCacheLine = 64;  // bytes

/// Whether an output is too large to stay in cache, so that it should get non-temporal stores.
/// 12 MiB is a rough estimate of what one call can keep of a shared last-level cache.
constexpr bool should_stream(int64_t bytes) { return bytes >= int64_t{12} << 20; }

/// Makes non-temporal stores visible to other threads.
inline void finish_streaming(bool streaming) {
  if (streaming) hwy::FlushStream();
}

/// Prefetches the cache line `bytes` further on, which may lie outside any array.
[[gnu::always_inline]] inline void prefetch_ahead(const void* address, int64_t bytes) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(address) + bytes));
}

/// Prefetches a kernel's next input in small steps from inside its loops, so that memory access and
/// arithmetic overlap. The hardware prefetcher does not predict short or scattered runs.
class Prefetcher {
 public:
  /// A rough balance between the overhead of a step and bursts of requests.
  static constexpr int64_t kStepBytes = 4 * kCacheLine;

  Prefetcher() = default;

  /// `runs` runs of `length` elements, `stride` elements apart.
  template <class T>
  Prefetcher(const T* first, int64_t length, int64_t stride, int64_t runs)
      : next_run_(reinterpret_cast<uintptr_t>(first)),
        run_bytes_((stride == length ? length * runs : length) * sizeof(T)),
        stride_bytes_(stride * sizeof(T)),
        runs_left_(stride == length ? 1 : runs) {}

  /// The steps per call that prefetch everything within `calls` calls.
  int64_t steps_for(int64_t calls) const {
    return runs_left_ * static_cast<int64_t>(run_bytes_ / kStepBytes + 1) / calls + 1;
  }

  [[gnu::always_inline]] void step() {
    if (at_ >= end_) {
      if (runs_left_ <= 0) return;
      --runs_left_;
      at_ = next_run_ / kCacheLine * kCacheLine;
      end_ = next_run_ + run_bytes_;
      next_run_ += stride_bytes_;
    }
    if (at_ + kStepBytes - kCacheLine < end_) {
#pragma GCC unroll 4
      for (uintptr_t i = 0; i < kStepBytes; i += kCacheLine) prefetch_line(at_ + i);
    } else {
      for (uintptr_t line = at_; line < end_; line += kCacheLine) prefetch_line(line);
    }
    at_ += kStepBytes;
  }

  [[gnu::always_inline]] void step(int64_t steps) {
    for (int64_t i = 0; i < steps; ++i) step();
  }

 private:
  [[gnu::always_inline]] static void prefetch_line(uintptr_t address) {
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
  }

  // Addresses as integers, since they may pass the array's end.
  uintptr_t at_ = 0;
  uintptr_t end_ = 0;
  uintptr_t next_run_ = 0;
  uintptr_t run_bytes_ = 0;
  uintptr_t stride_bytes_ = 0;
  int64_t runs_left_ = 0;
};

/// Spreads a prefetcher's steps evenly over a number of calls.
class PacedPrefetcher {
 public:
  PacedPrefetcher(const Prefetcher& prefetcher, int64_t calls)
      : prefetcher_(prefetcher),
        steps_per_call_(prefetcher.steps_for(1) * kOneStep / (calls + 1) + 1) {}

  [[gnu::always_inline]] void operator()() {
    for (due_ += steps_per_call_; due_ >= kOneStep; due_ -= kOneStep) prefetcher_.step();
  }

 private:
  static constexpr int64_t kOneStep = 256;  // Steps are counted in fixed point.

  Prefetcher prefetcher_;
  int64_t steps_per_call_;
  int64_t due_ = 0;
};

}  // namespace foveal::cpu
