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

// They are on the stack, since a kernel may have begun to write. More workers than this pair up.
constexpr int kMostShares = 64;

/// Neighbouring tasks that one worker starts on, in a cache line of their own.
struct alignas(Allocator::kAlignment) Share {
  std::atomic<int64_t> next;
  int64_t end;
};

/// Gives this thread a float mode for a while. One that rounded or flushed differently from the
/// caller would change the bits.
class BorrowedFloatMode {
 public:
  explicit BorrowedFloatMode(const std::fenv_t& mode) {
    std::fegetenv(&own_);
    std::fesetenv(&mode);
  }
  BorrowedFloatMode(const BorrowedFloatMode&) = delete;
  BorrowedFloatMode& operator=(const BorrowedFloatMode&) = delete;
  ~BorrowedFloatMode() { std::fesetenv(&own_); }

 private:
  std::fenv_t own_;
};

}  // namespace

int workers_for(const Context& context, int64_t tasks, int64_t bytes) {
  const Executor& executor = executor_of(context);
  const int64_t useful = std::min(tasks, bytes / std::max<int64_t>(executor.grain_bytes(), 1));
  return useful < 2 ? 1 : static_cast<int>(std::clamp<int64_t>(executor.concurrency(), 1, useful));
}

void run_in_parallel(const Context& context, int workers, int64_t tasks,
                     const std::function<void(int64_t, int)>& body) {
  // Neighbouring tasks touch neighbouring memory. A run of them keeps the prefetchers going, and
  // finds its data in the cache where the same worker's last call left it.
  std::array<Share, kMostShares> shares;
  const int count = std::min(workers, kMostShares);
  for (int64_t i = 0, first = 0; i < count; ++i) {
    shares[i].next = first;
    shares[i].end = first += (tasks + count - 1 - i) / count;
  }
  std::fenv_t float_mode;
  std::fegetenv(&float_mode);
  std::atomic<bool> failed{false};
  std::exception_ptr failure;
  const auto work = [&](int worker) {
    const BorrowedFloatMode mode(float_mode);
    try {
      for (int i = 0; i < count; ++i) {
        Share& share = shares[(worker + i) % count];
        for (int64_t task = 0; share.next < share.end && (task = share.next++) < share.end;) {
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
