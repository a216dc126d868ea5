// The cache of GPU memory, over a fake driver that only records allocations.

#include <gtest/gtest.h>

#if FOVEAL_HAS_DEVICES

#include <map>
#include <vector>

#include "backends/gpu/memory.h"

namespace foveal::gpu {
namespace {

constexpr size_t kTotal = 1 << 20;
constexpr Device kDevice{DeviceType::Cuda, 0};

struct FakeDriver final : Driver {
  std::map<void*, size_t> live;
  uintptr_t allocations = 0;
  bool recording = false;
  std::vector<std::shared_ptr<void>> graph;

  std::optional<std::string> unavailable_reason() override { return std::nullopt; }
  std::string description() override { return {}; }
  bool has_float64(Stream) override { return true; }
  size_t total_bytes(Stream) override { return kTotal; }
  void upload(Stream, const void*, void*, int64_t, size_t) override {}
  void download(Stream, const void*, int64_t, size_t, void*) override {}
  void launch(Stream, KernelName, int64_t, std::span<const KernelArgument>) override {}
  void synchronize(Stream) override {}
  void* fault_words(Stream) override { return nullptr; }
  FaultWords take_faults(Stream) override { return kNoFaults; }
  std::shared_ptr<const Event> record(Stream) override { return nullptr; }
  uint64_t identity(Stream stream) override {
    return recording ? kCapturing : reinterpret_cast<uintptr_t>(stream.handle);
  }
  void attach_to_capture(Stream, const std::shared_ptr<void>& token) override {
    graph.push_back(token);
  }

  void* allocate(Stream, size_t bytes) override {
    size_t used = bytes;
    for (const auto& [buffer, size] : live) used += size;
    if (used > kTotal) return nullptr;
    return live.emplace(reinterpret_cast<void*>(++allocations), bytes).first->first;
  }

  void release(int, void* buffer) noexcept override { EXPECT_EQ(live.erase(buffer), 1U); }
};

class CachedDeviceMemory : public ::testing::Test {
 protected:
  /// Allocates and frees.
  void* touch(size_t bytes, void* stream = nullptr) {
    void* buffer = memory.allocate(bytes, kDevice, stream);
    if (buffer != nullptr) memory.deallocate(buffer, bytes, kDevice, stream);
    return buffer;
  }

  FakeDriver driver;
  CachedMemory memory{driver};
};

TEST_F(CachedDeviceMemory, AllocatesNothingAfterWarmUp) {
  for (int round = 0; round < 3; ++round) {
    for (const size_t bytes : {10, 5000, 40000}) touch(bytes + round);
  }
  EXPECT_EQ(driver.allocations, 3U);
}

TEST_F(CachedDeviceMemory, ASmallBlockServesRequestsAboveAnEighthOfItsSize) {
  void* block = touch(16384);
  EXPECT_EQ(touch(2049), block);
  EXPECT_NE(touch(2048), block);
}

TEST_F(CachedDeviceMemory, KeepsStreamsApart) { EXPECT_NE(touch(100), touch(100, &driver)); }

TEST_F(CachedDeviceMemory, AnIdleStreamDoesNotCrowdOutABusyOne) {
  touch(kTotal / 8);
  for (int round = 0; round < 3; ++round) {
    for (const size_t bytes : {1000, 9000}) touch(bytes, &driver);
  }
  EXPECT_EQ(driver.allocations, 3U);
}

TEST_F(CachedDeviceMemory, GivesItsBlocksUpBeforeItFails) {
  touch(kTotal / 16);
  EXPECT_NE(touch(kTotal), nullptr);
  EXPECT_EQ(touch(kTotal + 1), nullptr);
  memory.trim(0);
  EXPECT_TRUE(driver.live.empty());
}

TEST_F(CachedDeviceMemory, LeavesAGraphItsBlocksUntilItIsGone) {
  driver.recording = true;
  void* recorded = touch(100);
  driver.recording = false;
  EXPECT_NE(touch(100), recorded);
  memory.trim(0);
  EXPECT_TRUE(driver.live.contains(recorded));
  driver.graph.clear();
  driver.recording = true;
  EXPECT_EQ(touch(100), recorded);
}

}  // namespace
}  // namespace foveal::gpu

#endif
