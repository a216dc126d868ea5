// Kernels that are right unless `planted` is set. `data` has 256 values for each block.

#include <cstring>

namespace {

struct alignas(16) Four {
  int at[4];
};

__device__ __forceinline__ int& own(int* data) { return data[blockIdx.x * 256 + threadIdx.x]; }

__global__ void read_without_barrier(int* data, int planted) {
  __shared__ int tile[256];
  tile[threadIdx.x] = 0;
  __syncthreads();
  tile[threadIdx.x] = own(data);
  if (!planted) __syncthreads();
  own(data) = tile[255 - threadIdx.x];
}

__global__ void overwrite_without_barrier(int* data, int planted) {
  __shared__ unsigned char tile[256];
  tile[threadIdx.x] = 1;
  __syncthreads();
  const int neighbour = tile[threadIdx.x ^ 1];
  if (!planted) __syncthreads();
  tile[threadIdx.x] = 2;
  own(data) = neighbour + tile[threadIdx.x];
}

__global__ void read_during_atomics(int* data, int planted) {
  __shared__ int count;
  if (threadIdx.x == 0) count = 0;
  __syncthreads();
  atomicAdd(&count, 1);
  if (!planted) __syncthreads();
  own(data) = count;
}

__global__ void return_before_barrier(int* data, int planted) {
  if (planted && threadIdx.x == 77) return;
  __syncthreads();
  own(data) = 1;
}

__global__ void split_between_barriers(int* data, int planted) {
  if (planted && threadIdx.x % 2 == 0) {
    __syncthreads();
  } else {
    __syncthreads();
  }
  own(data) = 1;
}

__global__ void load_misaligned(int* data, int planted) {
  if (threadIdx.x > 0) return;
  const Four four = *reinterpret_cast<Four*>(&own(data) + (planted ? 2 : 4));
  own(data) = four.at[0];
}

__global__ void read_past_the_end(int* data, int planted) {
  if (threadIdx.x == 0) own(data) = data[gridDim.x * 256 - 1 + planted];
}

__global__ void write_before_the_start(int* data, int planted) { (&own(data))[-planted] = 1; }

__global__ void index_past_shared(int* data, int planted) {
  __shared__ int tile[256];
  tile[threadIdx.x + planted] = own(data);
  __syncthreads();
  own(data) = tile[255];
}

/// What an earlier block left there does not count.
__global__ void read_unwritten_shared(int* data, int planted) {
  __shared__ int value;
  if (threadIdx.x == 0 && !(planted && blockIdx.x == 2)) value = own(data);
  __syncthreads();
  own(data) = value;
}

__global__ void add(int* data, int amount) { own(data) += amount; }

__global__ void take_tickets(int* data, int /*unused*/) {
  data[1 + atomicAdd(data, 1)] = static_cast<int>(blockIdx.x * 256 + threadIdx.x);
}

}  // namespace

// This is host code, whose accesses are not for the double to check.
[[gnu::no_sanitize_thread]] const void* planted_kernel(const char* name) {
  const void* const all[]{CODE_OF(read_without_barrier),
                          CODE_OF(overwrite_without_barrier),
                          CODE_OF(read_during_atomics),
                          CODE_OF(return_before_barrier),
                          CODE_OF(split_between_barriers),
                          CODE_OF(load_misaligned),
                          CODE_OF(read_past_the_end),
                          CODE_OF(write_before_the_start),
                          CODE_OF(index_past_shared),
                          CODE_OF(read_unwritten_shared),
                          CODE_OF(add),
                          CODE_OF(take_tickets)};
  for (const void* code : all) {
    if (std::strcmp(static_cast<const cuda_double::Kernel*>(code)->name, name) == 0) return code;
  }
  return nullptr;
}
