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

}  // namespace

ThreadLocation this_thread_location() {
  if (cached_thread_id == 0) cached_thread_id = static_cast<int>(syscall(SYS_gettid));
  return {cached_thread_id, sched_getcpu()};
}

void move_away_from(ThreadLocation other, int threads) {
  if (other.cpu < 0 || sched_getcpu() != other.cpu) return;
  const auto allowed = mask_of(kThisThread);
  if (!allowed || CPU_COUNT(&*allowed) < threads) return;
  cpu_set_t elsewhere = *allowed;
  CPU_CLR(other.cpu, &elsewhere);
  if (sched_setaffinity(kThisThread, sizeof elsewhere, &elsewhere) != 0) return;

  // A mask that the program has set during the move stands. One that happens to equal ours shows
  // in the other thread, which has then lost that CPU too.
  const auto ours = mask_of(kThisThread);
  const auto theirs = mask_of(other.thread_id);
  if (!ours || !CPU_EQUAL(&*ours, &elsewhere)) return;
  if (theirs && !CPU_ISSET(other.cpu, &*theirs)) return;
  sched_setaffinity(kThisThread, sizeof *allowed, &*allowed);
}
#else
ThreadLocation this_thread_location() { return {}; }

void move_away_from(ThreadLocation /*other*/, int /*threads*/) {}
#endif

}  // namespace foveal
