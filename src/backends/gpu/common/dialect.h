#pragma once

// The kernels' dialect, for nvcc and for the host compiler. prelude.cl describes it.

#include "math/all.h"

#define GLOBAL
#define SHARED_POINTER

namespace foveal::gpu {

using i8 = int8_t;
using i16 = int16_t;
using i32 = int32_t;
using i64 = int64_t;
using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using f32 = float;
using f64 = double;

#ifdef __CUDACC__

// A template, so that only the variants that a kernel lists are compiled. Without the second bound,
// ptxas spills registers to fit one more block on a multiprocessor.
#define KERNEL                  \
  template <int SPECIALIZATION> \
  __global__ void __launch_bounds__(BLOCK_THREADS, 2)
#define SHARED __shared__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#define SYNC_THREADS() __syncthreads()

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

#else

// A launcher includes its .cl file inside this namespace, and so sees the kernels' parameters,
// structs and constants. The bodies are type-checked, and never run. The functions that they call
// still need definitions, because Clang emits every kernel that its debug information names.

#define VARIANT ALL_VARIANTS
#define SPECIALIZATION 0
#define KERNEL inline void
#define SHARED
#define UNROLL
#define NO_UNROLL

using Flag = bool;

inline i64 block_index() { return 0; }
inline i32 thread_index() { return 0; }
inline void SYNC_THREADS() {}
inline i32 count_bits(u64) { return 0; }
inline f32 f32_of_f16(u16) { return 0; }
inline u16 f16_of_f32(f32) { return 0; }
inline i32 atomicAdd(i32*, i32) { return 0; }
inline u32 atomicAdd(u32*, u32) { return 0; }
inline i32 atomicMax(i32*, i32) { return 0; }
inline u32 atomicMin(u32*, u32) { return 0; }
inline u32 atomicOr(u32*, u32) { return 0; }

#include "backends/gpu/common/prelude.cl"

#endif

}  // namespace foveal::gpu
