// A caller's own OpenCL queue: work goes there, and calls of known size do not wait for it.

#if FOVEAL_HAS_OPENCL

#include <future>

#include "backends/gpu/opencl/devices.h"
#include "foveal/foveal.h"
#include "support/checks.h"

namespace foveal::testing {
namespace {

using opencl::check;

constexpr Device kDevice{DeviceType::OpenCl, 0};

class OpenClQueue : public ::testing::Test {
 protected:
  void SetUp() override {
    for (const BackendInfo& info : describe_backends()) {
      if (info.name == "opencl" && !info.available) GTEST_SKIP() << info.detail;
    }
    cl_device_id device = opencl::find_devices()[0].id;
    cl_int status = CL_SUCCESS;
    owner = OPENCL(clCreateContext)(nullptr, 1, &device, nullptr, nullptr, &status);
    check(status, "clCreateContext");
    queue = OPENCL(clCreateCommandQueue)(owner, device, 0, &status);
    check(status, "clCreateCommandQueue");
  }

  cl_context owner = nullptr;
  cl_command_queue queue = nullptr;
};

TEST_F(OpenClQueue, CallsOfKnownSizeReturnWhileTheQueueIsHeldUp) {
  const Context context{.stream = queue, .check_values = false};
  const auto sent = [&](const Dims& shape, double high) {
    return to(context, Array::random(shape, DType::Float32, Placement::Dense, 1, 0, high), kDevice);
  };
  const Tensor x = sent({2, 3, 9, 9}, 1);
  const Tensor corners = sent({30, 4}, 12);
  const Tensor scores = sent({30}, 1);
  const Tensor rows = sent({2, 40, 7}, 1);
  const ConstView head = rows;
  const Tensor points = sent({50, 4}, 4);
  const Tensor weight = sent({3, 3, 3, 4, 2}, 1);
  const Array offsets = Array::of({3}, {0, 11, 30}, DType::Int32);
  const Array sizes = Array::of({2, 2}, {9, 9, 5, 7});
  const Array one = Array::of({}, {1});
  const RaggedView boxes(corners, offsets);
  const SparseTensor sites =
      sparse::voxelize(context, points, {{1, 1, 1}, {0, 0, 0, 4, 4, 4}}).tensor;
  const sparse::Rulebook book = sparse::rulebook(context, sites, {.kernel_size = {3}});
  const auto run = [&] {
    const Tensor pooled = roi_align(context, x, boxes, {2});
    return std::vector{
        box_clip(context, boxes, sizes).values,
        yolo_decode(context, rows, one, one, one),
        roi_align_backward(context, pooled, boxes, x.shape(), {}),
        im2sequence(context, x, {.kernel_size = 3, .sizes = sizes}).values,
        nms_padded(context, boxes, scores, {.max_detections = 5}).indices,
        yolo::postprocess_padded(context, {&head, 1}, yolo::preset("yolov5", 64, 2)).boxes,
        sparse::max_pool(context, sites, book).values,
        sparse::conv(context, sites, book, weight).values};
  };
  const std::vector<Tensor> expected = run();

  cl_int status = CL_SUCCESS;
  cl_event gate = OPENCL(clCreateUserEvent)(owner, &status);
  check(status, "clCreateUserEvent");
  check(OPENCL(clEnqueueBarrierWithWaitList)(queue, 1, &gate, nullptr), "the barrier");
  auto pending = std::async(std::launch::async, run);
  // The limit only turns a deadlock into a failure.
  EXPECT_EQ(pending.wait_for(std::chrono::minutes(5)), std::future_status::ready);
  check(OPENCL(clSetUserEventStatus)(gate, CL_COMPLETE), "clSetUserEventStatus");
  const std::vector<Tensor> got = pending.get();
  const auto fetch = [&](const Tensor& result) { return bytes_in(to(context, result, Device{})); };
  for (size_t i = 0; i < got.size(); ++i) {
    EXPECT_TRUE(fetch(got[i]) == fetch(expected[i])) << "result " << i;
  }
}

TEST_F(OpenClQueue, RefusesArraysOfAnotherContext) {
  const Tensor boxes = to({}, Array::of({1, 4}, {0, 0, 1, 1}), kDevice);
  EXPECT_REFUSED(box_clip({.stream = queue}, boxes, Array::of({2}, {9, 9})),
                 {"box_clip", "OpenCL context"});
}

}  // namespace
}  // namespace foveal::testing

#endif
