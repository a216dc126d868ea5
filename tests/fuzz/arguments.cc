#include "fuzz/arguments.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/arithmetic.h"
#include "core/elements.h"
#include "core/strides.h"

namespace foveal::testing {
namespace {

/// Per array. A rough limit that trades the size of calls for their number per second.
constexpr int64_t kMaxElements = 1 << 15;

/// The number of elements if empty axes counted as 1, or kHuge if an axis is negative.
int64_t padded_size(const Dims& shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) {
    count = saturating_product(count, extent < 0 ? kHuge : std::max<int64_t>(extent, 1));
  }
  return count;
}

bool is_empty(const Dims& shape) { return std::ranges::count(shape, 0) > 0; }

void store_number(const View& view, int64_t offset, double value) {
  if (kFloatTypes.contains(view.dtype)) return store_float(view, offset, value);
  const auto whole = std::abs(value) < 0x1p63 ? static_cast<int64_t>(value) : INT64_MIN;
  visit_bits(view.dtype,
             [&](auto bits) { store(view, offset, static_cast<decltype(bits)>(whole)); });
}

}  // namespace

bool has_elements(const View& view) {
  return view.buffer != nullptr && padded_size(view.shape) <= kMaxElements &&
         !is_empty(view.shape) && view.strides.size() == view.rank() && byte_range_of(view);
}

int64_t Arguments::extent(int64_t usual) {
  const int64_t kind = between(0, 63);
  if (kind == 63) return flag() ? wild_integer() : between(1, 255) * one_of({1, 16});
  return kind >= 61 ? 0 : between(1, usual);
}

int64_t Arguments::channels() {
  return flag() ? extent(4) : one_of({7, 8, 15, 16, 17, 31, 32, 33, 48, 64, 65, 130});
}

Dims Arguments::image_shape() {
  const int64_t depth = channels();
  const int64_t side = depth > 8 ? 12 : 40;
  return {extent(2), depth, extent(side), extent(side)};
}

Dims Arguments::shape_near(const Dims& shape) {
  if (!rarely()) return shape;
  Dims result;
  const int64_t changed = between(0, shape.size());
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (axis != changed) {
      result.push_back(shape[axis]);
    } else if (flag()) {
      result.push_back(flag() ? wild_integer() : between(0, 9));
    }
  }
  if (changed == shape.size() && changed < kMaxRank) result.push_back(between(0, 2));
  return result;
}

Dims Arguments::broadcast(const Dims& shape) {
  Dims result;
  for (auto axis = static_cast<int>(between(0, shape.size())); axis < shape.size(); ++axis) {
    result.push_back(flag() ? shape[axis] : 1);
  }
  return result;
}

Dims Arguments::strides_for(const Dims& shape, bool may_broadcast) {
  const int64_t kind = between(0, 3);
  if (kind < 3) {
    return strides_of(shape,
                      kind == 2 && shape.size() > 2 ? Layout::ChannelsLast : Layout::Contiguous);
  }
  std::vector<int> order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (!order.empty() && flag()) std::swap(order[0], order[between(0, shape.size() - 1)]);
  Dims strides = shape;
  int64_t step = one_of({1, 1, 2});
  for (const int axis : order) {
    strides[axis] = step * one_of({1, 1, 1, 1, 1, -1, -1, may_broadcast ? 0 : 1});
    step = step * shape[axis] + one_of({0, 0, 1});
    // No element is reached through such a stride.
    if (shape[axis] == 1 && between(0, 7) == 0) strides[axis] = wild_integer();
  }
  return strides;
}

View Arguments::impossible(View view) {
  const int64_t kind = between(0, 4);
  if (kind == 0) view.buffer = nullptr;
  if (kind == 1) view.strides = view.rank() == 0 ? Dims{1} : Dims{};
  if (kind == 2) view.device = {one_of({DeviceType::Cuda, DeviceType::Extension}), 0};
  if (kind == 3) view.byte_offset = one_of({INT64_MIN, INT64_MAX});
  if (kind == 4 && view.rank() > 0) view.strides[0] = one_of({INT64_MIN, INT64_MAX});
  return view;
}

