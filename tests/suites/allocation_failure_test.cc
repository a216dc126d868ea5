// Each allocation of each operator fails in turn: scratch, results and bookkeeping. Under a
// sanitizer, only scratch fails.

#include "suites/every_entry.h"
#include "support/counted_new.h"

namespace foveal::testing {
namespace {

class CountedScratch final : public Allocator {
 public:
  void* allocate(size_t bytes, Device /*device*/, void* /*stream*/) override {
    return counted_allocation(bytes, kAlignment);
  }
  void deallocate(void* buffer, size_t /*bytes*/, Device /*device*/,
                  void* /*stream*/) noexcept override {
    release(buffer);
  }
};

/// Whether the call succeeds when all but its first `allowed` allocations fail.
bool succeeds(CallOutputs& out, const Context& context, int64_t allowed) {
  bool is_other_error = false;
  bool is_done = false;
  allocations_left = allowed;
  try {
    out.run(context);
    is_done = true;
  } catch (const Error& error) {
    is_other_error = error.kind() != ErrorKind::OutOfMemory;
  } catch (const std::bad_alloc&) {
    // There was no memory even for a message.
  }
  allocations_left = INT64_MAX;
  if (is_other_error) throw std::logic_error("the call was refused for another reason");
  return is_done;
}

void fail_each_allocation(const TestCall& call, const Context& context, Placement placement) {
  const Results like = call.allocating({});
  const auto expected = CallOutputs(call, like, placement).run(context).bytes();
  CallOutputs out(call, like, placement);
  const auto untouched = out.bytes();
  for (int64_t allowed = 0;; ++allowed) {
    const int64_t live = live_allocations;
    if (succeeds(out, context, allowed)) break;
    ASSERT_EQ(live_allocations.load(), live) << "a leak after " << allowed << " allocations";
    ASSERT_TRUE(out.bytes() == untouched) << "out was written after " << allowed << " allocations";
  }
  EXPECT_TRUE(out.bytes() == expected);
}

class Allocations : public EveryEntry {
 protected:
  CountedScratch scratch_;
};

TEST_P(Allocations, AFailureWritesNothingLeaksNothingAndLeavesTheLibraryUsable) {
  EagerExecutor threads(3);
  for_each_call(Role::Typical, [&](const TestCall& call, Variant variant) {
    fail_each_allocation(call, {.scratch = &scratch_}, variant.placement);
    fail_each_allocation(call, {.executor = &threads, .scratch = &scratch_}, variant.placement);
    fail_each_allocation(call, {.backend = "reference", .scratch = &scratch_}, variant.placement);
  });
}

TEST_P(Allocations, ScratchComesFromTheContext) {
  if (!has_cpu_backend()) GTEST_SKIP() << "built without Highway";
  for_each_call(Role::Scratch, [&](const TestCall& call, Variant /*variant*/) {
    for (const Placement placement : {Placement::Dense, Placement::Strided}) {
      CallOutputs out(call, call.allocating({}), placement);
      EXPECT_FALSE(succeeds(out, {.scratch = &scratch_}, 0));
      EXPECT_GT(expect_clean_failures(out.arrays, [&](const Context& c) { out.run(c); }), 0);
    }
  });
}

TEST_P(Allocations, RepeatedCallsHoldNoMoreMemoryThanTheFirst) {
  for_each_call(Role::Typical, [&](const TestCall& call, Variant /*variant*/) {
    const Results like = call.allocating({});
    CallOutputs(call, like).run({.scratch = &scratch_});
    const int64_t live = live_allocations;
    for (int round = 0; round < 3; ++round) CallOutputs(call, like).run({.scratch = &scratch_});
    EXPECT_EQ(live_allocations.load(), live);
  });
}

INSTANTIATE_TEST_SUITE_P(, Allocations, every_entry(), entry_name);

}  // namespace
}  // namespace foveal::testing
