// The double finds each kind of fault in a kernel or its launch.

#include <bit>
#include <cmath>

#include "backends/gpu/driver.h"
#include "cuda_double/host_parameters.h"
#include "cuda_double/kernel.h"
#include "cuda_double/planted.h"

namespace cuda_double {
namespace {

using testing::HasSubstr;

TEST(Kernels, PlantedFaultsAreFound) {
  const std::pair<const char*, const char*> faults[]{
      {"read_without_barrier", "a missing barrier"},
      {"overwrite_without_barrier", "a missing barrier"},
      {"read_during_atomics", "a missing barrier"},
      {"return_before_barrier", "a divergent barrier"},
      {"split_between_barriers", "a divergent barrier"},
      {"load_misaligned", "a misaligned access"},
      {"read_past_the_end", "a read out of bounds"},
      {"write_before_the_start", "a write out of bounds"},
      {"index_past_shared", "out of an array's bounds"},
      {"read_unwritten_shared", "shared memory that nothing wrote"},
  };
  for (const auto& [kernel, fault] : faults) {
    int* data = counting_ints(3 * 256);
    EXPECT_OK(launch(kernel, data, 0, nullptr, 3));
    EXPECT_EQ(fault_after_waiting(), "");
    EXPECT_OK(launch(kernel, data, 1, nullptr, 3));
    EXPECT_THAT(fault_after_waiting(), AllOf(HasSubstr(fault), HasSubstr(kernel)));
  }
}

TEST(Kernels, NewMemoryIsPoisoned) {
  int* data = new_ints();
  EXPECT_TRUE(std::isnan(std::bit_cast<float>(read(data))));
  EXPECT_OK(cudaMemsetAsync(data, 0, 256 * sizeof(int) - 1));
  int* copy = counting_ints();
  EXPECT_OK(cudaMemcpyAsync(copy, data, 256 * sizeof(int), cudaMemcpyDeviceToDevice));
  for (int* unfinished : {data, copy}) {
    EXPECT_OK(launch("add", unfinished, 1));
    EXPECT_THAT(fault_after_waiting(), HasSubstr("global memory that nothing wrote by thread 255"));
  }
}

TEST(Kernels, OnlyTheirDevicesMemoryIsInReach) {
  std::vector<int> pageable(256);
  EXPECT_OK(launch("add", pageable.data(), 1));
  EXPECT_THAT(fault_after_waiting(), HasSubstr("memory that is no device's"));

  void* pinned = nullptr;
  EXPECT_OK(cudaHostAlloc(&pinned, 256 * sizeof(int), cudaHostAllocMapped));
  EXPECT_OK(launch("add", static_cast<int*>(pinned), 1));
  EXPECT_EQ(fault_after_waiting(), "");

  int* data = counting_ints();
  EXPECT_OK(cudaSetDevice(1));
  EXPECT_OK(launch("add", data, 1));
  EXPECT_THAT(fault_after_waiting(), HasSubstr("another device's memory"));
  EXPECT_OK(cudaSetDevice(0));

  EXPECT_OK(cudaFree(data));
  EXPECT_OK(launch("add", data, 1));
  EXPECT_THAT(fault_after_waiting(), HasSubstr("out of bounds"));
}

TEST(Kernels, BlocksAndThreadsRunOutOfOrder) {
  constexpr int kBlocks = 20;
  int* data = counting_ints(1 + kBlocks * 256);
  EXPECT_OK(launch("take_tickets", data, 0, nullptr, kBlocks));
  std::vector<int> blocks(kBlocks);
  std::vector<int> threads(256);
  for (int i = 0; i < kBlocks; ++i) blocks[i] = read(data + 1 + i * 256) / 256;
  for (int i = 0; i < 256; ++i) threads[i] = read(data + 1 + i) % 256;
  for (std::vector<int>* order : {&blocks, &threads}) {
    EXPECT_FALSE(std::is_sorted(order->begin(), order->end()));
    std::sort(order->begin(), order->end());
    EXPECT_EQ(std::unique(order->begin(), order->end()), order->end());
  }
}

TEST(Kernels, AFaultThatNoTestTakesFailsTheProcess) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto ignore_a_fault = [] {
    launch("add", new_ints(), 1);
    cudaDeviceSynchronize();
    std::exit(0);
  };
  EXPECT_EXIT(ignore_a_fault(), testing::ExitedWithCode(1), "nothing wrote");
}

TEST(Launches, BadOnesAreRefused) {
  int* data = counting_ints();
  EXPECT_EQ(launch("add", data, 1, nullptr, 0), cudaErrorInvalidConfiguration);
  void* too_few[]{&data, nullptr};
  EXPECT_EQ(cudaLaunchKernel(planted_kernel("add"), dim3(1), dim3(256), too_few, 0, nullptr),
            cudaErrorInvalidValue);
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidValue);
  EXPECT_OK(cudaGetLastError());
}

std::vector<size_t> device_sizes(const void* code) {
  const auto& kernel = *static_cast<const Kernel*>(code);
  return {kernel.parameter_sizes, kernel.parameter_sizes + kernel.parameter_count};
}

// cudaLaunchKernel gets no sizes: it copies as many bytes as the device's code expects.
TEST(Launches, TheHostAndTheDeviceAgreeOnEachArgumentsSize) {
  const auto declared = host_parameters();
  ASSERT_FALSE(foveal::cuda::kernel_entries().empty());
  for (const auto& [kernel, code] : foveal::cuda::kernel_entries()) {
    EXPECT_EQ(device_sizes(code), declared.at(kernel.name)) << kernel.name;
  }
}

TEST(Launches, ADeclarationOfOtherSizesDisagrees) {
  const std::vector<size_t> sizes = device_sizes(planted_kernel("add"));
  EXPECT_EQ(sizes, host_sizes(+[](int*, bool) {}));
  EXPECT_NE(sizes, host_sizes(+[](int*, int64_t) {}));
  EXPECT_NE(sizes, host_sizes(+[](int*, int, int) {}));
}

}  // namespace
}  // namespace cuda_double
