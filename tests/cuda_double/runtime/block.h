#pragma once

// Runs a block's threads on one core, in a shuffled order, switching only where one must wait.

#include "cuda_double/kernel.h"

namespace cuda_double {

inline constexpr unsigned kMaxThreads = 256;
/// The uneven part keeps the tops of the stacks in different sets of the processor's cache.
inline constexpr size_t kStackBytes = (size_t{64} << 10) + 192;

/// What is running now.
struct Position {
  const Kernel* kernel;
  void* const* arguments;
  int device;
  unsigned grid_size;
  unsigned block_size;
  unsigned block;
  unsigned thread;
  const uint8_t* stack;  ///< The thread's lowest address.
};

extern Position running;

/// Runs the block that `running` names. False if it ended in a fault.
bool run_block();

/// Reports a fault of the running thread, and abandons its block.
[[noreturn]] void fail(const char* problem);

// The checks of memory accesses, in accesses.cc, follow the blocks and barriers.
void begin_launch_checks();
void begin_block_checks();
void pass_barrier_checks();

}  // namespace cuda_double
