#pragma once

// The parts of a convolution. They compute in float32, or in float64 for float64 arrays.

#include "backends/cpu/sparse/conv_packing.h"
#include "core/buffer.h"
#include "foveal/backend/sparse/conv.h"

namespace foveal::cpu {

enum class RowEnd {
  Exact,
  WholeVectors,  ///< Zeros follow each row, so that its last vector can be loaded whole.
};

/// A matrix in its compute type, aligned, with contiguous rows: itself where it qualifies.
ConstView compute_matrix(const Context& context, const ConstView& matrix, RowEnd row_end,
                         Scratch& scratch);

/// out[target] = bias + the sum over its pairs of x[source] * matrices[tap].
/// `x` is a compute matrix, and `out` is dense, aligned and not empty.
void convolve_rows(const Context& context, const ConstView& x, const backend::PairList& list,
                   const TapMatrices& matrices, const std::optional<ConstView>& bias,
                   const View& out);

/// Sums over segments of the outputs, in the compute type and with rows of whole vectors.
/// The segments depend only on shapes, so adding them in order gives the same bits every time.
struct SegmentSums {
  View weight;  ///< [segments, taps * Cin, width], or with no rows if it is not wanted
  View bias;    ///< [segments, 1, width]
};

/// `grad` has whole vectors. Without the compute matrix `x`, only the bias is summed.
SegmentSums sum_segments(const Context& context, const ConstView& grad,
                         const std::optional<ConstView>& x, const backend::PairList& forward,
                         Scratch& scratch);

/// Adds up the segments, which it overwrites, into the dense and aligned `out`.
void add_segments(const Context& context, const View& segments, const View& out);

}  // namespace foveal::cpu
