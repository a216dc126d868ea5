#pragma once

// The parts of a convolution. They compute in float32, or in float64 for float64 arrays.

#include "backends/cpu/sparse/conv_nonzeros.h"
#include "backends/cpu/sparse/rows.h"
#include "backends/cpu/sparse/tiles.h"
#include "backends/cpu/staging.h"
#include "foveal/backend/sparse/conv.h"

namespace foveal::cpu {

/// The cost of multiplying rows by a matrix, in bytes of memory traffic. A rough estimate.
constexpr int64_t work_of_products(int64_t rows, int64_t depth, int64_t width) {
  return saturating_product(rows, (depth / 2 + 4) * width);
}

/// Hides how a pointer was computed. GCC would otherwise give every load through it an index
/// register, which costs the convolutions up to a tenth of their speed.
template <class T>
[[gnu::always_inline]] inline T* opaque(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

/// A matrix whose rows are found with one multiplication and one addition. Addresses are integers,
/// since row 0 may not exist.
template <class Real>
struct Rows {
  uintptr_t origin;
  uintptr_t row_bytes;

  /// `data` is row `first`.
  static Rows at(Real* data, int64_t stride, int64_t first = 0) {
    return {reinterpret_cast<uintptr_t>(data) - first * stride * sizeof(Real),
            stride * sizeof(Real)};
  }
  Rows from(int64_t column, int64_t row = 0) const {
    return {origin + row * row_bytes + column * sizeof(Real), row_bytes};
  }
  Real* operator[](int64_t row) const {
    return opaque(reinterpret_cast<Real*>(origin + row * row_bytes));
  }
};

/// Sums x[source] * matrices[tap] over each target's pairs, and applies `options`.
/// `x` is a compute matrix, and `out` is dense, aligned and not empty.
void convolve_rows(const Context& context, const ConstView& x, const backend::PairList& list,
                   const TapMatrices& matrices, const sparse::ConvOptions& options,
                   const View& out);

/// The most pairs whose outer products are summed in registers. It affects the result's bits.
inline constexpr int64_t kMaxChunkPairs = 96;

/// The stride of a chunk's copies: an odd number of cache lines, so that a column of them spreads
/// over all of the cache.
constexpr int64_t copy_stride(DType dtype, int64_t length) {
  return (ceil_div(length, panel_width(dtype)) | 1) * panel_width(dtype);
}

/// The gradients of the weight and the bias, in two steps: one takes memory, and the other writes.
/// They are summed over segments of the outputs, which depend only on shapes. Adding those in order
/// gives the same bits on any number of threads, and in any layout.
class ParameterGradients {
 public:
  /// `grad` is the call's, as a compute matrix of whole vectors.
  ParameterGradients(const Context& context, const backend::SparseConvBackward& call,
                     const ConstView& grad, Scratch& scratch);

  void write() const;

 private:
  void add_run(PairRun run, int64_t segment, int64_t tap, bool is_first, int worker) const;
  void sum_segment(int64_t segment, int64_t first_tap, int worker) const;

  const Context& context_;
  ConstView grad_;
  ConstView x_;
  std::optional<Nonzeros> nonzeros_;
  bool is_output_major_ = false;  // Then a tap's sums are [Cout, Cin].
  std::optional<DenseOutput> weight_;
  std::optional<View> bias_;
  // [segments, rows of the output, width in whole vectors]. The weight's may be its output.
  View weight_sums_;
  View bias_sums_;  // [segments, width in whole vectors], in float64.
  int64_t tile_rows_;
  int64_t chunk_pairs_;
  int64_t tap_step_;  // A task takes the taps that are this far apart.
  int workers_;
  TapCursors* cursors_;
  int64_t buffer_bytes_;  // Per worker, for copies of rows.
  std::byte* buffers_;
};

}  // namespace foveal::cpu
