// Every operator from many threads at once, and in the child of a fork.

#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <thread>

#include "robustness/every_operator.h"
#include "support/platform.h"

namespace foveal::testing {
namespace {

/// Whether `body` returns true in a child process, and does not hang.
bool holds_in_a_child(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(200);
    _exit(body() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

/// A call that needs the registry, the SIMD dispatch, the thread pool and the buffer cache.
bool clips_boxes() {
  const float box[] = {9, 9, 9, 9};
  const float size[] = {5, 5};
  const Tensor clipped = box_clip({}, view(box, {1 << 18, 4}, {0, 1}), view(size, {2}));
  return clipped.elements<float>().back() == 4;
}

// This comes first, while the process has not used foveal.
TEST(Fork, DuringAnotherThreadsFirstCall) {
  if (!can_fork_among_threads()) GTEST_SKIP() << "a sanitizer or emulator cannot";
  for (int delay = 0; delay < 1200; delay += 20) {
    ASSERT_TRUE(holds_in_a_child([&] {
      std::atomic<bool> has_started = false;
      const std::jthread first([&] {
        has_started = true;
        clips_boxes();
      });
      while (!has_started) std::this_thread::yield();
      std::this_thread::sleep_for(std::chrono::microseconds(delay));
      return holds_in_a_child(clips_boxes);
    })) << "after "
        << delay << " us";
  }
}

class Callers : public ::testing::Test {
 protected:
  Callers() {
    for (const OperatorCall& call : calls_) expected_.push_back(call.result({}));
  }

  bool gives_the_same_bits() {
    const Context context{.executor = &threads_};
    return std::equal(
        calls_.begin(), calls_.end(), expected_.begin(),
        [&](const OperatorCall& call, const auto& bytes) { return call.result(context) == bytes; });
  }

  /// Threads that keep calling until they are destroyed.
  std::vector<std::jthread> busy_callers(int count) {
    std::vector<std::jthread> callers(count);
    for (std::jthread& caller : callers) {
      caller = std::jthread([this](const std::stop_token& stop) {
        do {
          EXPECT_TRUE(gives_the_same_bits() && clips_boxes());
        } while (!stop.stop_requested());
      });
    }
    return callers;
  }

 private:
  EveryOperator calls_{DType::Float32, Placement::Dense};
  std::vector<std::vector<std::vector<std::byte>>> expected_;
  EagerExecutor threads_{3};
};

TEST_F(Callers, ShareInputsRulebooksAndThePoolWhileSettingsChange) {
  const auto callers = busy_callers(8);
  const int64_t limit = get_cache_limit();
  for (int round = 1; round <= 4; ++round) {
    set_num_threads(round);
    set_cache_limit(round % 2 == 0 ? limit : 0);
    EXPECT_TRUE(gives_the_same_bits());
  }
}

TEST_F(Callers, MayForkWhileOthersAreInsideCalls) {
  if (!can_fork_among_threads()) GTEST_SKIP() << "a sanitizer or emulator cannot";
  const auto callers = busy_callers(2);
  for (int round = 0; round < 10; ++round) {
    EXPECT_TRUE(
        holds_in_a_child([&] { return gives_the_same_bits() && holds_in_a_child(clips_boxes); }));
  }
}

}  // namespace
}  // namespace foveal::testing
