#pragma once

#include <algorithm>

#include "backends/cpu/cache.h"
#include "core/arithmetic.h"

namespace foveal::cpu {

/// Prefetches runs in steps that are spread evenly over some work. A step takes a cache line from
/// each quarter of them, because one core reads several streams faster than one.
class SpreadPrefetcher {
 public:
  SpreadPrefetcher() = default;

  /// `runs` runs of `length` elements, `stride` elements apart. All three are positive.
  template <class T>
  SpreadPrefetcher(const T* first, int64_t length, int64_t stride, int64_t runs, int64_t work)
      : at_(reinterpret_cast<uintptr_t>(first)),
        run_bytes_((stride == length ? ceil_div(length * runs, kStreams) : length) * sizeof(T)),
        stride_bytes_(stride * sizeof(T)),
        runs_left_(stride == length ? 1 : ceil_div(runs, kStreams)),
        gap_(stride == length ? run_bytes_ : runs_left_ * stride_bytes_),
        end_(at_ + run_bytes_) {
    const auto steps = runs_left_ * static_cast<int64_t>(run_bytes_ / kCacheLine + 1);
    steps_per_work_ = (steps << kFractionBits) / std::max<int64_t>(work, 1) + 1;
  }

  [[gnu::always_inline]] void advance(int64_t work) {
    due_ += work * steps_per_work_;
    int64_t steps = due_ >> kFractionBits;
    due_ -= steps << kFractionBits;
    uintptr_t at = at_;
    for (; steps > 0 && runs_left_ > 0; --steps) {
      for (int64_t i = 0; i < kStreams; ++i)
        __builtin_prefetch(reinterpret_cast<const void*>(at + i * gap_), 0, 2);
      at = (at | (kCacheLine - 1)) + 1;
      if (at < end_) continue;
      --runs_left_;
      end_ += stride_bytes_;
      at = end_ - run_bytes_;
    }
    at_ = at;
  }

 private:
  static constexpr int64_t kStreams = 4;
  static constexpr int kFractionBits = 16;  // Steps are counted in fixed point.

  // Addresses as integers, since they may pass the array's end.
  uintptr_t at_ = 0;
  uintptr_t run_bytes_ = 0;
  uintptr_t stride_bytes_ = 0;
  int64_t runs_left_ = 0;  // In each stream.
  uintptr_t gap_ = 0;      // Between the streams.
  uintptr_t end_ = 0;      // Of the first stream's current run.
  int64_t steps_per_work_ = 0;
  int64_t due_ = 0;
};

}  // namespace foveal::cpu
