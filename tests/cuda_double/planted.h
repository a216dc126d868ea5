#pragma once

// What the double's own tests share. Each shows right code passing before it plants a fault.

#include <cuda_runtime_api.h>
#include <gmock/gmock.h>

#include <numeric>
#include <vector>

#include "cuda_double/control.h"

#define EXPECT_OK(call) EXPECT_EQ(call, cudaSuccess)

/// A kernel of planted.cu. All take (int* data, int number).
const void* planted_kernel(const char* name);

namespace cuda_double {

inline cudaError_t launch(const char* name, int* data, int number, cudaStream_t stream = nullptr,
                          unsigned blocks = 1) {
  void* arguments[]{&data, &number};
  return cudaLaunchKernel(planted_kernel(name), dim3(blocks), dim3(256), arguments, 0, stream);
}

inline int* new_ints(size_t count = 256) {
  void* data = nullptr;
  EXPECT_OK(cudaMalloc(&data, count * sizeof(int)));
  return static_cast<int*>(data);
}

/// 0, 1, 2 and so on, ready for any stream.
inline int* counting_ints(size_t count = 256) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), 0);
  int* data = new_ints(count);
  EXPECT_OK(cudaMemcpyAsync(data, values.data(), count * sizeof(int), cudaMemcpyHostToDevice));
  EXPECT_OK(cudaStreamSynchronize(nullptr));
  return data;
}

inline int read(const int* address, cudaStream_t stream = nullptr) {
  int value = -1;
  EXPECT_OK(cudaMemcpyAsync(&value, address, sizeof(value), cudaMemcpyDeviceToHost, stream));
  return value;
}

/// Runs all queued work. The wait must fail if, and only if, there is a fault.
inline std::string fault_after_waiting() {
  const cudaError_t status = cudaDeviceSynchronize();
  std::string fault = take_fault();
  EXPECT_EQ(cudaGetErrorString(status), fault.empty() ? "no error" : fault);
  return fault;
}

}  // namespace cuda_double
