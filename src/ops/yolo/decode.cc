#include "foveal/yolo_decode.h"

#include <algorithm>

#include "core/strides.h"
#include "foveal/backend/yolo_decode.h"
#include "ops/operator.h"

namespace foveal {
namespace ops {
namespace {

ConstView checked_operand(Call& call, std::string_view name, const ConstView& operand,
                          const Dims& pairs) {
  call.check_small_input(name, operand, kAllTypes);
  call.protect(name, operand);
  const auto fits = [](int64_t size, int64_t wanted) { return size == 1 || size == wanted; };
  if (operand.rank() > pairs.size() ||
      !std::equal(operand.shape.begin(), operand.shape.end(), pairs.end() - operand.rank(), fits)) {
    call.refuse(name, " must broadcast to ", pairs, ", got shape ", operand.shape);
  }
  return broadcast(operand, pairs);
}

/// `max_abs` may be any view of one element, and plan() declares it without axes.
std::optional<View> as_scalar(std::optional<View> view) {
  if (view && std::ranges::all_of(view->shape, [](int64_t extent) { return extent == 1; })) {
    view->shape = view->strides = {};
  }
  return view;
}

}  // namespace

struct YoloDecode {
  static constexpr Traits kTraits{
      .name = "yolo_decode", .outputs = 2, .output_names = "out max_abs"};

  ConstView x;
  ConstView grid;
  ConstView stride;
  ConstView anchor_grid;
  YoloDecodeOptions options;
  bool return_max = options.max_abs.has_value();

  void parameters(const Bind& bind) {
    bind({{"x", &x},
          {"grid", &grid},
          {"stride", &stride},
          {"anchor_grid", &anchor_grid},
          {"offset", &options.offset},
          {"logits", &options.logits},
          {"return_max", &return_max}});
  }

  backend::YoloDecode plan(Call& call) const {
    call.check_input("x", x, kFloatTypes);
    if (x.rank() == 0 || x.shape.back() < 4) {
      call.refuse("x must have shape [..., F] with F at least 4, got ", x.shape);
    }
    call.check_finite("offset", options.offset);
    Dims pairs = x.shape;
    pairs[x.rank() - 1] = 2;
    backend::YoloDecode plan{x,
                             checked_operand(call, "grid", grid, pairs),
                             checked_operand(call, "stride", stride, pairs),
                             checked_operand(call, "anchor_grid", anchor_grid, pairs),
                             options.offset,
                             options.logits,
                             call.output({.shape = x.shape, .dtype = x.dtype, .in_place = "x"}),
                             std::nullopt};
    if (return_max) {
      const DType wide = x.dtype == DType::Float64 ? DType::Float64 : DType::Float32;
      plan.max_abs = call.output({.shape = {}, .dtype = wide, .name = "max_abs"});
    } else {
      call.absent_output();
    }
    return plan;
  }
};
template Description describe<YoloDecode>();

}  // namespace ops

Tensor yolo_decode(const Context& context, const ConstView& x, const ConstView& grid,
                   const ConstView& stride, const ConstView& anchor_grid,
                   const YoloDecodeOptions& options) {
  const ops::YoloDecode op{x, grid, stride, anchor_grid, options};
  return ops::run(context, op, {std::nullopt, ops::as_scalar(options.max_abs)}).take();
}

void yolo_decode(const Context& context, const ConstView& x, const ConstView& grid,
                 const ConstView& stride, const ConstView& anchor_grid,
                 const YoloDecodeOptions& options, const View& out) {
  const ops::YoloDecode op{x, grid, stride, anchor_grid, options};
  ops::run(context, op, {out, ops::as_scalar(options.max_abs)});
}

}  // namespace foveal
