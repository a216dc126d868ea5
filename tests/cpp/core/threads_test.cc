#include <unistd.h>

#include <cfenv>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <set>
#include <thread>

#include "core/machine.h"
#include "core/parallel.h"
#include "foveal/runtime.h"
#include "support/checks.h"

namespace foveal::testing {
namespace {

bool runs_each_task_once(int workers, int64_t tasks) {
  std::vector<std::atomic<int>> runs(tasks);
  parallel_for({}, workers, tasks, [&](int64_t task, int /*worker*/) { ++runs[task]; });
  return std::ranges::all_of(runs, [](const auto& count) { return count == 1; });
}

/// Runs `body` on `count` threads of the pool at once.
void on_distinct_threads(int count, const std::function<void()>& body) {
  std::atomic<int> arrived = 0;
  parallel_for({}, count, count, [&](int64_t /*task*/, int /*worker*/) {
    for (++arrived; arrived < count;) std::this_thread::yield();
    body();
  });
}

TEST(Threads, RunEachTaskOnce) {
  for (const int workers : {1, 2, 7, 70}) {
    for (const int64_t tasks : {0, 1, 1000}) EXPECT_TRUE(runs_each_task_once(workers, tasks));
  }
}

TEST(Threads, AreReallyUsed) {
  std::mutex mutex;
  std::set<std::thread::id> seen;
  on_distinct_threads(3, [&] {
    const std::lock_guard lock(mutex);
    seen.insert(std::this_thread::get_id());
  });
  EXPECT_EQ(seen.size(), 3);
}

TEST(Threads, SmallWorkIsSerial) {
  set_num_threads(4);
  EXPECT_EQ(workers_for({}, 100, 1000), 1);
  EXPECT_EQ(workers_for({}, 3, int64_t{1} << 40), 3);
  EXPECT_EQ(workers_for({}, 100, int64_t{1} << 40), 4);
  EXPECT_REFUSED(set_num_threads(0), {"set_num_threads", "got 0"});
  EXPECT_EQ(get_num_threads(), 4);
}

TEST(Threads, ServeManyCallersAndNestedCalls) {
  std::vector<std::jthread> callers(6);
  for (auto& caller : callers) {
    caller = std::jthread([] {
      for (int round = 0; round < 50; ++round) {
        parallel_for({}, 3, 4, [](int64_t /*task*/, int /*worker*/) {
          EXPECT_TRUE(runs_each_task_once(2, 20));
        });
      }
    });
  }
}

TEST(Threads, PassOnAnExceptionAndStayUsable) {
  const auto fail = [] { throw Error(ErrorKind::InvalidValue, "from a helper"); };
  EXPECT_REFUSED(on_distinct_threads(3, fail), {"from a helper"});
  EXPECT_TRUE(runs_each_task_once(3, 100));
}

TEST(Threads, FollowTheCallersRounding) {
  on_distinct_threads(3, [] {});
  std::fesetround(FE_UPWARD);
  on_distinct_threads(3, [] { EXPECT_EQ(std::fegetround(), FE_UPWARD); });
  std::fesetround(FE_TONEAREST);
}

/// Runs the tasks one after the other on a thread of its own, which rounds downward.
class DownwardExecutor final : public Executor {
 public:
  int concurrency() const override { return 2; }

  void run(int count, const std::function<void(int)>& task) override {
    std::thread([&] {
      std::fesetround(FE_DOWNWARD);
      for (int index = count - 1; index >= 0; --index) task(index);
      EXPECT_EQ(std::fegetround(), FE_DOWNWARD);
    }).join();
  }
};

TEST(Threads, OfACallersExecutorFollowTheCallersRoundingAndGetTheirOwnBack) {
  DownwardExecutor executor;
  std::vector<int64_t> order;
  parallel_for({.executor = &executor}, 2, 5, [&](int64_t task, int /*worker*/) {
    EXPECT_EQ(std::fegetround(), FE_TONEAREST);
    order.push_back(task);
  });
  // The second worker came first: it did its own run of tasks, and then the other's.
  EXPECT_EQ(order, (std::vector<int64_t>{3, 4, 0, 1, 2}));
}

TEST(Threads, WorkAfterAForkInTheMiddleOfACall) {
  if (!can_fork_among_threads()) GTEST_SKIP() << "a sanitizer or emulator cannot";
  const std::jthread busy([](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      runs_each_task_once(3, 50);
      const Tensor cached({}, {1 << 20}, DType::UInt8);
    }
  });
  for (int round = 0; round < 5; ++round) {
    EXPECT_TRUE(holds_in_a_child([] {
      const Tensor cached({}, {1 << 20}, DType::UInt8);
      on_distinct_threads(3, [] {});
      return runs_each_task_once(3, 100);
    }));
  }
}

TEST(Threads, MayStillBeCallingWhileTheProcessExits) {
  if (!can_fork_among_threads()) GTEST_SKIP() << "a sanitizer or emulator cannot";
  std::fflush(nullptr);
  EXPECT_TRUE(holds_in_a_child([]() -> bool {
    static std::atomic<int> rounds = 0;
    // Registered before the library makes its statics, so it runs after their destructors.
    std::atexit([] {
      for (const int seen = rounds; rounds < seen + 3;) std::this_thread::yield();
    });
    std::thread([] {
      for (;; ++rounds) {
        const Tensor cached({}, {1 << 20}, DType::UInt8);
        if (!runs_each_task_once(3, 50) || backends().empty()) _exit(1);
      }
    }).detach();
    while (rounds == 0) std::this_thread::yield();
    std::exit(0);
  }));
}

Quota quota_with(const std::vector<std::pair<std::string, std::string>>& files) {
  const auto root =
      std::filesystem::path(::testing::TempDir()) / ("quota" + std::to_string(getpid()));
  for (const auto& [name, content] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << content;
  }
  const Quota quota = read_quota(root);
  std::filesystem::remove_all(root);
  return quota;
}

TEST(Quota, IsTheTightestOfAGroupAndItsAncestors) {
  const Quota quota = quota_with({{"proc/self/cgroup", "0::/pod/job\n"},
                                  {"sys/fs/cgroup/pod/cpu.max", "250000 100000\n"},
                                  {"sys/fs/cgroup/pod/memory.max", "max\n"},
                                  {"sys/fs/cgroup/pod/job/cpu.max", "max 100000\n"},
                                  {"sys/fs/cgroup/pod/job/memory.max", "4096\n"}});
  EXPECT_EQ(quota.cpus, 3);
  EXPECT_EQ(quota.memory_bytes, 4096);
}

TEST(Quota, IsReadFromVersionOneToo) {
  const auto cpus = [](const std::string& time) {
    return quota_with({{"proc/self/cgroup", "3:cpu,cpuacct:/elsewhere\n"},
                       {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", time},
                       {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000"}})
        .cpus;
  };
  EXPECT_EQ(cpus("50000"), 1);
  EXPECT_EQ(cpus("-1"), std::nullopt);
  EXPECT_EQ(quota_with({}).cpus, std::nullopt);
}

}  // namespace
}  // namespace foveal::testing
