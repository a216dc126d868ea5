#pragma once

#include <atomic>
#include <chrono>
#include <memory>

#include "foveal/context.h"
#include "foveal/runtime.h"

namespace foveal::onnx {

/// The number of a session's intra-op threads. onnxruntime does not tell it, and a kernel that cuts
/// its work for threads that do not exist wastes time and memory. So they are counted.
class PoolSize {
 public:
  /// The same one for as long as any node of that session holds it.
  static std::shared_ptr<PoolSize> of(const void* session);

  /// The most threads that `pool` has shown so far. A count takes about a millisecond and misses
  /// those that are busy, so it is repeated at intervals that double.
  int threads(Executor& pool);

 private:
  using Clock = std::chrono::steady_clock;

  const int max_threads_ = get_num_threads();
  std::atomic<int> threads_ = 1;
  std::atomic<bool> is_counting_ = false;  // Guards the two below.
  Clock::time_point next_count_{};
  Clock::duration interval_ = std::chrono::milliseconds(10);
};

}  // namespace foveal::onnx
