#include "support/checks.h"

#include <cmath>
#include <cstring>
#include <new>

#include "backends/cpu/targets.h"
#include "foveal/runtime.h"
#include "support/devices.h"

namespace foveal::testing {
namespace {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;

void on_every_target([[maybe_unused]] const std::function<void()>& test) {
#if FOVEAL_HAS_HIGHWAY
  for (const std::string& target : cpu::available_targets()) {
    SCOPED_TRACE("cpu backend with " + target);
    cpu::use_target(target);
    ASSERT_EQ(cpu::current_target(), target);
    test();
  }
  cpu::use_target("");
#endif
}

}  // namespace

void on_every_backend(const std::function<void(const Context&)>& test) {
  if (!tested_device_name().empty()) return test(through_device());
  {
    SCOPED_TRACE("reference backend");
    test({.backend = "reference"});
  }
  on_every_target([&] { test({.backend = "cpu"}); });
}

double tolerance_of(DType dtype) {
  switch (dtype) {
    case DType::Float64:
      return 1e-12;
    case DType::Float32:
      return 1e-5;
    case DType::Float16:  // One unit in the last place, here and for bfloat16.
      return 0x1p-10;
    case DType::BFloat16:
      return 0x1p-7;
    default:
      return 0;
  }
}

AssertionResult is_close(const ConstView& got, const std::vector<double>& expected,
                         double tolerance) {
  const std::vector<double> values = values_of(got);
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

void expect_parity(const std::function<Tensor(const Context&)>& run, double tolerance) {
  const Tensor expected = run({.backend = "reference"});
  const std::vector<double> expected_values = values_of(expected);
  if (!tested_device_name().empty()) {
    const Tensor first = run(through_device());
    ASSERT_TRUE(first.shape() == expected.shape());
    EXPECT_TRUE(is_close(first, expected_values, tolerance));
    EXPECT_TRUE(bytes_in(first) == bytes_in(run(through_device()))) << "the bits vary between runs";
    return;
  }
  on_every_target([&] {
    EagerExecutor one(1);
    EagerExecutor several(3);
    MeteredAllocator dirty;
    const Tensor serial = run({.backend = "cpu", .executor = &one, .scratch = &dirty});
    ASSERT_TRUE(serial.shape() == expected.shape());
    EXPECT_TRUE(is_close(serial, expected_values, tolerance));
    EXPECT_EQ(dirty.live_bytes(), 0);
    const Tensor threaded = run({.backend = "cpu", .executor = &several});
    EXPECT_TRUE(bytes_in(serial) == bytes_in(threaded)) << "the bits depend on the thread count";
  });
}

void expect_parity(const Dims& shape, DType dtype, Placement placement,
                   const std::function<void(const Context&, const View&)>& run, double tolerance) {
  expect_parity(
      [&](const Context& context) {
        const Array out(shape, dtype, placement);
        run(context, out);
        EXPECT_TRUE(out.guards_are_intact());
        return to(context, out, Device{});
      },
      tolerance);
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

void EagerExecutor::run(int count, const std::function<void(int)>& task) {
  thread_pool().run(count, task);
}

void* MeteredAllocator::allocate(size_t bytes, Device /*device*/, void* /*stream*/) {
  if (allowed_-- <= 0) return nullptr;
  const int64_t live = live_ += static_cast<int64_t>(bytes);
  for (int64_t peak = peak_; live > peak && !peak_.compare_exchange_weak(peak, live);) {
  }
  // NaN-filled, to show a kernel that relies on what scratch holds.
  return std::memset(::operator new (bytes, std::align_val_t{kAlignment}), 0xFF, bytes);
}

void MeteredAllocator::deallocate(void* buffer, size_t bytes, Device /*device*/,
                                  void* /*stream*/) noexcept {
  live_ -= static_cast<int64_t>(bytes);
  ::operator delete (buffer, std::align_val_t{kAlignment});
}

}  // namespace foveal::testing
