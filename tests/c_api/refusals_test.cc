// What the C API says to a caller's mistakes.

#include <cstring>
#include <functional>
#include <thread>

#include "c_api/support.h"

namespace foveal::testing {
namespace {

TEST(CRefusals, UnknownNamesAreListedBesideTheKnownOnes) {
  foveal_call* none = nullptr;
  EXPECT_THAT(foveal_call_create("%s", &none), FailsWith(FOVEAL_UNKNOWN_NAME, "no operator '%s'"));
  EXPECT_THAT(foveal_set_int(to_xywh().get(), "fmt", 1),
              FailsWith(FOVEAL_UNKNOWN_NAME,
                        "box_convert: there is no parameter 'fmt'. The parameters are boxes, "
                        "in_fmt, out_fmt"));
  EXPECT_THAT(foveal_unset(to_xywh().get(), "fmt"), FailsWith(FOVEAL_UNKNOWN_NAME, "'fmt'"));
  EXPECT_THAT(foveal_set_out(new_call("yolo_box").get(), "out", nullptr),
              FailsWith(FOVEAL_UNKNOWN_NAME, "takes boxes, scores"));
  EXPECT_THAT(foveal_set_out(new_call("nms").get(), "indices", nullptr),
              FailsWith(FOVEAL_UNKNOWN_NAME, "takes none"));
  for (const char* name : {"", "-1", "1x", "1024", "99999999999999999999"}) {
    EXPECT_THAT(foveal_set_out(new_call("multi_scale_roi_align_backward").get(), name, nullptr),
                FailsWith(FOVEAL_UNKNOWN_NAME, "takes 0, 1 and so on"));
  }
  EXPECT_THAT(foveal_set_string(to_xywh().get(), "in_fmt", "yxyx"),
              FailsWith(FOVEAL_INVALID_VALUE, "in_fmt: expected one of xyxy, xywh, cxcywh, got"));
}

TEST(CRefusals, AnArgumentMustBeOfItsParametersKind) {
  const auto align = [] { return new_call("roi_align"); };
  const int64_t three[]{1, 2, 3};
  const Floats x{{1}, {0}};
  EXPECT_THAT(
      foveal_set_double(align().get(), "sampling_ratio", 2),
      FailsWith(FOVEAL_INVALID_TYPE, "roi_align: sampling_ratio: expected int, got double"));
  EXPECT_THAT(foveal_set_int(align().get(), "aligned", 1),
              FailsWith(FOVEAL_INVALID_TYPE, "expected bool, got int"));
  EXPECT_THAT(foveal_set_ragged(align().get(), "x", &x.tensor, &x.tensor),
              FailsWith(FOVEAL_INVALID_TYPE, "expected tensor, got object with values, offsets"));
  EXPECT_THAT(foveal_set_ints(align().get(), "output_size", three, 3),
              FailsWith(FOVEAL_INVALID_VALUE, "expected 1 or 2 numbers, got 3"));
  EXPECT_THAT(foveal_set_tensor(new_call("sparse.conv").get(), "rulebook", &x.tensor),
              FailsWith(FOVEAL_INVALID_TYPE, "expected rulebook, got tensor"));
  EXPECT_THAT(foveal_set_sparse(new_call("sparse.conv").get(), "x", &x.tensor, nullptr, three, 3),
              FailsWith(FOVEAL_INVALID_TYPE, "expected sparse with values"));
}

TEST(CRefusals, AFailedSetterFailsTheRun) {
  const Floats boxes{{1, 4}, {1, 2, 4, 8}};
  const CallPointer call = to_xywh();
  foveal_set_tensor(call.get(), "boxes", &boxes.tensor);
  foveal_set_bool(call.get(), "misspelt", 1);
  foveal_set_num_threads(0);  // Another last error.
  const auto is_that_failure = FailsWith(FOVEAL_UNKNOWN_NAME, "'misspelt'");
  EXPECT_THAT(foveal_set_tensor(call.get(), "boxes", &boxes.tensor), is_that_failure);
  EXPECT_THAT(foveal_run(call.get(), nullptr), is_that_failure);
  EXPECT_THAT(foveal_run(call.get(), nullptr), is_that_failure);
}

TEST(CRefusals, AFailedRunLeavesTheCallUsable) {
  const Floats boxes{{1, 4}, {1, 2, 4, 8}};
  const CallPointer call = to_xywh();
  auto* result = reinterpret_cast<foveal_object*>(call.get());
  EXPECT_THAT(foveal_run(call.get(), &result),
              FailsWith(FOVEAL_MISSING_ARGUMENT, "box_convert: boxes must be given"));
  EXPECT_EQ(result, nullptr);
  foveal_set_tensor(call.get(), "boxes", &boxes.tensor);
  foveal_set_string(call.get(), "backend", "abacus");
  EXPECT_THAT(foveal_run(call.get(), nullptr), FailsWith(FOVEAL_INVALID_VALUE, "abacus"));
  foveal_unset(call.get(), "backend");
  EXPECT_EQ(foveal_run(call.get(), nullptr), FOVEAL_OK);
}

TEST(CRefusals, MalformedTensors) {
  int64_t negative[]{-1, 4};
  int64_t vast[]{INT64_MAX, 4};
  const auto device = [](int32_t type) {
    return [=](DLTensor& t) { std::memcpy(&t.device, &type, sizeof type); };
  };
  const std::tuple<std::function<void(DLTensor&)>, foveal_status, const char*> faults[]{
      {[](DLTensor& t) { t.ndim = -1; }, FOVEAL_INVALID_VALUE, "ndim must be from 0 to 8"},
      {[](DLTensor& t) { t.ndim = INT32_MAX; }, FOVEAL_INVALID_VALUE, "ndim must be from 0 to 8"},
      {[](DLTensor& t) { t.shape = nullptr; }, FOVEAL_INVALID_VALUE, "shape must not be null"},
      {[&](DLTensor& t) { t.shape = negative; }, FOVEAL_INVALID_VALUE, "must not be negative"},
      {[&](DLTensor& t) { t.shape = vast; }, FOVEAL_INVALID_VALUE, "impossible shape"},
      {[&](DLTensor& t) { t.shape[0] = 2, t.strides = vast; }, FOVEAL_INVALID_VALUE, "strides"},
      {[](DLTensor& t) { t.data = nullptr; }, FOVEAL_INVALID_VALUE, "null buffer"},
      {[](DLTensor& t) { t.byte_offset = -4; }, FOVEAL_INVALID_VALUE, "byte_offset must be"},
      {[](DLTensor& t) { t.dtype.lanes = 4; }, FOVEAL_INVALID_TYPE, "lanes must be 1, got 4"},
      {[](DLTensor& t) { t.dtype.code = 200; }, FOVEAL_INVALID_TYPE, "DLPack type 200"},
      {[](DLTensor& t) { t.dtype.bits = 0; }, FOVEAL_INVALID_TYPE, "of 0 bits"},
      {device(0), FOVEAL_UNSUPPORTED, "DLPack device 0"},
      {device(-77), FOVEAL_UNSUPPORTED, "DLPack device -77"},
  };
  for (const auto& [spoil, status, message] : faults) {
    for (const bool is_out : {false, true}) {
      Floats boxes{{1, 4}, {1, 2, 4, 8}};
      Floats out{{1, 4}, {0, 0, 0, 0}};
      spoil(is_out ? out.tensor : boxes.tensor);
      const CallPointer call = to_xywh();
      foveal_set_tensor(call.get(), "boxes", &boxes.tensor);
      foveal_set_out(call.get(), "out", &out.tensor);
      // An `out` must be on the input's device, whichever that is.
      const bool is_elsewhere = is_out && status == FOVEAL_UNSUPPORTED;
      EXPECT_THAT(foveal_run(call.get(), nullptr),
                  FailsWith(is_elsewhere ? FOVEAL_INVALID_VALUE : status, message));
      EXPECT_THAT(out.values, ::testing::Each(0));
    }
  }
}

TEST(CRefusals, NullPointers) {
  const auto is_refused = FailsWith(FOVEAL_INVALID_VALUE, "must not be null");
  const Floats x{{1}, {0}};
  const foveal_object* item = nullptr;
  const std::function<foveal_status(foveal_call*)> setters[]{
      [](auto* call) { return foveal_set_int(call, nullptr, 0); },
      [](auto* call) { return foveal_set_string(call, "in_fmt", nullptr); },
      [](auto* call) { return foveal_set_ints(call, "boxes", nullptr, 1); },
      [](auto* call) { return foveal_set_doubles(call, "boxes", nullptr, 1); },
      [](auto* call) { return foveal_set_tensor(call, "boxes", nullptr); },
      [](auto* call) { return foveal_set_tensors(call, "boxes", nullptr, 1); },
      [&](auto* call) { return foveal_set_ragged(call, "boxes", &x.tensor, nullptr); },
      [&](auto* call) { return foveal_set_sparse(call, "boxes", &x.tensor, nullptr, nullptr, 3); },
      [](auto* call) { return foveal_set_object(call, "boxes", nullptr); },
      [&](auto* call) { return foveal_set_objects(call, "boxes", &item, 1); },
      [](auto* call) { return foveal_unset(call, nullptr); },
      [](auto* call) { return foveal_set_out(call, nullptr, nullptr); },
      [](auto* call) { return foveal_plan(call, nullptr); },
  };
  for (const auto& setter : setters) {
    EXPECT_THAT(setter(to_xywh().get()), is_refused);
    EXPECT_THAT(setter(nullptr), is_refused);
  }
  foveal_call* call = nullptr;
  foveal_object* object = nullptr;
  const DLTensor* tensor = &x.tensor;
  for (const foveal_status status :
       {foveal_call_create(nullptr, &call), foveal_call_create("nms", nullptr),
        foveal_set_stream(nullptr, nullptr), foveal_run(nullptr, &object),
        foveal_get_tensor(nullptr, "out", &tensor), foveal_get_item(nullptr, 0, nullptr, &item),
        foveal_operators(nullptr), foveal_backends(nullptr), foveal_get_num_threads(nullptr),
        foveal_to(nullptr, {kDLCPU, 0}, nullptr, &object)}) {
    EXPECT_EQ(status, FOVEAL_INVALID_VALUE);
  }
  EXPECT_EQ(tensor, nullptr);
  EXPECT_EQ(foveal_length(nullptr), 0);
  foveal_call_free(nullptr);
  foveal_object_free(nullptr);
}

TEST(CRefusals, ANegativeCount) {
  EXPECT_THAT(foveal_set_ints(new_call("roi_align").get(), "output_size", nullptr, -1),
              FailsWith(FOVEAL_INVALID_VALUE, "count must be less than 2^31"));
}

TEST(CRefusals, EachThreadHasItsOwnMessageOfBoundedLength) {
  foveal_call* call = nullptr;
  foveal_call_create("mine", &call);
  std::thread([&] {
    EXPECT_STREQ(foveal_last_error(), "");
    foveal_call_create(std::string(100000, 'x').c_str(), &call);
    EXPECT_THAT(foveal_last_error(), ::testing::StartsWith("there is no operator 'xxx"));
  }).join();
  EXPECT_STREQ(foveal_last_error(), "there is no operator 'mine'");
}

}  // namespace
}  // namespace foveal::testing
