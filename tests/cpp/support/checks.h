#pragma once

#include <gtest/gtest.h>

#include <atomic>
#include <functional>
#include <string>
#include <vector>

#include "support/array.h"

namespace foveal::testing {

/// False in a build without Highway.
bool has_cpu_backend();

/// Runs `test` once for each SIMD target that this machine's `cpu` backend has.
void on_every_target(const std::function<void()>& test);

/// Runs `test` on the reference backend and on every target, or else on the tested device alone.
/// There, a call of an operator that the catalogue marks `host_only` skips the test, and any other
/// missing kernel fails it.
void on_every_backend(const std::function<void(const Context&)>& test);

/// A TEST whose body is run by `on_every_backend`, and has its `context`.
#define BACKEND_TEST(suite, name)                         \
  void suite##_##name(const Context& context);            \
  TEST(suite, name) { on_every_backend(suite##_##name); } \
  void suite##_##name(const Context& context)

/// NaN matches NaN, and an infinity itself.
::testing::AssertionResult is_close(const ConstView& got, const Values& expected, double tolerance);

/// `is_close` with no tolerance, as an assertion: EXPECT_VALUES(nms(...), {0, 2}).
#define EXPECT_VALUES(...) EXPECT_TRUE(::foveal::testing::is_close(__VA_ARGS__, 0))

/// Whether `run` throws an Error of this kind whose message has all these parts.
::testing::AssertionResult is_refused(const std::function<void()>& run,
                                      const std::vector<std::string>& parts,
                                      ErrorKind kind = ErrorKind::InvalidValue);

/// `is_refused` as an assertion: EXPECT_REFUSED(nms(...), {"iou_threshold"}).
#define EXPECT_REFUSED(call, ...) \
  EXPECT_TRUE(::foveal::testing::is_refused([&] { call; }, __VA_ARGS__))

/// Fails each scratch allocation of `run` in turn, and expects an error that contains `message`,
/// no leak, and nothing written to `outs`. Returns the number of allocations.
int64_t expect_clean_failures(const std::vector<Array>& outs,
                              const std::function<void(const Context&)>& run,
                              const std::string& message = "");

/// The peak bytes of host scratch that `run` takes.
int64_t peak_scratch(const std::function<void(const Context&)>& run, int threads = 1);

/// Expects `run` to take at most so many bytes of scratch, and to fail cleanly without them.
inline void expect_bounded_scratch(int64_t max_bytes, const std::vector<Array>& outs,
                                   const std::function<void(const Context&)>& run) {
  expect_clean_failures(outs, run);
  EXPECT_LE(peak_scratch(run), max_bytes);
}

/// The fixture of a test that a GPU cannot run.
class HostOnly : public ::testing::Test {
  void SetUp() override {
    if (!tested_device().is_host()) GTEST_SKIP() << "this test is for the host";
  }
};

/// Uses its threads however small the work is.
class EagerExecutor : public Executor {
 public:
  explicit EagerExecutor(int threads) : threads_(threads) {}

  int concurrency() const override { return threads_; }
  void run(int count, const std::function<void(int)>& task) override {
    thread_pool().run(count, task);
  }
  int64_t grain_bytes() const override { return 1; }

 private:
  int threads_;
};

/// Scratch of exactly the size asked for, in which each byte is `filling`: by default, NaN. For the
/// memory of one device, it tracks the peak and fails after `allowed` allocations.
class MeteredAllocator final : public Allocator {
 public:
  explicit MeteredAllocator(int64_t allowed = INT64_MAX, Device metered = {},
                            uint8_t filling = 0xFF)
      : metered_(metered), filling_(filling), allowed_(allowed) {}

  void* allocate(size_t bytes, Device device, void* stream) override;
  void deallocate(void* buffer, size_t bytes, Device device, void* stream) noexcept override;

  int64_t peak_bytes() const { return peak_; }
  int64_t live_bytes() const { return live_; }

 private:
  Device metered_;
  uint8_t filling_;
  std::atomic<int64_t> allowed_;
  std::atomic<int64_t> live_{0};
  std::atomic<int64_t> peak_{0};
};

}  // namespace foveal::testing
