#include "foveal/roi_pool.h"

#include "core/strides.h"
#include "foveal/backend/roi_pool.h"
#include "ops/operator.h"
#include "ops/roi/checks.h"

namespace foveal {
namespace ops {
namespace {

constexpr std::string_view kRoundings[]{"exact", "float", "rfcn"};

RoiAlignOptions checked(const Call& call, const RoiPoolOptions& options) {
  call.check_enum("rounding", options.rounding, BinRounding::Rfcn);
  return {options.output_size, options.spatial_scale, 0, false, options.layout};
}

void check_argmax_fits(const Call& call, std::string_view name, const Dims& map) {
  if (map[2] * map[3] <= INT32_MAX) return;
  call.refuse(name, " must have at most ", INT32_MAX, " pixels per channel for argmax, got ", map);
}

backend::RoiAlign plan_position_sensitive(Call& call, const ConstView& x, const MaybeRagged& boxes,
                                          const RoiAlignOptions& options) {
  check_average(call, options);
  call.check_input("x", x, kFloatTypes);
  call.check_image_shape("x", x.shape);
  const backend::RoiSampling rois = check_forward(call, boxes, x.shape[0], options);
  const auto [height, width] = options.output_size;
  if (x.shape[1] % (height * width) != 0) {
    call.refuse("x must have a multiple of ", height, " * ", width, " channels, got ", x.shape);
  }
  return {x, rois,
          call.output({{rois.corners.shape[0], x.shape[1] / (height * width), height, width},
                       x.dtype,
                       options.layout.value_or(layout_like(x))})};
}

backend::RoiAlignBackward plan_position_sensitive(Call& call, const ConstView& grad,
                                                  const MaybeRagged& boxes, const Dims& input_shape,
                                                  const RoiAlignOptions& options) {
  check_average(call, options);
  call.check_input("grad", grad, kFloatTypes);
  call.check_image_shape("input_shape", input_shape);
  call.check_shape("grad", grad, {kAnySize, kAnySize, kAnySize, kAnySize}, "[R, C, Ph, Pw]");
  Dims per_bin = input_shape;
  per_bin[1] = grad.shape[1];
  const backend::RoiSampling rois = check_backward(call, grad, boxes, per_bin, options);
  if (saturating_product(grad.shape[1], grad.shape[2] * grad.shape[3]) != input_shape[1]) {
    call.refuse("input_shape must have C * Ph * Pw channels for a grad of ", grad.shape, ", got ",
                input_shape);
  }
  return {grad, rois, gradient_output(call, grad, input_shape, options)};
}

}  // namespace

struct PixelPooling {
  ConstView x;
  MaybeRagged boxes;
  RoiPoolOptions options;

  void parameters(const Bind& bind) {
    bind({{"x", &x},
          rois_parameter(&boxes),
          required({"output_size", &options.output_size}),
          {"spatial_scale", &options.spatial_scale},
          {"rounding", Choice(&options.rounding, kRoundings)}});
  }

  backend::RoiPool plan_maxima(Call& call, bool has_argmax) const {
    call.check_input("x", x, kFloatTypes);
    call.check_image_shape("x", x.shape);
    if (has_argmax) check_argmax_fits(call, "x", x.shape);
    const RoiAlignOptions sampling = checked(call, options);
    const backend::RoiSampling rois = check_forward(call, boxes, x.shape[0], sampling);
    backend::RoiPool pool{{x, rois, pooled_output(call, x, rois, sampling)}, options.rounding, {}};
    if (has_argmax) {
      const Layout layout = options.layout.value_or(layout_like(x));
      pool.argmax = call.output({pool.out.shape, DType::Int32, layout, "argmax"});
    }
    return pool;
  }
};

struct RoiPool : PixelPooling {
  static constexpr Traits kTraits{.name = "roi_pool", .is_exact = true};

  backend::RoiPool plan(Call& call) const { return plan_maxima(call, false); }
};
template Description describe<RoiPool>();

struct RoiPoolWithArgmax : PixelPooling {
  static constexpr Traits kTraits{.name = "roi_pool_with_argmax",
                                  .outputs = 2,
                                  .out_arrays = 2,
                                  .is_exact = true,
                                  .adjoint = "roi_pool_backward",
                                  .output_names = "out argmax"};

  backend::RoiPool plan(Call& call) const { return plan_maxima(call, true); }
};
template Description describe<RoiPoolWithArgmax>();

struct RoiPoolBackward {
  static constexpr Traits kTraits{.name = "roi_pool_backward"};

  ConstView grad;
  MaybeRagged boxes;
  ConstView argmax;
  Dims input_shape;
  RoiPoolOptions options;

  void parameters(const Bind& bind) {
    bind({{"grad", &grad},
          rois_parameter(&boxes),
          {"argmax", &argmax},
          {"input_shape", &input_shape, 4},
          {"channels_last", &options.layout}});
  }

  backend::RoiPoolBackward plan(Call& call) const {
    const RoiAlignOptions sampling = checked(call, options);
    const backend::RoiSampling rois = check_backward(call, grad, boxes, input_shape, sampling);
    check_argmax_fits(call, "input_shape", input_shape);
    call.check_input("argmax", argmax, DTypeSet{DType::Int32});
    call.check_shape("argmax", argmax, grad.shape, "[R, C, Ph, Pw]");
    return {{grad, rois, gradient_output(call, grad, input_shape, sampling)}, argmax};
  }
};
template Description describe<RoiPoolBackward>();

struct PsRoiPool : PixelPooling {
  static constexpr Traits kTraits{.name = "ps_roi_pool", .adjoint = "ps_roi_pool_backward"};

