#pragma once

// The headers in math/ hold the scalar formulas on which all backends must agree to the bit. Each
// is one text that compiles as C++, as CUDA and as OpenCL C 1.2, so it is C with these additions:
//
//   GENERIC        before a function or struct that uses `real`, which is float or double. It is a
//                  template in C++ and CUDA. An OpenCL program is compiled once for each type.
//   OF_REAL(Name)  names such a struct. Host code writes Name<float>.
//   FUNCTION       before a function. It is always inlined.
//   divide(a, b)   for a / b, which some OpenCL devices do not round correctly.
//
// Code that uses `double` itself goes inside `#if HAS_FLOAT64`. Of the math library, use only the
// exact functions that are named below.

#ifndef __cplusplus

// backends/gpu/opencl/dialect.cl has defined FUNCTION, `real`, `divide` and the bit casts.
#define BEGIN_MATH
#define END_MATH
#define GENERIC
#define OF_REAL(name) struct name
#define ALIGNED_ON_GPU(bytes) __attribute__((aligned(bytes)))

#define int32_t int
#define int64_t long
#define uint32_t uint
#define uint64_t ulong

#define min_of(a, b) ((b) < (a) ? (b) : (a))
#define max_of(a, b) ((a) < (b) ? (b) : (a))
#define clamped(value, low, high) ((value) < (low) ? (low) : (high) < (value) ? (high) : (value))

#else

#include <cmath>
#include <cstdint>

#define BEGIN_MATH namespace foveal {
#define END_MATH }
#define GENERIC template <class real>
#define OF_REAL(name) name<real>  // NOLINT(bugprone-macro-parentheses)
#define HAS_FLOAT64 1

#ifdef __CUDACC__
#define FUNCTION [[maybe_unused]] __device__ __forceinline__
#define ALIGNED_ON_GPU(bytes) alignas(bytes)
#else
#define FUNCTION [[gnu::always_inline]] inline
#define ALIGNED_ON_GPU(bytes)
#endif

namespace foveal {

using std::ceil;
using std::fabs;
using std::floor;
using std::fma;
using std::isfinite;
using std::isnan;

// These treat NaN as std::min, std::max and std::clamp do, and convert mixed types as C does.
template <class A, class B>
FUNCTION auto min_of(A a, B b) {
  return b < a ? b : a;
}

template <class A, class B>
FUNCTION auto max_of(A a, B b) {
  return a < b ? b : a;
}

template <class Value, class Low, class High>
FUNCTION auto clamped(Value value, Low low, High high) {
  return value < low ? low : high < value ? high : value;
}

template <class A, class B>
FUNCTION auto divide(A a, B b) {
  return a / b;
}

/// For code that divides floats whatever `real` is.
FUNCTION float divide_f32(float a, float b) { return a / b; }

#ifdef __CUDACC__
FUNCTION uint32_t bits_of_f32(float value) { return __float_as_uint(value); }
FUNCTION float f32_of_bits(uint32_t bits) { return __uint_as_float(bits); }
FUNCTION uint64_t bits_of_f64(double value) { return __double_as_longlong(value); }
FUNCTION double f64_of_bits(uint64_t bits) { return __longlong_as_double(bits); }
#else
FUNCTION uint32_t bits_of_f32(float value) { return __builtin_bit_cast(uint32_t, value); }
FUNCTION float f32_of_bits(uint32_t bits) { return __builtin_bit_cast(float, bits); }
FUNCTION uint64_t bits_of_f64(double value) { return __builtin_bit_cast(uint64_t, value); }
FUNCTION double f64_of_bits(uint64_t bits) { return __builtin_bit_cast(double, bits); }
#endif

}  // namespace foveal

#endif
