#include "core/thread_pool.h"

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
#include <system_error>
#include <thread>

#include "core/affinity.h"
#include "core/machine.h"
#include "core/text.h"
#include "foveal/runtime.h"

namespace foveal {
namespace {

constexpr int kMaxThreads = 1024;

// Long enough to bridge the phases of one call and back-to-back calls, short enough to leave the
// cores to the host program's own threads.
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

// Waking a helper costs the caller up to 20 us in a virtual machine, and the help comes later
// still.
constexpr int64_t kGrainBytesToWake = int64_t{2} << 20;

struct Job {
  const std::function<void(int)>& task;
  int count;
  ThreadLocation caller = this_thread_location();
  std::atomic<int> next{1};  // The first task is the caller's, whose cache has its data.

  void help() {
    for (int index = next++; index < count; index = next++) task(index);
  }

  void lead() {
    if (count > 0) task(0);
    help();
  }
};

/// Threads that help one caller at a time. The caller works too, and waits only for helpers that
/// have joined, so one that is slow to wake costs nothing.
class Crew {
 public:
  bool is_awake() const { return sleeping_ < hired_; }

  void run(Job& job) {
    if (busy_.exchange(true)) return job.lead();
    hire(job.count - 1);
    job_ = &job;
    ++generation_;
    if (const int missing = job.count - 1 - (hired_ - sleeping_); missing > 0) {
      wait_for_sleepers_to_settle();
      for (int i = 0; i < missing; ++i) posted_.notify_one();
    }
    job.lead();
    job_ = nullptr;
    const auto all_left = [&] { return helping_ == 0; };
    if (!spin_until(all_left)) {
      std::unique_lock lock(mutex_);
      is_caller_asleep_ = true;
      finished_.wait(lock, all_left);
      is_caller_asleep_ = false;
    }
    busy_ = false;
  }

 private:
  void hire(int helpers) {
    if (hired_ >= helpers) return;
    // Helpers inherit this mask, which leaves signals to the host program's threads.
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    try {
      for (; hired_ < helpers; ++hired_) std::thread([this] { help(); }).detach();
    } catch (const std::exception&) {
      // The system has no more threads to give. Fewer do the same work.
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

  /// A thread that has just found nothing to wake for would otherwise miss the notification.
  void wait_for_sleepers_to_settle() { const std::lock_guard lock(mutex_); }

  [[noreturn]] void help() {
    for (uint64_t seen = 0;;) {
      const auto is_news = [&] { return generation_ != seen; };
      if (!spin_until(is_news)) {
        std::unique_lock lock(mutex_);
        ++sleeping_;
        posted_.wait(lock, is_news);
        --sleeping_;
      }
      seen = generation_;
      ++helping_;  // Before the job is read, so that a caller who withdraws it sees this helper.
      if (Job* job = job_) {
        // The caller waits for this too, so between calls no helper touches its mask.
        move_away_from(job->caller, job->count);
        job->help();
      }
      if (--helping_ == 0 && is_caller_asleep_) {
        wait_for_sleepers_to_settle();
        finished_.notify_one();
      }
    }
  }

  // The mutex is only for going to sleep: a call that finds the helpers awake takes no lock.
  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable finished_;
  std::atomic<bool> busy_{false};
  std::atomic<bool> is_caller_asleep_{false};
  std::atomic<Job*> job_{nullptr};
  std::atomic<uint64_t> generation_{0};
  std::atomic<int> hired_{0};
  std::atomic<int> sleeping_{0};
  std::atomic<int> helping_{0};
};

// Never destroyed, since its threads run until the process ends.
std::atomic<Crew*> the_crew{nullptr};
std::atomic<int> thread_count{0};  // 0 until it is first set or needed.

// A child has none of the threads, and may find their mutex held, so it abandons the crew.
// Before that, a fork waits for a thread that is creating the pool.
[[maybe_unused]] const int fork_handler =
    pthread_atfork([] { thread_pool(); }, nullptr, [] { the_crew = nullptr; });

/// Null without the memory for it. A kernel may have begun to write, so it is too late to fail.
Crew* crew() {
  Crew* existing = the_crew;
  if (existing != nullptr) return existing;
  std::unique_ptr<Crew> created(new (std::nothrow) Crew);
  return the_crew.compare_exchange_strong(existing, created.get()) ? created.release() : existing;
}

int default_thread_count() {
  return threads_from_environment().value_or(std::min(usable_cpus(), kMaxThreads));
}

class ThreadPool final : public Executor {
 public:
  int concurrency() const override { return get_num_threads(); }

  int64_t grain_bytes() const override {
    const Crew* existing = the_crew;
    return existing != nullptr && existing->is_awake() ? Executor::grain_bytes()
                                                       : kGrainBytesToWake;
  }

  void run(int count, const std::function<void(int)>& task) override {
    Job job{task, count};
    Crew* const helpers = crew();
    return helpers != nullptr ? helpers->run(job) : job.lead();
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
    throw Error(ErrorKind::InvalidValue,
                text("FOVEAL_NUM_THREADS must be a whole number from 1 to ", kMaxThreads, ", got '",
                     setting, "'"));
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
  if (thread_count == unset) thread_count.compare_exchange_strong(unset, default_thread_count());
  return thread_count;
}

}  // namespace foveal
