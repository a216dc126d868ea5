#include "backends/kernels.h"
#include "foveal/backend/yolo_decode.h"

#include "backends/gpu/job.h"
#include "backends/gpu/kernels/yolo_decode.h"
#include "core/elements.h"

namespace foveal::gpu {
namespace {

/// A host operand on the device, without the repeats that broadcasting adds.
template <class Real>
ConstView sent(Job& job, const ConstView& operand, Device device) {
  ConstView distinct = operand;
  for (int axis = 0; axis < operand.rank(); ++axis) {
    if (operand.strides[axis] == 0) distinct.shape[axis] = 1;
  }
  std::vector<Real> values(operand.size() == 0 ? 0 : distinct.size());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    values[i] = load_as<Real>(distinct, offset_of_position(distinct, i));
  }
  Dims strides = strides_of(distinct.shape);
  for (int axis = 0; axis < operand.rank(); ++axis) {
    if (operand.strides[axis] == 0) strides[axis] = 0;
  }
  return {job.table(values).buffer, 0, dtype_of<Real>(), operand.shape, strides, device};
}

void yolo_decode(const Context& context, const backend::YoloDecode& call) {
  const ConstView& x = call.x;
  const bool is_wide = x.dtype == DType::Float64;
  Job job(context, x.device);
  const auto operand = [&](const ConstView& view) {
    if (!view.device.is_host()) return job.walk(job.input(view));
    return job.walk(is_wide ? sent<double>(job, view, x.device) : sent<float>(job, view, x.device));
  };
  const ConstView input = job.input(x);
  const View out = job.output(call.out);
  const int64_t tiles = ceil_div(x.size(), DECODE_TILE);
  const auto maxima = job.take<u8>(tiles * (is_wide ? 8 : 4));
  const View max_abs = call.max_abs ? job.output(*call.max_abs) : View{};
  job.launch_groups({"decode_heads", x.dtype}, tiles, job.walk(input), operand(call.grid),
                    operand(call.stride), operand(call.anchor_grid), job.walk(out),
                    input.is_dense() && out.is_dense(), x.size(), x.shape.back(), call.offset,
                    call.logits, call.max_abs.has_value(), maxima);
  if (call.max_abs) job.launch_groups({"merge_maxima", max_abs.dtype}, 1, maxima, tiles, max_abs);
  job.finish();
}

}  // namespace

template <>
backend::Kernel<backend::YoloDecode> kernel() {
  return {yolo_decode};
}

}  // namespace foveal::gpu
