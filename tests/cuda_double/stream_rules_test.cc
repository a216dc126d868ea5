// The double keeps CUDA's rules for streams, graphs and devices, and promises no more than they do.

#include <cstdlib>
#include <thread>

#include "cuda_double/planted.h"

namespace cuda_double {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

cudaStream_t new_stream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream = nullptr;
  EXPECT_OK(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}

cudaEvent_t recorded_on(cudaStream_t stream) {
  cudaEvent_t event = nullptr;
  EXPECT_OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  EXPECT_OK(cudaEventRecord(event, stream));
  return event;
}

/// Whether a read on one stream sees an earlier write on another.
bool is_ordered(cudaStream_t writer, cudaStream_t reader) {
  int* data = counting_ints();
  EXPECT_OK(launch("add", data, 1, writer));
  return read(data, reader) == 1;
}

TEST(Streams, OnlyTheLegacyStreamIsOrderedWithOthers) {
  cudaStream_t blocking = new_stream(cudaStreamDefault);
  cudaStream_t independent = new_stream();
  EXPECT_TRUE(is_ordered(independent, independent));
  EXPECT_TRUE(is_ordered(blocking, nullptr));
  EXPECT_TRUE(is_ordered(cudaStreamLegacy, blocking));
  EXPECT_TRUE(is_ordered(cudaStreamPerThread, nullptr));
  EXPECT_FALSE(is_ordered(independent, nullptr));
  EXPECT_FALSE(is_ordered(nullptr, independent));
  EXPECT_FALSE(is_ordered(blocking, cudaStreamPerThread));
}

TEST(Streams, AnEventOrdersOnlyTheWorkBeforeIt) {
  cudaStream_t writer = new_stream();
  cudaStream_t reader = new_stream();
  int* data = counting_ints();
  EXPECT_OK(launch("add", data, 1, writer));
  cudaEvent_t event = recorded_on(writer);
  EXPECT_OK(launch("add", data, 10, writer));
  EXPECT_EQ(cudaEventQuery(event), cudaErrorNotReady);
  EXPECT_EQ(read(data, reader), 0);
  EXPECT_OK(cudaStreamWaitEvent(reader, event));
  EXPECT_EQ(read(data, reader), 1);
  EXPECT_OK(cudaEventQuery(event));
}

TEST(Streams, OnlyPageableMemoryIsDoneWithOnReturn) {
  int* data = counting_ints();
  int pageable = 0;
  void* pinned = nullptr;
  EXPECT_OK(cudaHostAlloc(&pinned, sizeof(int), cudaHostAllocDefault));
  for (int* source : {&pageable, static_cast<int*>(pinned)}) {
    *source = 5;
    EXPECT_OK(cudaMemcpyAsync(data, source, sizeof(int), cudaMemcpyHostToDevice));
    *source = 6;
    EXPECT_EQ(read(data), source == pinned ? 6 : 5);
  }
  EXPECT_EQ(cudaMemcpyAsync(data + 256, &pageable, 1, cudaMemcpyHostToDevice),
            cudaErrorInvalidValue);
  EXPECT_EQ(cudaMemcpyAsync(data, &pageable, 1, cudaMemcpyDeviceToHost), cudaErrorInvalidValue);
}

TEST(Streams, ANewOneTakesTheHandleOfADestroyedOne) {
  cudaStream_t old = new_stream();
  unsigned long long old_id = 0;
  EXPECT_OK(cudaStreamGetId(old, &old_id));
  int* data = counting_ints();
  EXPECT_OK(launch("add", data, 1, old));
  EXPECT_OK(cudaStreamDestroy(old));
  EXPECT_EQ(launch("add", data, 1, old), cudaErrorInvalidResourceHandle);
  EXPECT_THAT(take_fault(), HasSubstr("does not exist"));

  ASSERT_EQ(new_stream(), old);
  unsigned long long id = old_id;
  EXPECT_OK(cudaStreamGetId(old, &id));
  EXPECT_NE(id, old_id);
  EXPECT_EQ(read(data, old), 0);
  EXPECT_OK(cudaDeviceSynchronize());
  EXPECT_EQ(read(data, old), 1);
}

TEST(Counts, EachCallIsListedOnce) {
  take_calls();
  int* data = new_ints();
  EXPECT_OK(cudaMemsetAsync(data, 0, 256 * sizeof(int)));
  EXPECT_OK(launch("add", data, 1));
  read(data);
  EXPECT_OK(cudaStreamSynchronize(nullptr));  // The copy has already waited.
  EXPECT_OK(cudaStreamSynchronize(nullptr));
  EXPECT_OK(cudaFree(data));
  const Calls calls = take_calls();
  EXPECT_THAT(calls.allocations, ElementsAre("1024"));
  EXPECT_THAT(calls.launches, ElementsAre("add"));
  EXPECT_THAT(calls.copies, ElementsAre("cudaMemsetAsync", "cudaMemcpyAsync"));
  EXPECT_THAT(calls.waits, ElementsAre("cudaMemcpyAsync", "cudaStreamSynchronize", "cudaFree"));
}

class Graphs : public testing::Test {
 protected:
  /// What cudaStreamEndCapture says after a launch and `body`.
  cudaError_t capture(const std::function<void()>& body,
                      cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal) {
    EXPECT_OK(cudaStreamBeginCapture(stream, mode));
    EXPECT_OK(launch("add", data, 1, stream));
    body();
    return cudaStreamEndCapture(stream, &graph);
  }

