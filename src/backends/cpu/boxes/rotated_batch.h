#pragma once

// Batches of rotated boxes, and the vector loops over them. The compiler vectorises those, so that
// the geometry in math/rotated_box.h need not be written again.

#include <span>

#include "backends/cpu/cache.h"
#include "foveal/view.h"
#include "math/rotated_box.h"

namespace foveal::cpu {

/// Boxes per batch: a vector of float32 on AVX-512.
inline constexpr int kBatchSize = 16;

/// One array for each field of the boxes.
template <class T>
struct alignas(kCacheLine) BoxBatch {
  using Shape = BasicRotatedBox<T>;

  [[gnu::always_inline]] Shape get(int i) const {
    return {at[0][i], at[1][i], at[2][i], at[3][i], at[4][i],
            at[5][i], at[6][i], at[7][i], at[8][i], at[9][i]};
  }

  [[gnu::always_inline]] void set(int i, const Shape& box) {
    at[0][i] = box.x;
    at[1][i] = box.y;
    at[2][i] = box.z;
    at[3][i] = box.length;
    at[4][i] = box.breadth;
    at[5][i] = box.depth;
    at[6][i] = box.cosine;
    at[7][i] = box.sine;
    at[8][i] = box.angle_error;
    at[9][i] = box.area;
  }

  [[gnu::always_inline]] void fill(const Shape box) {
    for (int i = 0; i < kBatchSize; ++i) set(i, box);
  }

  T at[sizeof(Shape) / sizeof(T)][kBatchSize];
};

/// Writes rotated_overlap() of each box of `a` with the same box of each batch of `b`.
template <class T>
using OverlapBatch = void (*)(const BoxBatch<T>& a, std::span<const BoxBatch<T>> b, Overlap overlap,
                              bool is_flat, T* results);

/// The one for the current SIMD target.
template <class T>
OverlapBatch<T> overlap_batch_loop();
template <>
OverlapBatch<float> overlap_batch_loop();
template <>
OverlapBatch<double> overlap_batch_loop();

/// read_rotated_box() of the rows begin + rows[i], or if `rows` is null, begin + i.
template <class T>
void read_rotated_boxes(const ConstView& boxes, bool is_flat, int64_t begin, const uint32_t* rows,
                        std::span<BasicRotatedBox<T>> out);

}  // namespace foveal::cpu
