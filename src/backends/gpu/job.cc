#include "backends/gpu/job.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "backends/gpu/backend.h"
#include "core/elements.h"
#include "core/text.h"

namespace foveal::gpu {
namespace {

/// Larger tables are worth a driver's copy, which may wait for the stream.
constexpr size_t kMostParcelBytes = size_t{64} << 10;

/// Moves the offset into the buffer where that is an address. Other buffers start aligned.
ConstView folded(ConstView view) {
  if (view.device.type == DeviceType::Cuda) {
    view.buffer = reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(view.buffer) +
                                                std::exchange(view.byte_offset, 0));
  }
  return view;
}

bool is_aligned(const ConstView& view, int64_t elements = 1) {
  const auto base =
      view.device.type == DeviceType::Cuda ? reinterpret_cast<uintptr_t>(view.buffer) : 0;
  return view.size() == 0 || (base + view.byte_offset) % (elements * size_of(view.dtype)) == 0;
}

/// Merges the axes that follow each other in memory. Offsets are in units of `unit` bytes.
Walked walk_in_units(const ConstView& given, int64_t unit) {
  const ConstView view = folded(given);
  Walk walk{view.byte_offset / unit, static_cast<i64>(view.dtype), 0, {}, {}};
  for (int axis = view.rank() - 1; axis >= 0; --axis) {
    if (view.shape[axis] <= 1) continue;
    const int64_t stride = view.strides[axis] * (size_of(view.dtype) / unit);
    const int64_t inner = walk.rank - 1;
    if (inner >= 0 && stride == walk.strides[inner] * walk.shape[inner]) {
      walk.shape[inner] *= view.shape[axis];
    } else {
      walk.shape[walk.rank] = view.shape[axis];
      walk.strides[walk.rank++] = stride;
    }
  }
  return {view.buffer, walk};
}

}  // namespace

Number number_of(double value) { return {std::bit_cast<u64>(value), static_cast<float>(value), 0}; }

bool has_quads(const ConstView& view, int axis) {
  for (int other = 0; other < view.rank(); ++other) {
    if (other != axis && view.shape[other] > 1 && view.strides[other] % 4 != 0) return false;
  }
  return view.strides[axis] == 1 && view.shape[axis] % 4 == 0 && is_aligned(view, 4);
}

Job::Job(const Context& context, Device device)
    : context_(context),
      device_(device),
      stream_{device.index, context.stream},
      driver_(driver_of(device.type)),
      scratch_(context) {}

void Job::check_type(DType dtype) const {
  if (dtype != DType::Float64 || driver_.has_float64(stream_)) return;
  throw Error(ErrorKind::Unsupported, text(device_, " has no float64"));
}

ConstView Job::input(const ConstView& view) {
  check_type(view.dtype);
  if (is_aligned(view)) return view;
  // A broadcast axis stays one.
  ConstView distinct = view;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.strides[axis] == 0) distinct.shape[axis] = 1;
  }
  View aligned = take_view(distinct.shape, view.dtype);
  copy(distinct, aligned);
  aligned.shape = view.shape;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.strides[axis] == 0) aligned.strides[axis] = 0;
  }
  return aligned;
}

ConstView Job::dense_input(const ConstView& view) {
  if (view.is_dense()) return input(view);
  check_type(view.dtype);
  const View dense = take_view(view.shape, view.dtype);
  copy(view, dense);
  return dense;
}

View Job::output(const View& view) {
  check_type(view.dtype);
  if (is_aligned(view)) return view;
  return staged_outputs_.emplace_back(take_view(view.shape, view.dtype), view).first;
}

void Job::finish() {
  for (const auto& [staged, target] : staged_outputs_) copy(staged, target);
  staged_outputs_.clear();
}

void Job::copy(const ConstView& source, const View& target) {
  const int64_t size = size_of(source.dtype);
  const int64_t unit = is_aligned(source) && is_aligned(target) ? size : 1;
  const DType bits = visit_bits(unit == 1 ? DType::UInt8 : source.dtype,
                                [](auto tag) { return dtype_of<decltype(tag)>(); });
  launch({"copy_elements", bits}, source.size(), walk_in_units(source, unit),
         walk_in_units(target, unit), source.size(), size / unit);
}

Walked Job::walk(const ConstView& view) const { return walk_in_units(view, size_of(view.dtype)); }

void Job::send(const void* source, size_t bytes, void* buffer) {
  if (bytes > kMostParcelBytes && !driver_.is_recording(stream_)) {
    return driver_.upload(stream_, source, buffer, 0, bytes);
  }
  for (size_t done = 0; done < bytes; done += sizeof(Parcel)) {
    const size_t size = std::min(bytes - done, sizeof(Parcel));
    Parcel parcel{};
    std::memcpy(parcel.words, static_cast<const std::byte*>(source) + done, size);
    launch_groups("unpack_parcel", 1, Array<u32>{buffer, 0}, done / 4, size / 4, parcel);
  }
}

void Job::add_view(const ConstView& given) {
  const ConstView view = folded(given);
  Axes axes{view.byte_offset / size_of(view.dtype), static_cast<i64>(view.dtype), {}, {}};
  for (int axis = 0; axis < std::min(view.rank(), 4); ++axis) {
    axes.shape[axis] = view.shape[axis];
    axes.strides[axis] = view.strides[axis];
  }
  add_bytes(&view.buffer, sizeof(void*), true);
  add(axes);
}

void Job::add_bytes(const void* value, size_t size, bool is_buffer) {
  if (argument_bytes_ + size > argument_values_.size() || argument_count_ == arguments_.size()) {
    throw Error(ErrorKind::Device, "a kernel has too many arguments");
  }
  arguments_[argument_count_++] = {
      std::memcpy(argument_values_.data() + argument_bytes_, value, size), size, is_buffer};
  argument_bytes_ += (size + 7) / 8 * 8;
}

void Job::submit(KernelName kernel, int64_t groups) {
  if (groups > std::numeric_limits<int32_t>::max()) {
    throw Error(ErrorKind::OutOfMemory, text("the call is too large for ", device_));
  }
  if (groups > 0) driver_.launch(stream_, kernel, groups, {arguments_.data(), argument_count_});
}

}  // namespace foveal::gpu
