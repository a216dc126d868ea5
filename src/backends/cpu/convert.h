#pragma once

#include <cstdint>

#include "core/elements.h"

namespace foveal::cpu {

/// visit_float(), for a `dtype` whose compute type is known to be Real.
template <class Real, class Visitor>
void visit_stored(DType dtype, const Visitor& visitor) {
  if constexpr (std::is_same_v<Real, double>) {
    visitor(double{});
  } else if (dtype == DType::Float32) {
    visitor(float{});
  } else {
    dtype == DType::Float16 ? visitor(Float16{}) : visitor(BFloat16{});
  }
}

/// Copies `count` contiguous, aligned floats, converting them from any float type to any other.
/// Through it, a kernel that works on blocks needs code only for float32 and float64.
void convert_run(const void* from, DType from_type, void* to, DType to_type, int64_t count);

}  // namespace foveal::cpu
