// The kernels' dialect, for OpenCL C 1.2. ../common/prelude.cl describes it.

#pragma OPENCL FP_CONTRACT OFF

typedef char i8;
typedef short i16;
typedef int i32;
typedef long i64;
typedef uchar u8;
typedef ushort u16;
typedef uint u32;
typedef ulong u64;
typedef float f32;
typedef int Flag;

#define KERNEL __kernel __attribute__((reqd_work_group_size(BLOCK_THREADS, 1, 1))) void
#define FUNCTION static inline __attribute__((always_inline))
#define GLOBAL __global
#define SHARED __local
#define SHARED_POINTER __local
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#define SYNC_THREADS() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

#define block_index() ((i64)get_group_id(0))
#define thread_index() ((i32)get_local_id(0))

#define atomicMin atomic_min
#define atomicMax atomic_max
#define atomicOr atomic_or
#define atomicAdd atomic_add

FUNCTION i32 count_bits(u64 word) { return (i32)popcount(word); }
FUNCTION u32 bits_of_f32(f32 value) { return as_uint(value); }
FUNCTION f32 f32_of_bits(u32 bits) { return as_float(bits); }

#if HAS_FLOAT64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
FUNCTION u64 bits_of_f64(f64 value) { return as_ulong(value); }
FUNCTION f64 f64_of_bits(u64 bits) { return as_double(bits); }
#endif

#if HAS_EXACT_DIVISION
FUNCTION f32 divide_f32(f32 a, f32 b) { return a / b; }
#else
// Rounding twice is harmless from this many bits. Volatile keeps the quotient from being narrowed.
FUNCTION f32 divide_f32(f32 a, f32 b) {
  volatile f64 quotient = (f64)a / (f64)b;
  return (f32)quotient;
}
#endif
#define divide(a, b) (sizeof(real) == 4 ? divide_f32(a, b) : (a) / (b))

FUNCTION f32 f32_of_f16(u16 bits) { return vload_half(0, (const __private half*)&bits); }

FUNCTION u16 f16_of_f32(f32 value) {
  u16 bits;
  vstore_half_rte(value, 0, (__private half*)&bits);
  return bits;
}
