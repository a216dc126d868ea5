#pragma once

#include <algorithm>
#include <span>

#include "core/buffer.h"

namespace foveal {

/// Writes one list after another into scratch, without knowing their lengths in advance.
template <class T>
class SpanWriter {
 public:
  explicit SpanWriter(Scratch& scratch) : scratch_(scratch) {}

  T& push(const T& item) {
    if (next_ == end_) grow();
    return *next_++ = item;
  }

  /// The items since the last call. They never move again.
  std::span<const T> finish() { return {std::exchange(first_, next_), next_}; }

 private:
  /// Chunks grow up to this size, so that small calls take little and large ones waste little.
  static constexpr int64_t kMaxChunkItems = (64 << 10) / sizeof(T);

  [[gnu::noinline]] void grow() {
    const int64_t capacity = 2 * (next_ - first_) + chunk_items_;
    chunk_items_ = std::min(4 * chunk_items_, kMaxChunkItems);
    T* const chunk = scratch_.take<T>(capacity);
    next_ = std::copy(first_, next_, chunk);
    first_ = chunk;
    end_ = chunk + capacity;
  }

  Scratch& scratch_;
  int64_t chunk_items_ = 32;
  T* first_ = nullptr;
  T* next_ = nullptr;
  T* end_ = nullptr;
};

}  // namespace foveal
