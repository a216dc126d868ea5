#pragma once

#include "backends/gpu/executor.h"

namespace foveal::gpu {

/// An exclusive prefix sum, in place. So a last element, whatever it held, becomes the total of the
/// others, which must be below 2^31.
void scan(Executor& exec, Array<i32> values);

struct Sorted {
  Array<u64> keys;
  Array<i32> origins;  ///< Where each key was. Equal keys keep their order.
};

/// Sorts fewer than 2^31 keys, and overwrites their array.
Sorted sort(Executor& exec, Array<u64> keys);

}  // namespace foveal::gpu
