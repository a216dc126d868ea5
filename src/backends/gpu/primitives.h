#pragma once

#include "backends/gpu/job.h"

namespace foveal::gpu {

/// Replaces each value by the sum of those before it. So a last element, whatever it held, becomes
/// the total of the others, which must be below 2^31.
void scan(Job& job, Array<i32> values);

/// Throws unless a scan can count that many things.
void check_countable(int64_t count, std::string_view what);

struct Sorted {
  Array<u64> keys;
  Array<i32> origins;  ///< Where each key was. Equal keys keep their order.
};

/// Sorts fewer than 2^31 keys, and uses up their array.
Sorted sort(Job& job, Array<u64> keys);

}  // namespace foveal::gpu
