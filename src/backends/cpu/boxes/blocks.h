#pragma once

// Kernels process boxes in blocks. A whole block that is dense and of the compute type is used in
// place; any other, broadcast ones included, goes through a buffer that stays in cache.

#include <algorithm>

#include "backends/cpu/convert.h"
#include "backends/cpu/staging.h"

namespace foveal::cpu {

/// Boxes per block: 2 KiB of float32, so that the blocks of all operands fit the L1 cache.
inline constexpr int64_t kBlockBoxes = 128;

/// Copies up to a block of boxes of a [..., 4] view with any strides, and converts them.
void gather_block(const ConstView& boxes, int64_t first, int64_t count, void* to, DType to_type);

/// Reads or writes an array a block at a time.
template <class Float>
class Blocks {
 public:
  [[gnu::noinline]] explicit Blocks(const ConstView& view)
      : view_(view), is_dense_(view.is_dense() && is_aligned(view)) {}

  /// Zeros follow the boxes, up to a whole vector of boxes.
  [[gnu::noinline]] const Float* read(int64_t first, int64_t count) {
    constexpr int64_t kMaxLanes = 16;
    if (is_in_place(count)) return address_of<Float>(view_) + 4 * first;
    if (is_dense_) {
      convert_run(box_at(view_, first), view_.dtype, buffer_, kType, 4 * count);
    } else {
      gather_block(view_, first, count, buffer_, kType);
    }
    std::fill(buffer_ + 4 * count, buffer_ + 4 * round_up(count, kMaxLanes), 0);
    return buffer_;
  }

  /// Where to put a block of `out`, the dense array that this object was made for.
  Float* start_writing(const View& out, int64_t first, int64_t count) {
    return is_in_place(count) ? address_of<Float>(out) + 4 * first : buffer_;
  }

  void finish_writing(const View& out, int64_t first, int64_t count) const {
    if (!is_in_place(count)) convert_run(buffer_, kType, box_at(out, first), out.dtype, 4 * count);
  }

 private:
  static constexpr DType kType = dtype_of<Float>();

  static auto* box_at(const auto& dense, int64_t index) {
    return address_of(dense) + 4 * index * size_of(dense.dtype);
  }

  bool is_in_place(int64_t count) const {
    return is_dense_ && view_.dtype == kType && count == kBlockBoxes;
  }

  const ConstView view_;
  bool is_dense_;
  alignas(Allocator::kAlignment) Float buffer_[4 * kBlockBoxes];
};

}  // namespace foveal::cpu
