#include "foveal/yolo_decode.h"

#include <algorithm>
#include <cmath>

#include "foveal/backend/yolo_decode.h"
#include "ops/broadcast.h"
#include "ops/call.h"

namespace foveal {
namespace {

ConstView checked_operand(const Call& call, std::string_view name, const ConstView& operand,
                          const Dims& pairs) {
  call.check_small_input(name, operand, kAllTypes);
  const auto fits = [](int64_t size, int64_t wanted) { return size == 1 || size == wanted; };
  if (operand.rank() > pairs.size() ||
      !std::equal(operand.shape.begin(), operand.shape.end(), pairs.end() - operand.rank(), fits)) {
    call.refuse(name, " must broadcast to ", pairs, ", got shape ", operand.shape);
  }
  return broadcast(operand, pairs);
}

backend::YoloDecode prepare(Call& call, const ConstView& x, const ConstView& grid,
                            const ConstView& stride, const ConstView& anchor_grid,
                            const YoloDecodeOptions& options) {
  call.check_input("x", x, kFloatTypes);
  if (x.rank() == 0 || x.shape.back() < 4) {
    call.refuse("x must have shape [..., F] with F at least 4, got ", x.shape);
  }
  if (!std::isfinite(options.offset)) call.refuse("offset must be finite, got ", options.offset);
  Dims pairs = x.shape;
  pairs[x.rank() - 1] = 2;
  backend::YoloDecode arguments{x,
                                checked_operand(call, "grid", grid, pairs),
                                checked_operand(call, "stride", stride, pairs),
                                checked_operand(call, "anchor_grid", anchor_grid, pairs),
                                options.offset,
                                options.logits,
                                {},
                                options.max_abs};
  if (options.max_abs) {
    const View& max_abs = *options.max_abs;
    call.check_output("max_abs", max_abs, max_abs.size() == 1 ? max_abs.shape : Dims{},
                      x.dtype == DType::Float64 ? DType::Float64 : DType::Float32,
                      {{"x", x}, {"grid", grid}, {"stride", stride}, {"anchor_grid", anchor_grid}});
  }
  return arguments;
}

}  // namespace

Tensor yolo_decode(const Context& context, const ConstView& x, const ConstView& grid,
                   const ConstView& stride, const ConstView& anchor_grid,
                   const YoloDecodeOptions& options) {
  Call call(context, "yolo_decode");
  backend::YoloDecode arguments = prepare(call, x, grid, stride, anchor_grid, options);
  Tensor result = call.allocate(x.shape, x.dtype);
  arguments.out = result;
  call.run(arguments);
  return result;
}

void yolo_decode(const Context& context, const ConstView& x, const ConstView& grid,
                 const ConstView& stride, const ConstView& anchor_grid,
                 const YoloDecodeOptions& options, const View& out) {
  Call call(context, "yolo_decode");
  backend::YoloDecode arguments = prepare(call, x, grid, stride, anchor_grid, options);
  const ConstView max_abs = options.max_abs.value_or(View{.shape = {0}, .strides = {1}});
  call.check_output(
      "out", out, x.shape, x.dtype,
      {{"grid", grid}, {"stride", stride}, {"anchor_grid", anchor_grid}, {"max_abs", max_abs}});
  call.check_same_or_apart({"out", out}, {"x", x});
  arguments.out = out;
  call.run(arguments);
}

}  // namespace foveal
