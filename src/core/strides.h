#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "foveal/view.h"

namespace foveal {

/// The bytes that a dense array of this shape takes, or kHuge. Axes are not negative.
int64_t bytes_of(const Dims& shape, DType dtype);

/// The bytes [begin, end) of its buffer between a view's lowest and highest elements.
struct ByteRange {
  int64_t begin;
  int64_t end;
};

/// nullopt if the range is too large to be addressed.
std::optional<ByteRange> byte_range_of(const ConstView& view);

/// The dense layout closest to a view's strides. Contiguous if both match.
Layout layout_like(const ConstView& view);

/// `view` with this shape, to which it must broadcast by NumPy's rule.
inline ConstView broadcast(const ConstView& view, const Dims& shape) {
  ConstView result = view;
  result.shape = result.strides = shape;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const int own = axis - (shape.size() - view.rank());
    result.strides[axis] = own >= 0 && view.shape[own] != 1 ? view.strides[own] : 0;
  }
  return result;
}

/// An N-D iterator: walks a shape in row-major order, and tracks the offset in several arrays.
template <size_t kArrays>
class Odometer {
 public:
  /// The shape must have at least one element.
  Odometer(const Dims& shape, const std::array<Dims, kArrays>& strides, int64_t position = 0)
      : shape_(shape), index_(shape), strides_(strides) {
    for (int axis = shape.size() - 1; axis >= 0; --axis) {
      index_[axis] = position % shape[axis];
      position /= shape[axis];
      move(axis, index_[axis]);
    }
  }

  int64_t offset(size_t array) const { return offsets_[array]; }

  void advance() {
    for (int axis = shape_.size() - 1; axis >= 0; --axis) {
      if (++index_[axis] < shape_[axis]) return move(axis, 1);
      index_[axis] = 0;
      move(axis, 1 - shape_[axis]);
    }
  }

 private:
  void move(int axis, int64_t steps) {
    for (size_t array = 0; array < kArrays; ++array)
      offsets_[array] += steps * strides_[array][axis];
  }

  Dims shape_;
  Dims index_;
  std::array<Dims, kArrays> strides_;
  std::array<int64_t, kArrays> offsets_{};
};

/// Copies between host views of the same shape and dtype, one element at a time.
void copy_elements(const ConstView& source, const View& target);

/// The same through float64, for views of any two types. Each value must fit the target's type.
void convert_elements(const ConstView& source, const View& target);

// These require valid views. The overlap tests are conservative: interleaved views may be reported
// as overlapping although they share no element.

bool may_overlap_itself(const ConstView& view);
bool may_overlap(const ConstView& a, const ConstView& b);

/// Whether every index refers to the same memory in both views.
bool is_same_array(const ConstView& a, const ConstView& b);

}  // namespace foveal
