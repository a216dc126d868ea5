#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "backends/gpu/cuda/cub.h"

namespace foveal::cuda {

cudaError_t cub_scan(void* scratch, size_t& bytes, int32_t* values, int count,
                     cudaStream_t stream) {
  return cub::DeviceScan::ExclusiveSum(scratch, bytes, values, values, count, stream);
}

cudaError_t cub_sort(void* scratch, size_t& bytes, const uint64_t* keys, const int32_t* values,
                     uint64_t* sorted_keys, int32_t* sorted_values, int count,
                     cudaStream_t stream) {
  return cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, sorted_keys, values, sorted_values,
                                         count, 0, 64, stream);
}

}  // namespace foveal::cuda
