#include "backends/gpu/executor.h"
#include "foveal/backend/boxes.h"

namespace foveal::gpu {

#include "backends/gpu/boxes/transforms.cl"

namespace {

bool are_real_quads(DType variant, std::initializer_list<ConstView> arrays) {
  return std::ranges::all_of(arrays, [=](const ConstView& boxes) {
    return boxes.dtype == variant && has_quads(boxes, boxes.rank() - 1);
  });
}

/// Decodes if there is a `max_log_scale`, and otherwise encodes.
void run_box_coder(const Context& context, const backend::BoxCoding& call,
                   std::optional<double> max_log_scale) {
  BoxCoder coder{
      {}, scalar_of(max_log_scale.value_or(0)), call.prior_variances.has_value(), call.inclusive};
  std::ranges::transform(call.variances, coder.variances, scalar_of);
  Executor exec(context, call.out.device);
  const ConstView values = exec.input(call.values);
  const ConstView priors = exec.input(call.priors);
  const ConstView variances = call.prior_variances ? exec.input(*call.prior_variances) : priors;
  const View out = exec.output(call.out);
  const Threads boxes{out.size() / 4, call.arithmetic_type()};
  exec.launch(kKernel<code_boxes>, boxes, values, priors, variances, coder,
              max_log_scale.has_value(), out, boxes.count,
              are_real_quads(boxes.variant, {values, priors, variances, out}));
  exec.finish();
}

}  // namespace

template <>
void kernel(const Context& context, const backend::BoxConvert& call) {
  Executor exec(context, call.out.device);
  const ConstView given = exec.input(call.boxes);
  const View out = exec.output(call.out);
  const Threads boxes{out.size() / 4, call.arithmetic_type()};
  exec.launch(kKernel<convert_boxes>, boxes, given, call.in_fmt, call.out_fmt, out, boxes.count,
              are_real_quads(boxes.variant, {given, out}));
  exec.finish();
}

template <>
void kernel(const Context& context, const backend::BoxEncode& call) {
  run_box_coder(context, call, std::nullopt);
}

template <>
void kernel(const Context& context, const backend::BoxDecode& call) {
  run_box_coder(context, call, call.max_log_scale);
}

}  // namespace foveal::gpu
