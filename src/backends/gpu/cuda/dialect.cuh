#pragma once

// The kernels' dialect, for nvcc. ../common/prelude.cl describes it.

#include "backends/gpu/common/number_types.h"
#include "math/all.h"

// A template, so that only the variants that a kernel lists are compiled. Without the second bound,
// ptxas spills registers to fit one more block on a multiprocessor.
#define KERNEL       \
  template <int = 0> \
  __global__ void __launch_bounds__(BLOCK_THREADS, 2)
#define GLOBAL
#define SHARED __shared__
#define SHARED_POINTER
#define UNROLL _Pragma("unroll")
#define SYNC_THREADS() __syncthreads()

#define ATOMIC_MIN atomicMin
#define ATOMIC_MAX atomicMax
#define ATOMIC_OR atomicOr
#define ATOMIC_ADD atomicAdd

namespace foveal::gpu {

using Flag = i32;

FUNCTION i64 block_index() { return blockIdx.x; }
FUNCTION i32 thread_index() { return static_cast<i32>(threadIdx.x); }
FUNCTION i32 count_bits(u64 word) { return __popcll(word); }

// cuda_fp16.h would take longer to compile than the kernels.
FUNCTION f32 f32_of_f16(u16 bits) {
  f32 value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

FUNCTION u16 f16_of_f32(f32 value) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

}  // namespace foveal::gpu
