#include "ops/overlap.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "core/strides.h"

namespace foveal {
namespace {

/// The offset in bytes of `view`'s buffer from `other`'s, or nullopt if the two cannot overlap.
/// Only host and CUDA handles are known to be addresses.
std::optional<int64_t> distance_between_buffers(const ConstView& view, const ConstView& other) {
  if (view.device != other.device) return std::nullopt;
  if (view.buffer == other.buffer) return 0;
  if (!view.device.is_host() && view.device.type != DeviceType::Cuda) return std::nullopt;
  return static_cast<int64_t>(reinterpret_cast<uintptr_t>(view.buffer) -
                              reinterpret_cast<uintptr_t>(other.buffer));
}

}  // namespace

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
