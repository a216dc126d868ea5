#pragma once

#include <cstdint>
#include <type_traits>

#include "foveal/device.h"
#include "foveal/dims.h"
#include "foveal/dtype.h"

namespace foveal {

/// The memory layout of a dense array. Shapes are [N, C, H, W], or [N, C, D, H, W], in both.
enum class Layout { Contiguous, ChannelsLast };

/// The strides of a dense array. ChannelsLast needs at least three axes.
FOVEAL_API Dims strides_of(const Dims& shape, Layout layout = Layout::Contiguous);

/// A non-owning strided array. Use it as View or ConstView.
template <class Memory>
struct BasicView {
  Memory* buffer = nullptr;  ///< An address on the host; on a device, whatever its backend uses.
  int64_t byte_offset = 0;   ///< From the buffer's start to element (0, 0, ...).
  DType dtype = DType::Float32;
  Dims shape{};
  Dims strides{};  ///< In elements. They may be negative, and zero in an input.
  Device device{};

  operator BasicView<const void>() const requires(!std::is_const_v<Memory>) {
    return {buffer, byte_offset, dtype, shape, strides, device};
  }

  int rank() const { return shape.size(); }

  /// The number of elements.
  int64_t size() const {
    uint64_t count = 1;
    for (const int64_t extent : shape) count *= static_cast<uint64_t>(extent);
    return static_cast<int64_t>(count);
  }

  /// Whether the elements are packed without gaps in that layout.
  bool is_dense(Layout layout = Layout::Contiguous) const {
    if (layout == Layout::ChannelsLast) {
      Dims order{0};
      for (int axis = 2; axis < rank(); ++axis) order.push_back(axis);
      order.push_back(1);
      return rank() >= 3 && permuted(order).is_dense();
    }
    if (size() == 0) return true;
    int64_t expected = 1;
    for (int axis = rank() - 1; axis >= 0; --axis) {
      if (shape[axis] != 1 && strides[axis] != expected) return false;
      expected *= shape[axis];
    }
    return true;
  }

  /// The same elements, with axis i taken from axis order[i].
  BasicView permuted(const Dims& order) const {
    BasicView result = *this;
    unsigned seen = 0;
    for (int axis = 0; axis < order.size(); ++axis) {
      if (order[axis] < 0 || order[axis] >= rank()) break;
      const auto from = static_cast<int>(order[axis]);
      result.shape[axis] = shape[from];
      result.strides[axis] = strides[from];
      seen |= 1U << from;
    }
    if (order.size() != rank() || seen + 1 != 1U << rank()) {
      throw Error(ErrorKind::InvalidValue, "permuted: order must name each axis once");
    }
    return result;
  }

  /// The elements [begin, end) of one axis.
  BasicView sliced(int axis, int64_t begin, int64_t end) const {
    if (axis < 0 || axis >= rank() || begin < 0 || begin > end || end > shape[axis]) {
      throw Error(ErrorKind::InvalidValue, "sliced: axis, begin and end must lie inside the view");
    }
    BasicView result = *this;
    result.shape[axis] = end - begin;
    if (result.size() != 0) result.byte_offset += begin * strides[axis] * size_of(dtype);
    return result;
  }
};

using View = BasicView<void>;
using ConstView = BasicView<const void>;

/// A view of host memory with explicit strides: a ConstView of const data, else a View.
template <class T>
auto view(T* data, const Dims& shape, const Dims& strides) {
  using Result = std::conditional_t<std::is_const_v<T>, ConstView, View>;
  return Result{data, 0, dtype_of<T>(), shape, strides, Device{}};
}

/// A view of dense host memory.
template <class T>
auto view(T* data, const Dims& shape, Layout layout = Layout::Contiguous) {
  return view(data, shape, strides_of(shape, layout));
}

}  // namespace foveal
