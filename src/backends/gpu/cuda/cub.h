#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

// CUB's scan and sort. With a null `scratch`, they only set `bytes` to how much they need.

namespace foveal::cuda {

cudaError_t cub_scan(void* scratch, size_t& bytes, int32_t* values, int count, cudaStream_t stream);

cudaError_t cub_sort(void* scratch, size_t& bytes, const uint64_t* keys, const int32_t* values,
                     uint64_t* sorted_keys, int32_t* sorted_values, int count, cudaStream_t stream);

}  // namespace foveal::cuda
