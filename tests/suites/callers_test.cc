// Every operator from many threads at once, and in the child of a fork.

#include <chrono>
#include <list>
#include <thread>

#include "support/catalogue.h"
#include "support/checks.h"

namespace foveal::testing {
namespace {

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
    for (const Entry& entry : catalogue()) {
      for (const Case& test : entry.cases) {
        if (test.role != Role::Typical) continue;
        const TestCall call = test.make(inputs_.emplace_back(Variant{}, 0, Device{}));
        const Results results = call.allocating({});
        calls_.push_back({call, results, CallOutputs(call, results).run({}).bytes()});
      }
    }
  }

  bool gives_the_same_bits() {
    return std::ranges::all_of(calls_, [&](const Known& known) {
      CallOutputs out(known.call, known.results);
      const Context context{.executor = &threads_};
      return out.run(context).bytes() == known.bytes &&
             bytes_in_each(known.call.allocating(context)) == bytes_in_each(known.results);
    });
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
  struct Known {
    TestCall call;
    Results results;
    std::vector<std::vector<std::byte>> bytes;
  };

  std::list<Inputs> inputs_;
  std::vector<Known> calls_;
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
