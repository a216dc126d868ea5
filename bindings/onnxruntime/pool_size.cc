#include "bindings/onnxruntime/pool_size.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <thread>

namespace foveal::onnx {
namespace {

/// Each thread stays in its first task until no more arrive, so none is counted twice.
int count_threads(Executor& pool, int max_threads) {
  std::atomic<int> present = 0;
  std::atomic<bool> is_over = false;
  pool.run(max_threads, [&](int /*task*/) {
    if (is_over) return;
    if (++present == max_threads) is_over = true;
    while (!is_over) {
      const int before = present;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      if (present == before) is_over = true;
    }
  });
  return present;
}

}  // namespace

std::shared_ptr<PoolSize> PoolSize::of(const void* session) {
  static std::mutex mutex;
  static auto& sizes = *new std::map<const void*, std::weak_ptr<PoolSize>>;
  const std::lock_guard lock(mutex);
  if (std::shared_ptr<PoolSize> known = sizes[session].lock()) return known;
  std::erase_if(sizes, [](const auto& entry) { return entry.second.expired(); });
  auto size = std::make_shared<PoolSize>();
  sizes[session] = size;
  return size;
}

int PoolSize::threads(Executor& pool) {
  if (threads_ == max_threads_ || is_counting_.exchange(true)) return threads_;
  if (Clock::now() >= next_count_) {
    threads_ = std::max<int>(threads_, count_threads(pool, max_threads_));
    next_count_ = Clock::now() + interval_;
    interval_ *= 2;
  }
  is_counting_ = false;
  return threads_;
}

}  // namespace foveal::onnx
