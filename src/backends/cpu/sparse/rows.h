#pragma once

// Conversions between stored feature matrices and the padded rows that kernels compute on.

#include "core/buffer.h"

namespace foveal::cpu {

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

}  // namespace foveal::cpu
