#pragma once

// What the neutral words of device/kernels/ mean to nvcc. opencl/dialect.cl is its twin.

#include <cstdint>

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

#define HAS_FLOAT64 1
// Without the second bound, ptxas spills registers to fit in one more group.
#define KERNEL __global__ void __launch_bounds__(GROUP_SIZE, 2)
#define FUNCTION [[maybe_unused]] __device__ __forceinline__
#define GLOBAL
#define SHARED __shared__
#define SHARED_POINTER
#define UNROLL _Pragma("unroll")
#define SYNC_GROUP() __syncthreads()

FUNCTION i64 group_index() { return blockIdx.x; }
FUNCTION i32 lane_index() { return static_cast<i32>(threadIdx.x); }

#define ATOMIC_MIN atomicMin
#define ATOMIC_MAX atomicMax
#define ATOMIC_OR atomicOr
#define ATOMIC_ADD atomicAdd

FUNCTION i32 count_bits(u64 word) { return __popcll(word); }
FUNCTION u32 bits_of_f32(f32 value) { return __float_as_uint(value); }
FUNCTION f32 f32_of_bits(u32 bits) { return __uint_as_float(bits); }
FUNCTION u64 bits_of_f64(f64 value) { return static_cast<u64>(__double_as_longlong(value)); }
FUNCTION f64 f64_of_bits(u64 bits) { return __longlong_as_double(static_cast<long long>(bits)); }
FUNCTION f32 divide_f32(f32 a, f32 b) { return __fdiv_rn(a, b); }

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
