#include "backends/gpu/executor.h"
#include "core/elements.h"
#include "foveal/backend/yolo_decode.h"

namespace foveal::gpu {

#include "backends/gpu/yolo/decode.cl"

namespace {

/// A host operand on the device, without the repeats that broadcasting adds.
template <class Real>
ConstView uploaded(Executor& exec, const ConstView& operand) {
  const ConstView distinct = without_broadcast(operand);
  std::vector<Real> values(distinct.size());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    values[i] = load_as<Real>(distinct, offset_of_position(distinct, i));
  }
  return broadcast_like(exec.view_of(exec.upload(values), distinct.shape), operand);
}

}  // namespace

template <>
void kernel(const Context& context, const backend::YoloDecode& call) {
  const ConstView& x = call.x;
  Executor exec(context, x.device);
  const auto operand = [&](const ConstView& view) {
    if (!view.device.is_host()) return exec.input(view);
    return x.dtype == DType::Float64 ? uploaded<double>(exec, view) : uploaded<float>(exec, view);
  };
  const ConstView input = exec.input(x);
  const View out = exec.output(call.out);
  const int64_t tiles = ceil_div(x.size(), DECODE_TILE);
  const auto maxima = exec.take<real>(call.max_abs ? tiles : 0, x.dtype);
  const View max_abs = call.max_abs ? exec.output(*call.max_abs) : View{};
  exec.launch(kKernel<decode_heads>, Blocks{tiles, x.dtype}, input, operand(call.grid),
              operand(call.stride), operand(call.anchor_grid), out,
              input.is_dense() && out.is_dense(), x.size(), x.shape.back(), call.offset,
              call.logits, call.max_abs.has_value(), maxima);
  if (call.max_abs) {
    exec.launch(kKernel<merge_maxima>, Blocks{1, max_abs.dtype}, maxima, tiles, max_abs);
  }
  exec.finish();
}

}  // namespace foveal::gpu