  backend::PsRoiPool plan(Call& call) const {
    return {plan_position_sensitive(call, x, boxes, checked(call, options)), options.rounding};
  }
};
template Description describe<PsRoiPool>();

struct PsRoiPoolBackward {
  static constexpr Traits kTraits{.name = "ps_roi_pool_backward"};

  ConstView grad;
  MaybeRagged boxes;
  Dims input_shape;
  RoiPoolOptions options;

  void parameters(const Bind& bind) {
    bind({{"grad", &grad},
          rois_parameter(&boxes),
          {"input_shape", &input_shape, 4},
          {"spatial_scale", &options.spatial_scale},
          {"rounding", Choice(&options.rounding, kRoundings)},
          {"channels_last", &options.layout}});
  }

  backend::PsRoiPoolBackward plan(Call& call) const {
    return {plan_position_sensitive(call, grad, boxes, input_shape, checked(call, options)),
            options.rounding};
  }
};
template Description describe<PsRoiPoolBackward>();

struct PsRoiAlign : Sampled<> {
  static constexpr Traits kTraits{.name = "ps_roi_align", .adjoint = "ps_roi_align_backward"};

  backend::PsRoiAlign plan(Call& call) const {
    return {plan_position_sensitive(call, x, boxes, options)};
  }
};
template Description describe<PsRoiAlign>();

struct PsRoiAlignBackward : SampledBackward<> {
  static constexpr Traits kTraits{.name = "ps_roi_align_backward"};

  backend::PsRoiAlignBackward plan(Call& call) const {
    return {plan_position_sensitive(call, grad, boxes, input_shape, options)};
  }
};
template Description describe<PsRoiAlignBackward>();

}  // namespace ops

Tensor roi_pool(const Context& context, const ConstView& x, const MaybeRagged& boxes,
                const RoiPoolOptions& options) {
  return ops::run(context, ops::RoiPool{{x, boxes, options}}).take();
}

void roi_pool(const Context& context, const ConstView& x, const MaybeRagged& boxes,
              const RoiPoolOptions& options, const View& out) {
  ops::run(context, ops::RoiPool{{x, boxes, options}}, {out});
}

RoiMaxima roi_pool_with_argmax(const Context& context, const ConstView& x, const MaybeRagged& boxes,
                               const RoiPoolOptions& options) {
  return ops::run(context, ops::RoiPoolWithArgmax{{x, boxes, options}}).take_pair<RoiMaxima>();
}

void roi_pool_with_argmax(const Context& context, const ConstView& x, const MaybeRagged& boxes,
                          const RoiPoolOptions& options, const View& out, const View& argmax) {
  ops::run(context, ops::RoiPoolWithArgmax{{x, boxes, options}}, {out, argmax});
}

Tensor roi_pool_backward(const Context& context, const ConstView& grad, const MaybeRagged& boxes,
                         const ConstView& argmax, const Dims& input_shape,
                         const RoiPoolOptions& options) {
  return ops::run(context, ops::RoiPoolBackward{grad, boxes, argmax, input_shape, options}).take();
}

void roi_pool_backward(const Context& context, const ConstView& grad, const MaybeRagged& boxes,
                       const ConstView& argmax, const Dims& input_shape,
                       const RoiPoolOptions& options, const View& out) {
  ops::run(context, ops::RoiPoolBackward{grad, boxes, argmax, input_shape, options}, {out});
}

Tensor ps_roi_pool(const Context& context, const ConstView& x, const MaybeRagged& boxes,
                   const RoiPoolOptions& options) {
  return ops::run(context, ops::PsRoiPool{{x, boxes, options}}).take();
}

void ps_roi_pool(const Context& context, const ConstView& x, const MaybeRagged& boxes,
                 const RoiPoolOptions& options, const View& out) {
  ops::run(context, ops::PsRoiPool{{x, boxes, options}}, {out});
}

Tensor ps_roi_pool_backward(const Context& context, const ConstView& grad, const MaybeRagged& boxes,
                            const Dims& input_shape, const RoiPoolOptions& options) {
  return ops::run(context, ops::PsRoiPoolBackward{grad, boxes, input_shape, options}).take();
}

void ps_roi_pool_backward(const Context& context, const ConstView& grad, const MaybeRagged& boxes,
                          const Dims& input_shape, const RoiPoolOptions& options, const View& out) {
  ops::run(context, ops::PsRoiPoolBackward{grad, boxes, input_shape, options}, {out});
}

Tensor ps_roi_align(const Context& context, const ConstView& x, const MaybeRagged& boxes,
                    const RoiAlignOptions& options) {
  return ops::run(context, ops::PsRoiAlign{{x, boxes, options}}).take();
}

void ps_roi_align(const Context& context, const ConstView& x, const MaybeRagged& boxes,
                  const RoiAlignOptions& options, const View& out) {
  ops::run(context, ops::PsRoiAlign{{x, boxes, options}}, {out});
}

Tensor ps_roi_align_backward(const Context& context, const ConstView& grad,
                             const MaybeRagged& boxes, const Dims& input_shape,
                             const RoiAlignOptions& options) {
  return ops::run(context, ops::PsRoiAlignBackward{{grad, boxes, input_shape, options}}).take();
}

void ps_roi_align_backward(const Context& context, const ConstView& grad, const MaybeRagged& boxes,
                           const Dims& input_shape, const RoiAlignOptions& options,
                           const View& out) {
  ops::run(context, ops::PsRoiAlignBackward{{grad, boxes, input_shape, options}}, {out});
}

}  // namespace foveal
