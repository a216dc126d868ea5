#pragma once

// The parts of a convolution. They compute in float32, or in float64 for float64 arrays.

#include "backends/cpu/sparse/rows.h"
#include "foveal/backend/sparse/conv.h"

namespace foveal::cpu {

/// The cost of multiplying rows by a matrix, in bytes of memory traffic. A rough estimate.
constexpr int64_t work_of_products(int64_t rows, int64_t depth, int64_t width) {
  return saturating_product(rows, (depth / 2 + 4) * width);
}

/// Sums x[source] * matrices[tap] over each target's pairs, and applies `options`.
/// `x` is a compute matrix, and `out` is dense, aligned and not empty.
void convolve_rows(const Context& context, const ConstView& x, const backend::PairList& list,
                   const TapMatrices& matrices, const sparse::ConvOptions& options,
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
