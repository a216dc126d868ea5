#include "core/parallel.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>
#include <exception>

#include "foveal/runtime.h"

namespace foveal {
namespace {

Executor& executor_of(const Context& context) {
  return context.executor != nullptr ? *context.executor : thread_pool();
}

// The task ranges are on the stack (4 KiB), because a kernel may have begun to write and must not
// fail to allocate. Any workers beyond this number share ranges.
constexpr int kMaxRanges = 64;

/// The consecutive tasks that one worker starts on. Aligned to avoid false sharing.
struct alignas(Allocator::kAlignment) TaskRange {
  std::atomic<int64_t> next;
  int64_t end;
};

/// Sets this thread's floating-point environment for a scope. A worker whose rounding or
/// flush-to-zero mode differed from the caller's would change the results.
class ScopedFloatEnvironment {
 public:
  explicit ScopedFloatEnvironment(const std::fenv_t& mode) {
    std::fegetenv(&saved_);
    std::fesetenv(&mode);
  }
  ScopedFloatEnvironment(const ScopedFloatEnvironment&) = delete;
  ScopedFloatEnvironment& operator=(const ScopedFloatEnvironment&) = delete;
  ~ScopedFloatEnvironment() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
};

}  // namespace

int workers_for(const Context& context, int64_t tasks, int64_t bytes) {
  if (tasks < 2) return 1;
  const Executor& executor = executor_of(context);
  const int64_t useful = std::min(tasks, bytes / std::max<int64_t>(executor.grain_bytes(), 1));
  return useful < 2 ? 1 : static_cast<int>(std::clamp<int64_t>(executor.concurrency(), 1, useful));
}

void run_in_parallel(const Context& context, int workers, int64_t tasks,
                     const std::function<void(int64_t, int)>& body) {
  // Neighbouring tasks touch neighbouring memory. A consecutive range suits the hardware
  // prefetchers, and its data may still be cached from the same worker's previous call.
  std::array<TaskRange, kMaxRanges> ranges;
  const int count = std::min(workers, kMaxRanges);
  for (int64_t i = 0, first = 0; i < count; ++i) {
    ranges[i].next = first;
    ranges[i].end = first += (tasks + count - 1 - i) / count;
  }
  std::fenv_t environment;
  std::fegetenv(&environment);
  std::atomic<bool> failed{false};
  std::exception_ptr failure;
  const auto work = [&](int worker) {
    const ScopedFloatEnvironment mode(environment);
    try {
      for (int i = 0; i < count; ++i) {
        TaskRange& range = ranges[(worker + i) % count];
        for (int64_t task = 0; range.next < range.end && (task = range.next++) < range.end;) {
          if (failed) return;
          body(task, worker);
        }
      }
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  };
  executor_of(context).run(workers, std::cref(work));
  if (failure) std::rethrow_exception(failure);
}

}  // namespace foveal
