#pragma once

// What a test can ask of the double, beyond the CUDA runtime's own functions.

#include <cstddef>
#include <string>
#include <vector>

namespace cuda_double {

/// What the process has asked of the runtime. A graph's work counts once, when it is captured.
struct Calls {
  std::vector<std::string> launches;     ///< The kernels' names.
  std::vector<std::string> copies;       ///< Copies and fills, by the runtime function's name.
  std::vector<std::string> waits;        ///< The functions that blocked the host.
  std::vector<std::string> allocations;  ///< Their sizes in bytes, of device or pinned memory.
};

/// The calls since the last time that this was called.
Calls take_calls();

/// What went wrong on the device since the last time, or nothing. The next wait also fails with
/// that text, and a process that ends with a fault that no test took exits with status 1.
std::string take_fault();

}  // namespace cuda_double

// For ctypes. A string lasts until the next call.
extern "C" {
/// A line for each call: the member of `Calls`, a space, and the entry.
const char* cuda_double_take_calls();
const char* cuda_double_take_fault();
bool cuda_double_has_context(int device);

// A framework's own allocator, which is not counted and never waits. Memory is exactly as large as
// was asked, and goes when the stream that it was made for has run what was queued until the free.
void* cuda_double_allocate(size_t size, void* stream);
void cuda_double_free(void* pointer);
/// For a host function that stands in for a kernel.
void cuda_double_mark_written(void* pointer, size_t size);
}
