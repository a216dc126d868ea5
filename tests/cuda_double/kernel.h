#pragma once

// Where a kernel that was compiled against builtins.h meets the double.

#include <cstddef>
#include <cstdint>

namespace cuda_double {

inline constexpr int kMaxParameters = 64;

/// What the `func` of cudaLaunchKernel points to.
struct Kernel {
  const char* name;
  void (*run)(void* const* arguments);
  size_t parameter_count;
  size_t parameter_sizes[kMaxParameters];
};

// Constant for each thread of a launch.
[[gnu::const]] unsigned thread_index();
[[gnu::const]] unsigned block_index();
[[gnu::const]] unsigned block_size();
[[gnu::const]] unsigned grid_size();

/// Waits for the whole block, which must arrive at the same line.
void barrier(int line);

void check_atomic(const void* address, size_t size);

}  // namespace cuda_double
