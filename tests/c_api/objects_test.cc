// The C API's results and their lifetimes. tests/python/test_c_api.py compares their values.

#include <thread>

#include "c_api/support.h"
#include "ops/description.h"

namespace foveal::testing {
namespace {

using ::testing::ElementsAre;

std::vector<float> first_box(const DLTensor& tensor) {
  const auto* const values = static_cast<const float*>(tensor.data);
  return {values, values + 4};
}

TEST(CObjects, EveryOperatorCanBeCalledAndNamesItsOutputs) {
  foveal_object* listed = nullptr;
  ASSERT_EQ(foveal_operators(&listed), FOVEAL_OK);
  const ObjectPointer all(listed);
  for (const ops::Description& op : ops::operators()) {
    const std::string name(op.name);
    EXPECT_THAT(foveal_run(new_call(name.c_str()).get(), nullptr),
                FailsWith(FOVEAL_MISSING_ARGUMENT, name + ": "));
    const foveal_object* entry = nullptr;
    const foveal_object* outputs = nullptr;
    foveal_get_object(listed, name.c_str(), &entry);
    EXPECT_EQ(foveal_get_object(entry, "outputs", &outputs), FOVEAL_OK) << name;
    if (op.with_arguments != nullptr && op.outputs != ops::kOnePerMap) {
      EXPECT_EQ(foveal_length(outputs), op.outputs) << name << " needs output_names";
    }
  }
}

TEST(CObjects, ATensorIsReadThroughItsOffsetAndACopyOfItsShapeAndStrides) {
  Floats boxes{{1, 4}, {8, 4, 2, 1}};
  int64_t backwards[]{0, -1};
  boxes.tensor.strides = backwards;
  boxes.tensor.byte_offset = 3 * sizeof(float);
  const CallPointer call = to_xywh();
  foveal_set_tensor(call.get(), "boxes", &boxes.tensor);
  backwards[1] = boxes.shape[1] = 99;
  const ObjectPointer result = result_of(call);
  const DLTensor* out = nullptr;
  ASSERT_EQ(foveal_get_tensor(result.get(), "out", &out), FOVEAL_OK);
  EXPECT_THAT(first_box(*out), ElementsAre(1, 2, 3, 6));
}

TEST(CObjects, AnExportAndACallOutliveTheObject) {
  const Floats boxes{{1, 4}, {1, 2, 4, 8}};
  const CallPointer call = to_xywh();
  foveal_set_tensor(call.get(), "boxes", &boxes.tensor);
  DLManagedTensor* once = nullptr;
  ASSERT_EQ(foveal_export_tensor(result_of(call).get(), "out", &once), FOVEAL_OK);
  foveal_set_object(call.get(), "boxes", result_of(call).get());
  DLManagedTensor* twice = nullptr;
  ASSERT_EQ(foveal_export_tensor(result_of(call).get(), "out", &twice), FOVEAL_OK);
  EXPECT_THAT(first_box(once->dl_tensor), ElementsAre(1, 2, 3, 6));
  EXPECT_THAT(first_box(twice->dl_tensor), ElementsAre(1, 2, 2, 4));
  EXPECT_THAT(std::vector(once->dl_tensor.shape, once->dl_tensor.shape + 2), ElementsAre(1, 4));
  once->deleter(once);
  twice->deleter(twice);
}

TEST(CObjects, AnOutIsBorrowedUntilItIsTakenBack) {
  const Floats boxes{{1, 4}, {1, 2, 4, 8}};
  const Floats out{{1, 4}, {0, 0, 0, 0}};
  const CallPointer call = to_xywh();
  foveal_set_tensor(call.get(), "boxes", &boxes.tensor);
  foveal_set_out(call.get(), "out", &out.tensor);
  DLManagedTensor* exported = nullptr;
  EXPECT_THAT(foveal_export_tensor(result_of(call).get(), "out", &exported),
              FailsWith(FOVEAL_INVALID_VALUE, "only a tensor that foveal allocated"));
  EXPECT_THAT(out.values, ElementsAre(1, 2, 3, 6));
  foveal_set_out(call.get(), "out", nullptr);
  ASSERT_EQ(foveal_export_tensor(result_of(call).get(), "out", &exported), FOVEAL_OK);
  EXPECT_NE(exported->dl_tensor.data, out.tensor.data);
  exported->deleter(exported);
}

TEST(CObjects, AGetterChecksTheNameAndTheKind) {
  const CallPointer call = new_call("yolo.preset");
  foveal_set_string(call.get(), "name", "yolox");
  const ObjectPointer preset = result_of(call);
  int64_t number = 0;
  EXPECT_EQ(foveal_get_int(preset.get(), "num_classes", &number), FOVEAL_OK);
  EXPECT_EQ(number, 80);
  EXPECT_THAT(foveal_get_int(preset.get(), "classes", &number),
              FailsWith(FOVEAL_UNKNOWN_NAME, "no field 'classes'. The object has name, size"));
  EXPECT_EQ(number, 0);
  EXPECT_THAT(foveal_get_int(preset.get(), "size", &number),
              FailsWith(FOVEAL_INVALID_TYPE, "size: expected int, got ints"));
  const int64_t* sides = nullptr;
  EXPECT_EQ(foveal_get_ints(preset.get(), "size", &sides, nullptr), FOVEAL_INVALID_VALUE);
  const foveal_object* item = nullptr;
  EXPECT_THAT(foveal_get_item(preset.get(), foveal_length(preset.get()), nullptr, &item),
              FailsWith(FOVEAL_INVALID_VALUE, "index must be less than"));
}

TEST(CObjects, ThreadsShareACall) {
  const Floats boxes{{1, 4}, {1, 2, 4, 8}};
  const CallPointer call = to_xywh();
  foveal_set_tensor(call.get(), "boxes", &boxes.tensor);
  const auto run = [&] {
    for (int round = 0; round < 50; ++round) {
      const ObjectPointer result = result_of(call);
      const DLTensor* out = nullptr;
      ASSERT_EQ(foveal_get_tensor(result.get(), "out", &out), FOVEAL_OK);
      ASSERT_THAT(first_box(*out), ElementsAre(1, 2, 3, 6));
    }
  };
  std::thread threads[]{std::thread(run), std::thread(run), std::thread(run)};
  for (std::thread& thread : threads) thread.join();
}

}  // namespace
}  // namespace foveal::testing
