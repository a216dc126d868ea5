#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <mutex>
#include <new>
#include <sstream>
#include <thread>

#include "core/affinity.h"
#include "core/machine.h"
#include "core/parallel.h"
#include "core/text.h"
#include "foveal/runtime.h"

namespace foveal {
namespace {

constexpr int kMaxThreads = 1024;

// How long an idle thread spins before it sleeps. A rough estimate: long enough to bridge a call's
// phases and back-to-back calls, short enough to leave the cores to the application's threads.
constexpr std::chrono::microseconds kSpinTime{100};

template <class Condition>
bool spin_until(const Condition& condition) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

// The minimum work per task (see Executor::grain_bytes) while the workers sleep. It is four times
// the usual one, because waking a worker costs the caller up to 20 us in a virtual machine.
constexpr int64_t kGrainBytesToWake = int64_t{2} << 20;

struct Job {
  const std::function<void(int)>& task;
  int count;
  ThreadLocation caller = this_thread_location();
  std::atomic<int> next{1};  // The first task is the caller's, whose cache has its data.

  void run_remaining() {
    for (int index = next++; index < count; index = next++) task(index);
  }

  void run_as_caller() {
    if (count > 0) task(0);
    run_remaining();
  }
};

/// Worker threads that serve one caller at a time. The caller runs tasks too, and waits only for
/// workers that have joined the job, so one that is slow to wake costs nothing.
class Workers {
 public:
  bool is_awake() const { return sleeping_ < spawned_; }

  void run(Job& job) {
    if (busy_.exchange(true)) return job.run_as_caller();
    spawn(job.count - 1);
    job_ = &job;
    ++generation_;
    if (const int missing = job.count - 1 - (spawned_ - sleeping_); missing > 0) {
      sync_with_sleepers();
      for (int i = 0; i < missing; ++i) posted_.notify_one();
    }
    job.run_as_caller();
    job_ = nullptr;
    const auto all_done = [&] { return active_ == 0; };
    if (!spin_until(all_done)) {
      std::unique_lock lock(mutex_);
      is_caller_asleep_ = true;
      finished_.wait(lock, all_done);
      is_caller_asleep_ = false;
    }
    busy_ = false;
  }

 private:
  void spawn(int count) {
    if (spawned_ >= count) return;
    // Workers inherit this signal mask, so signals go to the application's threads.
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    try {
      for (; spawned_ < count; ++spawned_) std::thread([this] { worker_loop(); }).detach();
    } catch (const std::exception&) {
      // Thread creation failed. The job runs on the threads that exist.
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

  /// Prevents a lost wake-up: a thread may be between testing its condition and going to sleep.
  void sync_with_sleepers() { const std::lock_guard lock(mutex_); }

  [[noreturn]] void worker_loop() {
    for (uint64_t seen = 0;;) {
      const auto has_new_job = [&] { return generation_ != seen; };
      if (!spin_until(has_new_job)) {
        std::unique_lock lock(mutex_);
        ++sleeping_;
        posted_.wait(lock, has_new_job);
        --sleeping_;
      }
      seen = generation_;
      ++active_;  // Before the job is read, so that a caller who clears it sees this worker.
      if (Job* job = job_) {
        // The caller waits for this too, so no worker changes its affinity between calls.
        move_away_from(job->caller, job->count);
        job->run_remaining();
      }
      if (--active_ == 0 && is_caller_asleep_) {
        sync_with_sleepers();
        finished_.notify_one();
      }
    }
  }

  // The mutex is only for going to sleep: a call that finds the workers awake takes no lock.
  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable finished_;
  std::atomic<bool> busy_{false};
  std::atomic<bool> is_caller_asleep_{false};
  std::atomic<Job*> job_{nullptr};
  std::atomic<uint64_t> generation_{0};
  std::atomic<int> spawned_{0};
  std::atomic<int> sleeping_{0};
  std::atomic<int> active_{0};
};

// Never destroyed, since its threads run until the process ends.
std::atomic<Workers*> global_workers{nullptr};
std::atomic<int> thread_count{0};  // 0 until it is first set or needed.

// A forked child has none of the threads, and may find their mutex held, so it abandons them.
// Before that, a fork waits for a thread that is creating the pool.
[[maybe_unused]] const int fork_handler =
    pthread_atfork([] { thread_pool(); }, nullptr, [] { global_workers = nullptr; });

/// Null if out of memory. A kernel may have begun to write, so it is too late to fail.
Workers* get_workers() {
  Workers* existing = global_workers;
  if (existing != nullptr) return existing;
  std::unique_ptr<Workers> created(new (std::nothrow) Workers);
  return global_workers.compare_exchange_strong(existing, created.get()) ? created.release()
                                                                         : existing;
}

class ThreadPool final : public Executor {
 public:
  int concurrency() const override { return get_num_threads(); }

  int64_t grain_bytes() const override {
    const Workers* existing = global_workers;
    return existing != nullptr && existing->is_awake() ? Executor::grain_bytes()
                                                       : kGrainBytesToWake;
  }

  void run(int count, const std::function<void(int)>& task) override {
    Job job{task, count};
    Workers* const workers = get_workers();
    return workers != nullptr ? workers->run(job) : job.run_as_caller();
  }
};

}  // namespace

Executor& thread_pool() {
  static auto* const pool = new ThreadPool;
  return *pool;
}

std::optional<int> threads_from_environment() {
  const char* setting = std::getenv("FOVEAL_NUM_THREADS");
  if (setting == nullptr || *setting == '\0') return std::nullopt;
  std::istringstream stream(setting);
  int count = 0;
  char extra = 0;
  if (!(stream >> count) || stream >> extra || count < 1 || count > kMaxThreads) {
    throw Error(ErrorKind::InvalidValue, text("FOVEAL_NUM_THREADS must be an integer from 1 to ",
                                              kMaxThreads, ", got '", setting, "'"));
  }
  return count;
}

void set_num_threads(int count) {
  if (count < 1 || count > kMaxThreads) {
    throw Error(ErrorKind::InvalidValue, text("set_num_threads: the count must be from 1 to ",
                                              kMaxThreads, ", got ", count));
  }
  thread_count = count;
}

int get_num_threads() {
  int unset = 0;
  if (thread_count == unset) {
    const int count = threads_from_environment().value_or(std::min(usable_cpus(), kMaxThreads));
    thread_count.compare_exchange_strong(unset, count);
  }
  return thread_count;
}

}  // namespace foveal