  cudaStream_t stream = new_stream(cudaStreamDefault);
  cudaStream_t other = new_stream();
  int* data = counting_ints();
  cudaGraph_t graph = nullptr;
};

TEST_F(Graphs, WorkRunsOnEachReplayAndNotBefore) {
  ASSERT_EQ(capture([&] {
              EXPECT_OK(cudaStreamWaitEvent(other, recorded_on(stream)));
              EXPECT_OK(launch("add", data, 10, other));
              EXPECT_OK(cudaStreamWaitEvent(stream, recorded_on(other)));
            }),
            cudaSuccess);
  EXPECT_OK(cudaDeviceSynchronize());
  EXPECT_EQ(read(data), 0);
  cudaGraphExec_t executable = nullptr;
  EXPECT_OK(cudaGraphInstantiateWithFlags(&executable, graph));
  for (int replay = 0; replay < 2; ++replay) EXPECT_OK(cudaGraphLaunch(executable, other));
  EXPECT_EQ(read(data, other), 22);
}

TEST_F(Graphs, ACallThatCannotBeCapturedSpoilsTheCapture) {
  cudaEvent_t earlier = recorded_on(other);
  void* memory = nullptr;
  const std::pair<std::function<cudaError_t()>, cudaError_t> calls[]{
      {[&] { return cudaStreamSynchronize(stream); }, cudaErrorStreamCaptureUnsupported},
      {[&] { return cudaStreamSynchronize(other); }, cudaErrorStreamCaptureUnsupported},
      {[&] { return cudaDeviceSynchronize(); }, cudaErrorStreamCaptureUnsupported},
      {[&] { return cudaMalloc(&memory, 1); }, cudaErrorStreamCaptureUnsupported},
      {[&] { return cudaFree(data); }, cudaErrorStreamCaptureUnsupported},
      {[&] { return cudaEventQuery(recorded_on(stream)); }, cudaErrorCapturedEvent},
      {[&] { return cudaStreamWaitEvent(stream, earlier); }, cudaErrorStreamCaptureIsolation},
      {[&] { return launch("add", data, 1, nullptr); }, cudaErrorStreamCaptureImplicit},
  };
  for (const auto& call : calls) {
    EXPECT_EQ(capture([&] { EXPECT_EQ(call.first(), call.second); }),
              cudaErrorStreamCaptureInvalidated);
  }
  EXPECT_EQ(capture([&] {
              EXPECT_OK(cudaStreamWaitEvent(other, recorded_on(stream)));
              EXPECT_OK(launch("add", data, 1, other));
            }),
            cudaErrorStreamCaptureUnjoined);
  EXPECT_EQ(cudaStreamBeginCapture(nullptr, cudaStreamCaptureModeGlobal),
            cudaErrorStreamCaptureUnsupported);
}

TEST_F(Graphs, TheModesSayWhoMayAllocate) {
  const auto elsewhere = [](cudaStreamCaptureMode mode) {
    return [mode] {
      std::thread([own = mode]() mutable {
        void* memory = nullptr;
        cudaThreadExchangeStreamCaptureMode(&own);
        cudaMalloc(&memory, 1);
      }).join();
    };
  };
  EXPECT_EQ(capture(elsewhere(cudaStreamCaptureModeGlobal)), cudaErrorStreamCaptureInvalidated);
  EXPECT_OK(capture(elsewhere(cudaStreamCaptureModeRelaxed)));
  EXPECT_OK(capture(elsewhere(cudaStreamCaptureModeGlobal), cudaStreamCaptureModeThreadLocal));
}

TEST_F(Graphs, AUserObjectLastsUntilTheLastReplayHasRun) {
  ASSERT_EQ(capture([] {}), cudaSuccess);
  bool is_destroyed = false;
  cudaUserObject_t object = nullptr;
  const auto destroy = [](void* flag) { *static_cast<bool*>(flag) = true; };
  EXPECT_OK(
      cudaUserObjectCreate(&object, &is_destroyed, destroy, 1, cudaUserObjectNoDestructorSync));
  EXPECT_OK(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
  cudaGraphExec_t executable = nullptr;
  EXPECT_OK(cudaGraphInstantiateWithFlags(&executable, graph));
  EXPECT_OK(cudaGraphLaunch(executable, stream));
  EXPECT_OK(cudaGraphDestroy(graph));
  EXPECT_OK(cudaGraphExecDestroy(executable));
  EXPECT_FALSE(is_destroyed);
  EXPECT_OK(cudaStreamSynchronize(stream));
  EXPECT_TRUE(is_destroyed);
}

TEST(Devices, AStreamBelongsToOne) {
  cudaStream_t stream = new_stream();
  int* data = counting_ints();
  EXPECT_OK(cudaSetDevice(1));
  EXPECT_EQ(launch("add", data, 1, stream), cudaErrorInvalidResourceHandle);
  EXPECT_EQ(cudaSetDevice(2), cudaErrorInvalidDevice);
  EXPECT_OK(cudaSetDevice(0));
}

/// Runs in a new process, whose driver has not started.
void use_an_old_second_device() {
  setenv("CUDA_DOUBLE_DEVICES", "90 70", 1);
  EXPECT_OK(cudaSetDevice(1));
  EXPECT_EQ(launch("add", counting_ints(), 1), cudaErrorNoKernelImageForDevice);
  EXPECT_TRUE(cuda_double_has_context(1));
  EXPECT_FALSE(cuda_double_has_context(0));
  EXPECT_OK(cudaSetDevice(0));
  EXPECT_TRUE(cuda_double_has_context(0));
  EXPECT_OK(launch("add", counting_ints(), 1));
  std::exit(testing::Test::HasFailure() ? 1 : 0);
}

TEST(Devices, EachHasItsOwnContextAndKernels) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(use_an_old_second_device(), testing::ExitedWithCode(0), "");
}

TEST(Devices, NoneWorksAfterAFork) {
  GTEST_FLAG_SET(death_test_style, "fast");
  EXPECT_OK(cudaSetDevice(0));
  EXPECT_EXIT(_exit(cudaSetDevice(0)), testing::ExitedWithCode(cudaErrorInitializationError), "");
}

}  // namespace
}  // namespace cuda_double
