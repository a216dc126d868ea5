// Each allocation of each operator fails in turn: scratch, results and bookkeeping.

#include <cstdlib>
#include <new>

#include "robustness/every_operator.h"
#include "support/platform.h"

namespace {

constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

std::atomic<int64_t> allocations_left{kUnlimited};
std::atomic<int64_t> live_allocations{0};

void* counted_allocation(size_t bytes, size_t alignment) {
  void* memory = nullptr;
  if (allocations_left-- <= 0 || posix_memalign(&memory, alignment, bytes) != 0) return nullptr;
  ++live_allocations;
  return memory;
}

void release(void* memory) {
  if (memory != nullptr) --live_allocations;
  std::free(memory);
}

}  // namespace

// A sanitizer has its own operator new, so there only scratch fails.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) && \
    !FOVEAL_HAS_FEATURE(address_sanitizer) && !FOVEAL_HAS_FEATURE(thread_sanitizer)
void* operator new(size_t bytes) {
  void* memory = counted_allocation(bytes, alignof(std::max_align_t));
  return memory != nullptr ? memory : throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { release(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { release(memory); }
#endif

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

/// Whether the call ends well when all but its first `allowed` allocations fail.
bool succeeds(const OperatorCall& call, const Context& context, Outputs& out, int64_t allowed) {
  bool is_other_error = false;
  bool is_done = false;
  allocations_left = allowed;
  try {
    call.run(context, out);
    is_done = true;
  } catch (const Error& error) {
    is_other_error = error.kind() != ErrorKind::OutOfMemory;
  } catch (const std::bad_alloc&) {
    // There was no room even for a message.
  }
  allocations_left = kUnlimited;
  if (is_other_error) throw std::logic_error("the call was refused for another reason");
  return is_done;
}

void expect_clean_failures(const OperatorCall& call, const Context& context, Placement placement) {
  Outputs expected = call.outputs(placement);
  call.run(context, expected);
  Outputs out = call.outputs(placement);
  const auto untouched = out.bytes();
  for (int64_t allowed = 0;; ++allowed) {
    const int64_t live = live_allocations;
    if (succeeds(call, context, out, allowed)) break;
    ASSERT_EQ(live_allocations.load(), live) << "a leak after " << allowed << " allocations";
    ASSERT_TRUE(out.bytes() == untouched) << "out was written after " << allowed << " allocations";
  }
  EXPECT_TRUE(out.bytes() == expected.bytes());
}

TEST(AllocationFailure, WritesNothingLeaksNothingAndLeavesTheLibraryUsable) {
  CountedScratch scratch;
  EagerExecutor threads(3);
  for (const auto& [dtype, placement] : {std::pair{DType::Float32, Placement::Dense},
                                         {DType::Float32, Placement::ChannelsLast},
                                         {DType::Float16, Placement::Strided}}) {
    for (const OperatorCall& call : EveryOperator(dtype, placement)) {
      SCOPED_TRACE(call.name + " on " + name_of(placement));
      expect_clean_failures(call, {.scratch = &scratch}, placement);
      expect_clean_failures(call, {.executor = &threads, .scratch = &scratch}, placement);
      expect_clean_failures(call, {.backend = "reference", .scratch = &scratch}, placement);
    }
  }
}

TEST(AllocationFailure, ReachesScratch) {
  CountedScratch scratch;
  const OperatorCall call = *EveryOperator(DType::Float16, Placement::Strided).begin();
  Outputs out = call.outputs();
  EXPECT_FALSE(succeeds(call, {.scratch = &scratch}, out, 0));
}

TEST(RepeatedCalls, HoldNoMoreMemoryThanTheFirst) {
  CountedScratch scratch;
  for (const OperatorCall& call : EveryOperator(DType::Float32, Placement::Dense)) {
    call.result({.scratch = &scratch});
    const int64_t live = live_allocations;
    for (int round = 0; round < 3; ++round) call.result({.scratch = &scratch});
    EXPECT_EQ(live_allocations.load(), live) << call.name;
  }
}

}  // namespace
}  // namespace foveal::testing
