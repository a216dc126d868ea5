#pragma once

// Device memory is one range of addresses, with a byte of state for each of its bytes.

#include <cstddef>
#include <cstdint>

namespace cuda_double {

inline constexpr size_t kArenaBytes = size_t{1} << 36;

/// The state of the byte at `arena + i` is at `arena + kArenaBytes + i`.
extern uint8_t* arena;

/// A byte's state is 0 unless it is allocated.
inline constexpr uint8_t kWritten = 1;
inline uint8_t state_on(int device) { return static_cast<uint8_t>(2 * (device + 1)); }

/// Whether the bytes are the host's, and yet a device may use them.
bool is_mapped(const void* address, size_t size);

/// Zeroed pages that take no memory until they are touched.
uint8_t* reserve(size_t bytes);

}  // namespace cuda_double
