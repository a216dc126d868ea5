// Each allocation of a C program's calls fails in turn.

#include "c_api/support.h"
#include "support/counted_new.h"

namespace foveal::testing {
namespace {

/// From an image to an exported batch. Gives the first status that is not FOVEAL_OK.
foveal_status preprocess() {
  uint8_t pixels[6]{};
  int64_t shape[]{2, 3};
  const DLTensor image{pixels, {kDLCPU, 0}, 2, {kDLUInt, 8, 1}, shape, nullptr, 0};
  foveal_call* calls[2]{};
  foveal_object* results[2]{};
  DLManagedTensor* batch = nullptr;
  foveal_status status = foveal_call_create("yolo.preset", &calls[0]);
  if (status == FOVEAL_OK) status = foveal_call_create("yolo.preprocess", &calls[1]);
  if (status == FOVEAL_OK) {
    foveal_set_string(calls[0], "name", "yolov5");
    foveal_set_int(calls[0], "size", 32);
    status = foveal_run(calls[0], &results[0]);
  }
  if (status == FOVEAL_OK) {
    foveal_set_tensors(calls[1], "images", &image, 1);
    foveal_set_object(calls[1], "preset", results[0]);
    status = foveal_run(calls[1], &results[1]);
  }
  if (status == FOVEAL_OK) status = foveal_export_tensor(results[1], "batch", &batch);
  if (batch != nullptr) batch->deleter(batch);
  for (foveal_call* call : calls) foveal_call_free(call);
  for (foveal_object* result : results) foveal_object_free(result);
  return status;
}

/// An operator that is bound from its description.
foveal_status suppress() {
  float numbers[]{0, 0, 1, 1};
  int64_t shape[]{1, 4};
  const DLTensor boxes{numbers, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, nullptr, 0};
  const DLTensor scores{numbers, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, shape, nullptr, 0};
  foveal_call* call = nullptr;
  if (const foveal_status status = foveal_call_create("soft_nms", &call)) return status;
  const CallPointer owner(call);
  foveal_set_tensor(call, "boxes", &boxes);
  foveal_set_tensor(call, "scores", &scores);
  return foveal_run(call, nullptr);
}

TEST(CAllocations, AFailureIsAStatusAndLeaksNothing) {
  if (!kCountsOperatorNew) GTEST_SKIP() << "a sanitizer has its own operator new";
  int64_t limit = 0;
  foveal_get_cache_limit(&limit);
  foveal_set_cache_limit(0);  // What the cache holds would look like a leak.
  for (const auto program : {preprocess, suppress}) {
    ASSERT_EQ(program(), FOVEAL_OK) << foveal_last_error();
    int64_t allowed = 0;
    for (;; ++allowed) {
      const int64_t live = live_allocations;
      allocations_left = allowed;
      const foveal_status status = program();
      allocations_left = INT64_MAX;
      ASSERT_EQ(live_allocations.load(), live) << "a leak after " << allowed << " allocations";
      if (status == FOVEAL_OK) break;
      ASSERT_THAT(status, FailsWith(FOVEAL_OUT_OF_MEMORY, "memory"));
    }
    EXPECT_GT(allowed, 10);
  }
  foveal_set_cache_limit(limit);
}

}  // namespace
}  // namespace foveal::testing
