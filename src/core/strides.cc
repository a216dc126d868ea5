#include "core/strides.h"

#include <algorithm>
#include <cstdlib>

#include "core/arithmetic.h"
#include "core/elements.h"
#include "core/text.h"

namespace foveal {

Dims strides_of(const Dims& shape, Layout layout) {
  if (layout == Layout::ChannelsLast) {
    if (shape.size() < 3) {
      throw Error(ErrorKind::InvalidValue,
                  text("channels-last needs at least 3 axes, got shape ", shape));
    }
    Dims pixels = shape;
    pixels[1] = 1;
    Dims strides = strides_of(pixels);
    for (int axis = 0; axis < shape.size(); ++axis) {
      strides[axis] = saturating_product(strides[axis], std::max<int64_t>(shape[1], 1));
    }
    strides[1] = 1;
    return strides;
  }
  Dims strides = shape;
  int64_t stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride = saturating_product(stride, std::max<int64_t>(shape[axis], 1));
  }
  return strides;
}

int64_t bytes_of(const Dims& shape, DType dtype) {
  int64_t bytes = size_of(dtype);
  for (const int64_t extent : shape) bytes = saturating_product(bytes, extent);
  return bytes;
}

std::optional<ByteRange> byte_range_of(const ConstView& view) {
  constexpr int64_t kMaxSpan = int64_t{1} << 58;  // Bytes. kMaxRank + 1 of these fit in int64.
  if (view.size() == 0) return ByteRange{0, 0};
  if (view.byte_offset < -kMaxSpan || view.byte_offset > kMaxSpan) return std::nullopt;
  const int64_t element = size_of(view.dtype);
  ByteRange range{view.byte_offset, view.byte_offset + element};
  for (int axis = 0; axis < view.rank(); ++axis) {
    int64_t span = 0;
    if (__builtin_mul_overflow((view.shape[axis] - 1) * element, view.strides[axis], &span) ||
        span < -kMaxSpan || span > kMaxSpan) {
      return std::nullopt;
    }
    (span < 0 ? range.begin : range.end) += span;
  }
  return range;
}

Layout layout_like(const ConstView& view) {
  if (view.rank() != 4 || view.shape[1] < 2 || view.size() == 0) return Layout::Contiguous;
  const int pixel_axis = view.shape[3] > 1 ? 3 : 2;
  const bool channels_innermost = view.shape[pixel_axis] > 1 && view.strides[1] != 0 &&
                                  std::abs(view.strides[1]) < std::abs(view.strides[pixel_axis]);
  return channels_innermost ? Layout::ChannelsLast : Layout::Contiguous;
}

/// Stores read(offset in the source) at each element of the target.
static void fill_from(const ConstView& source, const View& target, const auto& read) {
  Odometer<2> at(source.shape, {source.strides, target.strides});
  for (int64_t left = source.size(); left > 0; --left, at.advance()) {
    store(target, at.offset(1), read(at.offset(0)));
  }
}

void copy_elements(const ConstView& source, const View& target) {
  if (source.size() == 0) return;
  if (source.is_dense() && target.is_dense()) {
    std::memcpy(address_of(target), address_of(source), bytes_of(source.shape, source.dtype));
    return;
  }
  visit_bits(source.dtype, [&]<class Bits>(Bits) {
    fill_from(source, target, [&](int64_t at) { return load<Bits>(source, at); });
  });
}

void convert_elements(const ConstView& source, const View& target) {
  if (source.size() == 0 || source.dtype == target.dtype) return copy_elements(source, target);
  visit_any(target.dtype, [&]<class To>(To) {
    fill_from(source, target, [&](int64_t at) { return convert<To>(load_as<double>(source, at)); });
  });
}

/// The offset in bytes of `view`'s buffer from `other`'s, or nullopt if the two cannot overlap.
/// Only host and CUDA handles are known to be addresses.
static std::optional<int64_t> distance_between_buffers(const ConstView& view,
                                                       const ConstView& other) {
  if (view.device != other.device) return std::nullopt;
  if (view.buffer == other.buffer) return 0;
  if (!view.device.is_host() && view.device.type != DeviceType::Cuda) return std::nullopt;
  return static_cast<int64_t>(reinterpret_cast<uintptr_t>(view.buffer) -
                              reinterpret_cast<uintptr_t>(other.buffer));
}

bool may_overlap_itself(const ConstView& view) {
  if (view.is_dense()) return false;
  std::array<std::pair<int64_t, int64_t>, kMaxRank> axes{};  // stride, size
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] > 1) axes[axis] = {std::abs(view.strides[axis]), view.shape[axis]};
  }
  std::sort(axes.begin(), axes.end());
  int64_t max_offset = 0;
  for (const auto& [stride, size] : axes) {
    if (size == 0) continue;
    if (stride <= max_offset) return true;
    max_offset += stride * (size - 1);
  }
  return false;
}

bool may_overlap(const ConstView& a, const ConstView& b) {
  const auto distance = distance_between_buffers(a, b);
  if (!distance || a.size() == 0 || b.size() == 0) return false;
  const ByteRange first = *byte_range_of(a);
  const ByteRange second = *byte_range_of(b);
  return second.begin - first.end < *distance && *distance < second.end - first.begin;
}

bool is_same_array(const ConstView& a, const ConstView& b) {
  if (a.shape != b.shape || a.dtype != b.dtype) return false;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return distance_between_buffers(a, b) == b.byte_offset - a.byte_offset;
}

}  // namespace foveal
