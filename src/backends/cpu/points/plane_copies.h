#pragma once

// Gathers rows of a few channels, such as x, y and z, into a plane for each channel.

#include "backends/cpu/points/folds.h"

namespace foveal::cpu {

/// A row must fit a vector of 16 bytes.
inline bool can_copy_to_planes(const RowTable& table) {
  return table.dtype == DType::Float32 && table.channels <= 4 && table.stride == table.channels;
}

/// out[c * plane_stride + i] = channel c of the row rows[i], or zero for -1.
void copy_to_planes(const RowTable& table, const int32_t* rows, int64_t count, void* out,
                    int64_t plane_stride);

}  // namespace foveal::cpu
