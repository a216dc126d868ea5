#pragma once

// CUDA's keywords and built-in functions, so that g++ can compile a .cu file.

#include <cmath>
#include <cstdint>
#include <utility>

#include "cuda_double/kernel.h"

#define __CUDACC__
#define __global__
#define __device__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
// Blocks run one at a time.
#define __shared__ static
#define __syncthreads() cuda_double::barrier(__LINE__)

#define threadIdx (cuda_double::Index{cuda_double::thread_index()})
#define blockIdx (cuda_double::Index{cuda_double::block_index()})
#define blockDim (cuda_double::Index{cuda_double::block_size()})
#define gridDim (cuda_double::Index{cuda_double::grid_size()})

// The dialect's only PTX converts between its variables `value` and `bits`.
#define asm(...) cuda_double::convert_half(#__VA_ARGS__, value, bits)

/// What to pass to cudaLaunchKernel for a kernel.
#define CODE_OF(...) cuda_double::code_of<__VA_ARGS__>(#__VA_ARGS__)

#define UNCHECKED __attribute__((no_sanitize("thread", "undefined")))

namespace cuda_double {

struct Index {
  unsigned x;
};

__forceinline__ void convert_half(const char* ptx, float& value, uint16_t& bits) {
  if (__builtin_strncmp(ptx, "\"cvt.f32.f16 ", 13) == 0) {
    value = static_cast<float>(__builtin_bit_cast(_Float16, bits));
  } else if (__builtin_strncmp(ptx, "\"cvt.rn.f16.f32 ", 16) == 0) {
    bits = __builtin_bit_cast(uint16_t, static_cast<_Float16>(value));
  } else {
    __builtin_trap();
  }
}

template <auto kFunction, class... Parameters, size_t... kIndices>
UNCHECKED const Kernel* describe(const char* name, void (*)(Parameters...),
                                 std::index_sequence<kIndices...>) {
  const auto run = []([[maybe_unused]] void* const* arguments)
                       UNCHECKED { kFunction(*static_cast<Parameters*>(arguments[kIndices])...); };
  static const Kernel kernel{name, run, sizeof...(Parameters), {sizeof(Parameters)...}};
  return &kernel;
}

template <class... Parameters>
std::index_sequence_for<Parameters...> indices_of(void (*)(Parameters...));

template <auto kFunction>
const void* code_of(const char* name) {
  return describe<kFunction>(name, kFunction, decltype(indices_of(kFunction)){});
}

}  // namespace cuda_double

#define DEFINE_ATOMIC(name, result)                         \
  template <class T>                                        \
  UNCHECKED T name(T* address, std::type_identity_t<T> b) { \
    cuda_double::check_atomic(address, sizeof(T));          \
    const T a = *address;                                   \
    *address = result;                                      \
    return a;                                               \
  }
DEFINE_ATOMIC(atomicAdd, a + b)
DEFINE_ATOMIC(atomicMin, b < a ? b : a)
DEFINE_ATOMIC(atomicMax, a < b ? b : a)
DEFINE_ATOMIC(atomicOr, a | b)
#undef DEFINE_ATOMIC

template <class T>
UNCHECKED T atomicCAS(T* address, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  cuda_double::check_atomic(address, sizeof(T));
  const T old = *address;
  if (old == expected) *address = value;
  return old;
}

#define __popcll(word) __builtin_popcountll(word)
#define __float_as_uint(value) __builtin_bit_cast(uint32_t, value)
#define __uint_as_float(bits) __builtin_bit_cast(float, bits)
#define __double_as_longlong(value) __builtin_bit_cast(int64_t, value)
#define __longlong_as_double(bits) __builtin_bit_cast(double, bits)

#undef UNCHECKED
