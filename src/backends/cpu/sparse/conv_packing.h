#pragma once

#include "foveal/context.h"
#include "foveal/view.h"

namespace foveal::cpu {

constexpr DType compute_type(DType dtype) {
  return dtype == DType::Float64 ? DType::Float64 : DType::Float32;
}

/// A packed weight is [taps, panels, depth, panel width]. A panel is as wide as a cache line, which
/// suits every instruction set, and the last one is padded with zeros.
constexpr int64_t panel_width(DType dtype) { return 64 / size_of(compute_type(dtype)); }

/// What a kernel multiplies by: each tap's [Cin, Cout], or its transpose.
struct TapMatrices {
  ConstView weight;  ///< Dense and aligned.
  bool are_transposed = false;
  const void* packed = nullptr;  ///< All taps, if they have been packed already.

  Dims packed_shape() const;
  void pack_tap(int64_t tap, void* to) const;
  void pack_all(const Context& context, const View& to) const;
};

}  // namespace foveal::cpu
