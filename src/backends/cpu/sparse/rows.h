#pragma once

// Conversions between stored features and weights, and the padded rows that kernels compute on.

#include <optional>

#include "core/buffer.h"

namespace foveal::cpu {

constexpr DType compute_type(DType dtype) {
  return dtype == DType::Float64 ? DType::Float64 : DType::Float32;
}

/// Rounds up to whole vectors of the compute type, on the current SIMD target.
int64_t padded_channels(DType dtype, int64_t channels);

enum class RowEnd {
  Exact,
  WholeVectors,  ///< Zeros follow each row, so that its last vector can be loaded whole.
};

/// A matrix in its compute type, aligned, with contiguous rows: itself where it qualifies.
ConstView compute_matrix(const Context& context, const ConstView& matrix, RowEnd row_end,
                         Scratch& scratch);

/// Rounds rows of `width` elements of the compute type to the type of the dense `out`, and writes
/// them from its row `first` on.
void write_rows(const void* padded, int64_t width, int64_t first, int64_t rows, const View& out,
                bool streaming);

/// A packed weight is [taps, panels, depth, panel width]. A panel is as wide as a cache line, which
/// suits every instruction set, and the last one is padded with zeros.
constexpr int64_t panel_width(DType dtype) { return 64 / size_of(compute_type(dtype)); }

/// Whether a weight's memory is [Cout, taps, Cin], as spconv's is.
inline bool is_output_major(const ConstView& weight) {
  return !weight.is_dense() && weight.permuted({4, 0, 1, 2, 3}).is_dense();
}

/// What a kernel multiplies by: each tap's [Cin, Cout], or its transpose.
struct TapMatrices {
  ConstView taps;                     ///< [taps, depth, width]. One of the last two strides is 1.
  std::optional<ConstView> packed{};  ///< All taps, if they have been packed already.

  /// Copies the weight only if it is neither dense nor output-major.
  static TapMatrices of(const Context& context, const ConstView& weight, Scratch& scratch);
  TapMatrices transposed() const { return {taps.permuted({0, 2, 1})}; }

  Dims packed_shape() const;
  /// Packs the panels that hold a tap's columns from `first` up to `end`, or to the last.
  void pack(int64_t tap, int64_t first, int64_t end, void* to) const;
  void pack_all(const Context& context, const View& to) const;
};

}  // namespace foveal::cpu
