// Every case of the catalogue against the reference backend: on each SIMD target and with several
// thread counts, or else on the GPU that FOVEAL_TEST_DEVICE names.

#include "ops/description.h"
#include "suites/every_entry.h"

namespace foveal::testing {
namespace {

TEST(Catalogue, CoversEveryOperator) {
  for (const ops::Description& description : ops::operators()) {
    EXPECT_NE(find_entry(description.name), nullptr)
        << description.name << " needs an entry in tests/cases/" << description.family << ".cc";
  }
  for (const Entry& entry : catalogue()) {
    EXPECT_TRUE(entry.fuzz && entry.has(Role::Typical))
        << entry.name << " needs a typical case and one for the fuzzer";
  }
}

TEST(Catalogue, AdjointsAreRegisteredOperators) {
  for (const ops::Description& description : ops::operators()) {
    if (description.adjoint.empty()) continue;
    EXPECT_EQ(std::ranges::count(ops::operators(), description.adjoint, &ops::Description::name), 1)
        << description.name << " has the adjoint " << description.adjoint;
  }
}

/// The tolerance between backends, relative to max(1, |expected|).
double tolerance_of(DType dtype) {
  if (dtype == DType::Float64) return 1e-12;
  if (dtype == DType::Float32) return 1e-5;
  if (dtype == DType::Float16) return 0x1p-10;  // One unit in the last place, as for bfloat16.
  return dtype == DType::BFloat16 ? 0x1p-7 : 0;
}

/// One variant of a case on one device.
struct BoundCase {
  BoundCase(const Case& test, size_t variant, Device device)
      : inputs(test.variants[variant], variant, device), call(test.make(inputs)) {}

  Results allocate(Context context) const {
    context.check_values = call.check_values;
    return call.allocating(context);
  }

  CallOutputs run(Context context, const Results& like) const {
    if (!call.refusal.empty()) {
      EXPECT_REFUSED(call.allocating(context), {call.refusal});
    }
    context.check_values = call.check_values;
    CallOutputs out(call, like, inputs.placement, inputs.device);
    for (const Array& array : out.run(context).arrays) EXPECT_TRUE(array.guards_are_intact());
    return out;
  }

  Inputs inputs;
  const TestCall call;
};

/// Bochs 2.7 converts 24.9453125 to the float16 24.953125, where a CPU gives the even 24.9375.
bool misrounds(DType dtype) {
  const char* emulator = std::getenv("FOVEAL_TEST_EMULATED");
  return dtype == DType::Float16 && emulator != nullptr && emulator == std::string_view("bochs");
}

/// Without `repeat`, a GPU runs the call only once.
void check(const Entry& entry, const Case& test, size_t variant, bool repeat) {
  const BoundCase host(test, variant, Device{});
  SCOPED_TRACE(text(test.name, ", ", host.inputs.dtype, ", ", name_of(host.inputs.placement)));
  const Results like = host.call.outputs > 0 ? host.allocate({}) : Results{};
  const CallOutputs reference = host.run({.backend = "reference"}, like);
  const std::vector<ConstView> expected = reference.views();
  const bool is_exact = entry.is_exact() || host.call.is_exact;
  const auto expect_close = [&](const std::vector<ConstView>& got) {
    ASSERT_EQ(got.size(), expected.size());
    for (size_t i = 0; i < got.size(); ++i) {
      const double tolerance =
          is_exact && !misrounds(got[i].dtype) ? 0 : tolerance_of(got[i].dtype);
      ASSERT_TRUE(got[i].shape == expected[i].shape && got[i].dtype == expected[i].dtype);
      ASSERT_TRUE(test.role == Role::Parity || got[i].size() > 0) << "nothing to compare";
      EXPECT_TRUE(is_close(got[i], values_of(expected[i]), tolerance)) << "result " << i;
    }
  };
  const auto expect_allocated = [&](const Results& results) {
    expect_close({results.begin(), results.begin() + std::ssize(expected)});
  };
  if (host.call.outputs > 0) expect_allocated(like);

  MeteredAllocator dirty(INT64_MAX, tested_device());
  if (tested_device().is_host()) {
    on_every_target([&] {
      EagerExecutor one(1);
      EagerExecutor several(3);
      const CallOutputs serial = host.run({"cpu", &one, &dirty}, like);
      expect_close(serial.views());
      EXPECT_TRUE(serial.bytes() == host.run({"cpu", &several}, like).bytes())
          << "the bits depend on the thread count";
    });
  } else {
    const BoundCase gpu(test, variant, tested_device());
    const Context context{.backend = tested_device_name(), .scratch = &dirty};
    const CallOutputs first = gpu.run(context, like);
    expect_close(first.views());
    if (repeat && variant == 0 && gpu.call.outputs > 0) expect_allocated(gpu.allocate(context));
    EXPECT_TRUE(!repeat || first.bytes() == gpu.run(context, like).bytes())
        << "the bits vary between runs";
  }
  EXPECT_EQ(dirty.live_bytes(), 0);
}

class Parity : public EveryEntry {
 protected:
  void SetUp() override {
    if (tested_device().is_host() || !entry().host_only) return;
    const Case& test = *std::ranges::find(entry().cases, Role::Typical, &Case::role);
    EXPECT_REFUSED(BoundCase(test, 0, tested_device()).allocate({}),
                   {entry().name, tested_device_name()}, ErrorKind::Unsupported)
        << "with a GPU kernel, the entry must not be host_only";
    GTEST_SKIP() << "Unsupported: " << entry().name << " on " << tested_device_name();
  }
};

TEST_P(Parity, MatchesTheReference) {
  for (const Case& test : entry().cases) {
    for (size_t variant = 0; variant < test.variants.size(); ++variant)
      check(entry(), test, variant, true);
  }
}

// A subset of the above, which scripts/check-devices.sh enables under Oclgrind.
TEST_P(Parity, DISABLED_SmallCases) {
  const Role role = entry().has(Role::Small) ? Role::Small : Role::Typical;
  for (const Case& test : entry().cases) {
    if (test.role == role) check(entry(), test, 0, /*repeat=*/false);
  }
}

INSTANTIATE_TEST_SUITE_P(, Parity, every_entry(), entry_name);

}  // namespace
}  // namespace foveal::testing
