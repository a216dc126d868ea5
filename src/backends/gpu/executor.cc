#include "backends/gpu/executor.h"

#include <limits>

#include "backends/gpu/backend.h"
#include "backends/gpu/faults.h"
#include "core/elements.h"
#include "core/text.h"

namespace foveal::gpu {

bool is_aligned(const ConstView& view, int64_t elements) {
  // An OpenCL buffer is a handle, and starts aligned.
  const auto base =
      view.device.type == DeviceType::Cuda ? reinterpret_cast<uintptr_t>(view.buffer) : 0;
  return view.size() == 0 || (base + view.byte_offset) % (elements * size_of(view.dtype)) == 0;
}

bool has_quads(const ConstView& view, int axis) {
  for (int other = 0; other < view.rank(); ++other) {
    if (other != axis && view.shape[other] > 1 && view.strides[other] % 4 != 0) return false;
  }
  return view.strides[axis] == 1 && view.shape[axis] % 4 == 0 && is_aligned(view, 4);
}

DType bits_dtype(DType dtype) {
  return visit_bits(dtype, [](auto tag) { return dtype_of<decltype(tag)>(); });
}

ConstView without_broadcast(ConstView view) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.strides[axis] == 0) view.shape[axis] = std::min<int64_t>(view.shape[axis], 1);
  }
  return view;
}

ConstView broadcast_like(ConstView copy, const ConstView& original) {
  copy.shape = original.shape;
  for (int axis = 0; axis < original.rank(); ++axis) {
    if (original.strides[axis] == 0) copy.strides[axis] = 0;
  }
  return copy;
}

void check_fits_int32(int64_t count, std::string_view what) {
  if (count < std::numeric_limits<i32>::max()) return;
  throw Error(ErrorKind::OutOfMemory,
              text("a GPU takes fewer than 2^31 ", what, " in a call, got ", count));
}

Executor::Executor(const Context& context, Device device)
    : context_(context),
      device_(device),
      stream_{device.index, context.stream},
      driver_(driver_of(device.type)),
      scratch_(context) {}

void Executor::check_type(DType dtype) const {
  if (dtype != DType::Float64 || driver_.has_float64(stream_)) return;
  throw Error(ErrorKind::Unsupported, text(device_, " has no float64"));
}

Fault Executor::fault(std::string_view operator_name, std::string_view rule,
                      std::string_view item) {
  if (!context_.check_values || !context_.defer_checks) return {};
  // Or else a training loop in which no call waits would never hear of a bad value.
  if (!std::exchange(has_deferred_, true) && driver_.has_faults_in_host_memory() &&
      !is_capturing()) {
    throw_faults(driver_, stream_);
  }
  return {driver_.fault_words(stream_), {fault_slot(operator_name, rule, item)}};
}

void Executor::download(const void* buffer, int64_t offset, size_t bytes, void* target) const {
  if (bytes == 0) return;
  driver_.download(stream_, buffer, offset, bytes, target);
  throw_faults(driver_, stream_);
}

ConstView Executor::input(const ConstView& view) {
  check_type(view.dtype);
  if (is_aligned(view)) return view;
  const ConstView distinct = without_broadcast(view);
  const View aligned = take_view(distinct.shape, view.dtype);
  copy(distinct, aligned);
  return broadcast_like(aligned, view);
}

View Executor::output(const View& view) {
  check_type(view.dtype);
  if (is_aligned(view)) return view;
  return staged_outputs_.emplace_back(take_view(view.shape, view.dtype), view).first;
}

void Executor::finish() {
  for (const auto& [staged, target] : staged_outputs_) copy(staged, target);
  staged_outputs_.clear();
}

void Executor::submit(const Launch& pending, int64_t blocks) {
  if (blocks > std::numeric_limits<int32_t>::max()) {
    throw Error(ErrorKind::OutOfMemory, text("the call is too large for ", device_));
  }
  if (blocks <= 0) return;
  driver_.launch(stream_, pending.kernel, blocks, {pending.arguments.data(), pending.count});
}

}  // namespace foveal::gpu