View Arguments::allocate(const Dims& shape, DType dtype, bool may_broadcast) {
  View view{.dtype = rarely() ? any_type() : dtype, .shape = shape_near(shape)};
  if (padded_size(view.shape) >= kHuge / 8 || is_empty(view.shape)) {
    // The array needs no memory, or more than there is.
    for (int axis = 0; axis < view.rank(); ++axis) view.strides.push_back(integer(0, 1));
    if (flag()) view.buffer = buffers_.emplace_back(1).data() + 1;
    return view;
  }
  if (padded_size(view.shape) > kMaxElements) throw TooLarge();
  view.strides = strides_for(view.shape, may_broadcast);
  const std::optional<ByteRange> range = byte_range_of(view);
  if (!range) return view;
  const int64_t shift = one_of<int64_t>({0, 0, 0, 0, 0, 0, 1, size_of(view.dtype)});
  view.buffer = buffers_.emplace_back(shift + range->end - range->begin, std::byte{0xFF}).data();
  view.byte_offset = shift - range->begin;
  return rarely() ? impossible(view) : view;
}

View Arguments::array(const Dims& shape, DType dtype, const std::function<double(int64_t)>& value) {
  const View view = inputs.emplace_back(allocate(shape, dtype, true));
  if (!has_elements(view)) return view;
  const int64_t size = view.size();
  Odometer<1> position(view.shape, {view.strides});
  for (int64_t i = 0; i < size; ++i, position.advance())
    store_number(view, position.offset(0), value(i));
  const bool floats = kFloatTypes.contains(view.dtype);
  const int wild = between(0, floats ? 2 : 15) == 0 ? one_of({1, 2, 6}) : 0;
  for (int i = 0; i < wild; ++i) {
    const auto index = static_cast<int64_t>(uniform(0, static_cast<double>(size)));
    store_number(view, offset_of_position(view, index),
                 floats ? wild_real() : static_cast<double>(wild_integer()));
  }
  return view;
}

View Arguments::array(const Dims& shape, DType dtype, double low, double high) {
  const bool ties = between(0, 3) == 0;
  return array(shape, dtype, [&](int64_t /*i*/) {
    const double value = uniform(low, high);
    return ties ? std::floor(2 * value) / 2 : value;
  });
}

View Arguments::copy(const ConstView& source) {
  return array(source.shape, source.dtype, [&](int64_t i) {
    return i < source.size() ? load_as<double>(source, offset_of_position(source, i)) : 0;
  });
}

View Arguments::boxes(const Dims& shape, double extent) {
  const double side = extent * one_of({0.3, 0.02, 2.0});
  double start[2] = {};
  return array(shape, float_type(), [&](int64_t i) {
    if (i % 4 < 2) return start[i % 2] = uniform(-0.2, 1.1) * extent;
    return start[i % 2] + uniform(-0.1, 1) * side;
  });
}

RaggedView Arguments::ragged(const ConstView& values, int64_t items) {
  const double rows = values.rank() > 0 ? static_cast<double>(values.shape[0]) : 0;
  const bool lengths = flag();
  const int64_t count = lengths || items < 0 ? items : saturating_sum(items, 1);
  double end = 0;
  const View partition = array({count}, index_type(), [&](int64_t i) {
    const double begin = end;
    if (lengths || i > 0) end = i + 1 == count ? rows : std::floor(uniform(begin, rows + 1));
    return lengths ? end - begin : end;
  });
  return lengths ? RaggedView::from_lengths(values, partition) : RaggedView(values, partition);
}

std::span<std::byte> Arguments::buffer_of(const ConstView& view) {
  for (std::vector<std::byte>& buffer : buffers_) {
    if (buffer.data() == view.buffer) return buffer;
  }
  return {};
}

}  // namespace foveal::testing
