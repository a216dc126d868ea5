#include "backends/gpu/launch.h"

#include <algorithm>

#include "core/text.h"

namespace foveal::gpu {
namespace {

/// Returns the view's buffer, and sets the offset of its first element. A CUDA buffer is an address
/// that may be aligned only once the byte offset is added. An OpenCL buffer is a handle.
const void* locate(const ConstView& view, i64& first) {
  if (view.device.type != DeviceType::Cuda) {
    first = view.byte_offset / size_of(view.dtype);
    return view.buffer;
  }
  first = 0;
  return reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(view.buffer) + view.byte_offset);
}

}  // namespace

void Launch::check_dtype(DType given, DType expected) const {
  if (given == expected) return;
  throw Error(ErrorKind::Device,
              text("the kernel ", kernel.name, " needs a view of ", expected, ", got ", given));
}

Scalar scalar_of(double value) { return {bits_of_f64(value), static_cast<float>(value), 0}; }

const void* describe(const ConstView& view, Axes& axes) {
  axes.dtype = static_cast<i64>(view.dtype);
  for (int axis = 0; axis < std::min(view.rank(), 4); ++axis) {
    axes.shape[axis] = view.shape[axis];
    axes.strides[axis] = view.strides[axis];
  }
  return locate(view, axes.first);
}

const void* describe(const ConstView& view, FlatAxes& axes) {
  axes.dtype = static_cast<i64>(view.dtype);
  axes.rank = 0;
  for (int axis = view.rank() - 1; axis >= 0; --axis) {
    if (view.shape[axis] <= 1) continue;
    const int64_t inner = axes.rank - 1;
    if (inner >= 0 && view.strides[axis] == axes.strides[inner] * axes.shape[inner]) {
      axes.shape[inner] *= view.shape[axis];
    } else {
      axes.shape[axes.rank] = view.shape[axis];
      axes.strides[axes.rank++] = view.strides[axis];
    }
  }
  return locate(view, axes.first);
}

}  // namespace foveal::gpu
