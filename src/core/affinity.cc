#include "core/affinity.h"

#ifdef __linux__
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <optional>
#endif

namespace foveal {

#ifdef __linux__
namespace {

constexpr int kThisThread = 0;

thread_local int cached_thread_id = 0;

// The thread that forks has another id in the child.
[[maybe_unused]] const int fork_handler =
    pthread_atfork(nullptr, nullptr, [] { cached_thread_id = 0; });

std::optional<cpu_set_t> mask_of(int thread_id) {
  cpu_set_t mask;
  if (sched_getaffinity(thread_id, sizeof mask, &mask) != 0) return std::nullopt;
  return mask;
}

bool has_mask(int thread_id, const cpu_set_t& expected) {
  const auto mask = mask_of(thread_id);
  return mask && CPU_EQUAL(&*mask, &expected);
}

}  // namespace

ThreadLocation this_thread_location() {
  if (cached_thread_id == 0) cached_thread_id = static_cast<int>(syscall(SYS_gettid));
  return {cached_thread_id, sched_getcpu()};
}

void move_away_from(ThreadLocation other, int threads) {
  if (other.cpu < 0 || sched_getcpu() != other.cpu) return;
  std::optional<cpu_set_t> shared = mask_of(kThisThread);
  if (!shared || CPU_COUNT(&*shared) < threads || !has_mask(other.thread_id, *shared)) return;
  cpu_set_t elsewhere = *shared;
  CPU_CLR(other.cpu, &elsewhere);
  if (sched_setaffinity(kThisThread, sizeof elsewhere, &elsewhere) != 0) return;
  if (!has_mask(kThisThread, elsewhere)) return;  // Someone else changed the mask: keep theirs.

  // There is no compare-and-swap for masks, so these writes may undo a concurrent `taskset -a`. It
  // reaches the other thread first, so restore this thread's mask by copying that thread's.
  do {
    shared = mask_of(other.thread_id);
  } while (shared && sched_setaffinity(kThisThread, sizeof *shared, &*shared) == 0 &&
           !has_mask(other.thread_id, *shared));
}
#else
ThreadLocation this_thread_location() { return {}; }

void move_away_from(ThreadLocation /*other*/, int /*threads*/) {}
#endif

}  // namespace foveal
