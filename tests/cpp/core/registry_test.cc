// A made-up device whose handles are not addresses, so that a front end that read one would crash.

#include <gmock/gmock.h>

#include <map>

#include "core/elements.h"
#include "core/strides.h"
#include "foveal/backend/box_clip.h"
#include "foveal/backend/registry.h"
#include "foveal/foveal.h"
#include "support/checks.h"

namespace foveal::testing {
namespace {

using ::testing::Contains;
using ::testing::Not;

constexpr Device kMockDevice{DeviceType::Extension, 0};

class MockMemory final : public backend::DeviceMemory {
 public:
  void* allocate(size_t bytes, Device /*device*/, void* /*stream*/) override {
    void* handle = reinterpret_cast<void*>(++next_handle_);
    buffers_[handle].resize(bytes);
    return handle;
  }
  void deallocate(void* buffer, size_t /*bytes*/, Device /*device*/,
                  void* /*stream*/) noexcept override {
    buffers_.erase(buffer);
  }
  void upload(const Context& /*context*/, const void* source, const View& target) override {
    std::memcpy(address_of(mapped(target)), source, bytes_of(target.shape, target.dtype));
  }
  void download(const Context& /*context*/, const ConstView& source, void* target) override {
    std::memcpy(target, address_of(mapped(source)), bytes_of(source.shape, source.dtype));
  }

  View mapped(const ConstView& view) {
    void* const bytes = buffers_.at(view.buffer).data();
    return {bytes, view.byte_offset, view.dtype, view.shape, view.strides, Device{}};
  }

 private:
  uintptr_t next_handle_ = 0;
  std::map<const void*, std::vector<std::byte>> buffers_;
};

MockMemory mock_memory;

class MockBackend final : public backend::Backend {
 public:
  MockBackend(std::string name, DeviceType type, std::optional<std::string> obstacle = {})
      : name_(std::move(name)), type_(type), obstacle_(std::move(obstacle)) {}

  std::string_view name() const override { return name_; }
  DeviceType device_type() const override { return type_; }
  int priority() const override { return 100; }
  std::string description() const override { return "a mock"; }
  std::optional<std::string> obstacle() const override { return obstacle_; }
  backend::DeviceMemory* memory() const override {
    return type_ == DeviceType::Cpu ? nullptr : &mock_memory;
  }

 private:
  std::string name_;
  DeviceType type_;
  std::optional<std::string> obstacle_;
};

/// Writes each row's limit, which shows what the front end passed down.
void write_limits(const Context& /*context*/, const backend::BoxClip& call) {
  const View out = call.out.device.is_host() ? call.out : mock_memory.mapped(call.out);
  for (size_t image = 0; image < call.limits.size(); ++image) {
    for (int64_t i = 4 * call.offsets[image]; i < 4 * call.offsets[image + 1]; ++i) {
      store_float(out, i, call.limits[image].x);
    }
  }
}

class Registry : public ::testing::Test {
 protected:
  static void SetUpTestSuite() {
    backend::KernelSet any;
    any.add<backend::BoxClip>({write_limits});
    backend::register_backend(std::make_unique<MockBackend>("mock", kMockDevice.type), any);
    backend::register_backend(std::make_unique<MockBackend>("absent", DeviceType::Cpu, "no driver"),
                              any);
    const auto has_one_row = [](const backend::BoxClip& call) { return call.boxes.shape[0] == 1; };
    backend::KernelSet picky;
    picky.add<backend::BoxClip>({write_limits, {DType::Float64}, has_one_row});
    backend::register_backend(std::make_unique<MockBackend>("picky", DeviceType::Cpu), picky);
  }

  Array size_ = Array::of({2}, {10, 10});
};

TEST_F(Registry, PicksByTypeSupportAndPriority) {
  const auto first_value = [&](int64_t rows, DType dtype) {
    return values_of(box_clip({}, Array::of({rows, 4}, Values(4 * rows, 1), dtype), size_))[0];
  };
  EXPECT_EQ(first_value(1, DType::Float64), 9);
  EXPECT_EQ(first_value(2, DType::Float64), 1);
  EXPECT_EQ(first_value(1, DType::Float32), 1);
}

TEST_F(Registry, ForcedBackendNeverFallsBack) {
  const Array boxes({2, 4}, DType::Float64);
  const auto with = [&](const char* name) { box_clip({.backend = name}, boxes, size_); };
  EXPECT_REFUSED(with("picky"), {"box_clip: backend 'picky' has no box_clip kernel"},
                 ErrorKind::Unsupported);
  EXPECT_REFUSED(with("absent"), {"not available: no driver"}, ErrorKind::Unsupported);
  EXPECT_REFUSED(with("mock"), {"does not take arrays on cpu"});
  EXPECT_REFUSED(with("typo"), {"'reference'", "got 'typo'"});
}

TEST_F(Registry, ListsOnlyWhatCanRun) {
  EXPECT_THAT(backends(), Contains("mock"));
  EXPECT_THAT(backends(), Not(Contains("absent")));
  EXPECT_THAT(describe_backends(), Contains(::testing::Field(&BackendInfo::detail, "no driver")));
  EXPECT_REFUSED(
      backend::register_backend(std::make_unique<MockBackend>("mock", DeviceType::Cpu), {}),
      {"already a backend named 'mock'"});
}

TEST_F(Registry, FrontEndsReachADeviceOnlyThroughItsBackend) {
  const Tensor boxes = to({}, Array({2, 4}, DType::Float32), kMockDevice);
  const Tensor offsets =
      to({}, Array::of({3}, {0, 1, 2}, DType::Int32, Placement::Reversed), kMockDevice);
  const Tensor sizes = to({}, Array::of({2, 2}, {5, 6, 7, 8}), kMockDevice);
  const RaggedTensor clipped = box_clip({}, {boxes, offsets}, sizes.view().permuted({1, 0}));
  EXPECT_TRUE(clipped.values.device() == kMockDevice);
  EXPECT_VALUES(to({}, clipped.values, Device{}), {6, 6, 6, 6, 7, 7, 7, 7});
  EXPECT_REFUSED(clipped.values.elements<float>(), {"not on the host"});
}

TEST_F(Registry, NothingIsCopiedBetweenDevicesUnasked) {
  const Tensor boxes = to({}, Array({2, 4}, DType::Float32), kMockDevice);
  const Array scores({2}, DType::Float32);
  EXPECT_REFUSED(nms({}, boxes, scores, {}), {"scores must be on", "got cpu"});
  EXPECT_REFUSED(nms({}, boxes, to({}, scores, kMockDevice), {}), {"no backend has a nms kernel"},
                 ErrorKind::Unsupported);
}

}  // namespace
}  // namespace foveal::testing
