#include "support/checks.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "backends/cpu/targets.h"
#include "backends/gpu/backend.h"
#include "foveal/runtime.h"
#include "support/catalogue.h"

namespace foveal::testing {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;

bool has_cpu_backend() { return std::ranges::count(backends(), "cpu") == 1; }

void on_every_target([[maybe_unused]] const std::function<void()>& test) {
#if FOVEAL_HAS_HIGHWAY
  for (const std::string& target : cpu::available_targets()) {
    SCOPED_TRACE("cpu backend with " + target);
    cpu::use_target(target);
    ASSERT_EQ(cpu::current_target(), target);
    test();
    if (is_emulated()) break;  // The narrower targets need no emulator.
  }
  cpu::use_target("");
#endif
}

void on_every_backend(const std::function<void(const Context&)>& test) {
  if (!tested_device().is_host()) {
    MeteredAllocator dirty;
    try {
      return test({.backend = tested_device_name(), .scratch = &dirty});
    } catch (const Error& error) {
      const std::string message = error.what();
      const Entry* entry = find_entry(message.substr(0, message.find(": ")));
      if (error.kind() != ErrorKind::Unsupported || entry == nullptr || !entry->host_only) throw;
      GTEST_SKIP() << "Unsupported: " << message;
    }
  }
  {
    SCOPED_TRACE("reference backend");
    test({.backend = "reference"});
  }
  on_every_target([&] { test({.backend = "cpu"}); });
}

AssertionResult is_close(const ConstView& got, const Values& expected, double tolerance) {
  const Values values = values_of(got);
  if (values.size() != expected.size()) {
    return AssertionFailure() << values.size() << " elements, expected " << expected.size();
  }
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] == expected[i] || (std::isnan(values[i]) && std::isnan(expected[i]))) continue;
    const double allowed = tolerance * std::max(1.0, std::abs(expected[i]));
    if (std::isfinite(expected[i]) && std::abs(values[i] - expected[i]) <= allowed) continue;
    return AssertionFailure() << "element " << i << " is " << values[i] << ", expected "
                              << expected[i];
  }
  return AssertionSuccess();
}

AssertionResult is_refused(const std::function<void()>& run, const std::vector<std::string>& parts,
                           ErrorKind kind) {
  try {
    run();
  } catch (const Error& error) {
    const std::string message = error.what();
    if (error.kind() != kind) return AssertionFailure() << "another kind of error: " << message;
    for (const std::string& part : parts) {
      if (message.find(part) != std::string::npos) continue;
      return AssertionFailure() << "no '" << part << "' in: " << message;
    }
    return AssertionSuccess();
  }
  return AssertionFailure() << "the call was accepted";
}

int64_t expect_clean_failures(const std::vector<Array>& outs,
                              const std::function<void(const Context&)>& run,
                              const std::string& message) {
  const auto before = bytes_in_each(outs);
  for (int64_t allowed = 0;; ++allowed) {
    MeteredAllocator scratch(allowed, tested_device());
    bool has_failed = false;
    try {
      run({.scratch = &scratch});
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::OutOfMemory) throw;
      EXPECT_NE(std::string_view(error.what()).find(message), std::string::npos) << error.what();
      has_failed = true;
    }
    EXPECT_EQ(scratch.live_bytes(), 0);
    if (!has_failed) return allowed;
    EXPECT_TRUE(bytes_in_each(outs) == before) << "out was written after " << allowed;
  }
}

int64_t peak_scratch(const std::function<void(const Context&)>& run, int threads) {
  EagerExecutor executor(threads);
  MeteredAllocator scratch;
  run({.executor = &executor, .scratch = &scratch});
  return scratch.peak_bytes();
}

void* MeteredAllocator::allocate(size_t bytes, Device device, [[maybe_unused]] void* stream) {
  if (device == metered_) {
    if (allowed_-- <= 0) return nullptr;
    const int64_t live = live_ += static_cast<int64_t>(bytes);
    for (int64_t peak = peak_; live > peak && !peak_.compare_exchange_weak(peak, live);) {
    }
  }
  void* buffer = nullptr;
  if (device.is_host()) {
    // The fuzzer limits the size of what comes from this function.
    if (posix_memalign(&buffer, kAlignment, bytes) != 0) return nullptr;
    return std::memset(buffer, filling_, bytes);
  }
#if FOVEAL_HAS_DEVICES
  gpu::Driver& driver = gpu::driver_of(device.type);
  buffer = driver.allocate({device.index, stream}, bytes);
  // For a checker of reads of unwritten memory, such as the CUDA double.
  if (std::getenv("FOVEAL_TEST_UNFILLED") != nullptr) return buffer;
  const std::vector<uint8_t> filled(bytes, filling_);
  if (buffer != nullptr) driver.upload({device.index, stream}, filled.data(), buffer, 0, bytes);
#endif
  return buffer;
}

void MeteredAllocator::deallocate(void* buffer, size_t bytes, Device device,
                                  void* /*stream*/) noexcept {
  if (device == metered_) live_ -= static_cast<int64_t>(bytes);
  if (device.is_host()) return std::free(buffer);
#if FOVEAL_HAS_DEVICES
  gpu::driver_of(device.type).release(device.index, buffer);
#endif
}

}  // namespace foveal::testing
