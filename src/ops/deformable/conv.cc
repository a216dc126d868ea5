#include "core/strides.h"
#include "foveal/backend/deform_conv.h"
#include "ops/operator.h"

namespace foveal {
namespace ops {
namespace {

/// The arguments that the two operators share.
struct ConvInputs {
  ConstView x;
  ConstView offset;
  ConstView weight;
  DeformConvOptions options;

  Dims result_shape() const {
    return {x.shape[0], weight.shape[0], offset.shape[2], offset.shape[3]};
  }
};

void check_weight(Call& call, const ConstView& x, const ConstView& weight) {
  call.check_input("weight", weight, {x.dtype});
  call.check_shape("weight", weight, {kAnySize, kAnySize, kAnySize, kAnySize},
                   "[Cout, C / groups, Kh, Kw]");
  call.check_range("the output channels of weight", weight.shape[0], 0, kMaxExtent);
  call.check_range("the kernel size of weight", {weight.shape[2], weight.shape[3]}, 1, kMaxExtent);
  if (weight.shape[1] == 0 || x.shape[1] % weight.shape[1] != 0) {
    call.refuse("weight's second axis must divide the ", x.shape[1], " channels of x, got shape ",
                weight.shape);
  }
  if (const int64_t groups = x.shape[1] / weight.shape[1]; weight.shape[0] % groups != 0) {
    call.refuse("weight's first axis must be a multiple of its ", groups, " groups, got shape ",
                weight.shape);
  }
}

Size2d output_size(const Call& call, const ConvInputs& in) {
  const Size2d stride = in.options.stride;
  const Size2d dilation = in.options.dilation;
  const Padding2d padding = in.options.padding;
  call.check_range("stride", stride, 1, kMaxExtent);
  call.check_range("dilation", dilation, 1, kMaxExtent);
  call.check_range("padding", {padding.top, padding.left}, 0, kMaxExtent);
  call.check_range("padding", {padding.bottom, padding.right}, 0, kMaxExtent);
  const Size2d padded{in.x.shape[2] + padding.top + padding.bottom,
                      in.x.shape[3] + padding.left + padding.right};
  call.check_range("each side of x with its padding", padded, 0, backend::kMaxDeformConvSide);
  const Size2d kernel{in.weight.shape[2], in.weight.shape[3]};
  const Size2d slack{padded.height - dilation.height * (kernel.height - 1) - 1,
                     padded.width - dilation.width * (kernel.width - 1) - 1};
  if (slack.height < 0 || slack.width < 0) {
    call.refuse("weight's kernel ", kernel, " at dilation ", dilation,
                " must fit x with its padding, which is ", padded);
  }
  return {slack.height / stride.height + 1, slack.width / stride.width + 1};
}

backend::DeformConvInputs checked(Call& call, const ConvInputs& in) {
  const auto& [x, offset, weight, options] = in;
  call.check_input("x", x, kFloatTypes);
  call.check_image_shape("x", x.shape);
  call.check_range("the channels of x", x.shape[1], 1, kMaxExtent);
  call.check_range("the pixels of x", x.shape[2] * x.shape[3], 0, kMaxExtent);
  check_weight(call, x, weight);
  const Size2d size = output_size(call, in);

  // Narrower maps are computed in float32, which would silently lose the digits of a float64.
  const DTypeSet sample_types = x.dtype == DType::Float64
                                    ? kFloatTypes
                                    : DTypeSet{DType::Float32, DType::Float16, DType::BFloat16};
  call.check_input("offset", offset, sample_types);
  call.check_image_shape("offset", offset.shape);
  const int64_t per_group = 2 * weight.shape[2] * weight.shape[3];
  const int64_t offset_groups = offset.shape[1] / per_group;
  if (offset_groups == 0 || x.shape[1] % offset_groups != 0 ||
      offset.shape != Dims{x.shape[0], offset_groups * per_group, size.height, size.width}) {
    call.refuse("offset must have shape [", x.shape[0], ", offset groups * ", per_group, ", ",
                size.height, ", ", size.width, "], with groups that divide the ", x.shape[1],
                " channels of x, got ", offset.shape);
  }
  if (options.mask) {
    call.check_input("mask", *options.mask, sample_types);
    call.check_shape("mask", *options.mask,
                     {x.shape[0], offset.shape[1] / 2, size.height, size.width},
                     "[N, offset groups * Kh * Kw, Ho, Wo]");
  }
  const Size2d padding{options.padding.top, options.padding.left};
  return {x, offset, weight, options.mask, options.stride, padding, options.dilation};
}

}  // namespace

struct DeformConv {
  static constexpr Traits kTraits{.name = "deform_conv2d", .adjoint = "deform_conv2d_backward"};

  ConvInputs in;

  void parameters(const Bind& bind) {
    bind({{"x", &in.x},
          {"offset", &in.offset},
          {"weight", &in.weight},
          {"bias", &in.options.bias},
          {"stride", &in.options.stride},
          {"padding", &in.options.padding},
          {"dilation", &in.options.dilation},
          {"mask", &in.options.mask}});
  }

  backend::DeformConv plan(Call& call) const {
    const backend::DeformConvInputs inputs = checked(call, in);
    const std::optional<ConstView>& bias = in.options.bias;
    if (bias) {
      call.check_input("bias", *bias, {in.x.dtype});
      call.check_shape("bias", *bias, {in.weight.shape[0]}, "[Cout]");
    }
    return {inputs, bias, call.output({in.result_shape(), in.x.dtype, layout_like(in.x)})};
  }
};
template Description describe<DeformConv>();

struct DeformConvBackward {
  static constexpr Traits kTraits{.name = "deform_conv2d_backward",
                                  .outputs = 5,
                                  .out_arrays = 5,
                                  .output_names = "input offset weight bias mask"};

  ConstView grad;
  ConvInputs in;
  DeformConvBackwardOptions wanted;

  void parameters(const Bind& bind) {
    bind({{"grad", &grad},
          {"x", &in.x},
          {"offset", &in.offset},
          {"weight", &in.weight},
          {"stride", &in.options.stride},
          {"padding", &in.options.padding},
          {"dilation", &in.options.dilation},
          {"mask", &in.options.mask},
          {"input_grad", &wanted.input_grad},
          {"offset_grad", &wanted.offset_grad},
          {"weight_grad", &wanted.weight_grad},
          {"bias_grad", &wanted.bias_grad},
          {"mask_grad", &wanted.mask_grad}});
  }

  backend::DeformConvBackward plan(Call& call) const {
    const backend::DeformConvInputs inputs = checked(call, in);
    call.check_input("grad", grad, {in.x.dtype});
    call.check_shape("grad", grad, in.result_shape(), "[N, Cout, Ho, Wo]");
    const auto gradient = [&](bool is_wanted, std::string_view name, const Dims& shape, DType dtype,
                              Layout layout = Layout::Contiguous) -> std::optional<View> {
      if (!is_wanted) {
        call.absent_output();
        return std::nullopt;
      }
      const View view = call.output({shape, dtype, layout, name});
      return view.size() > 0 ? std::optional(view) : std::nullopt;
    };
    const ConstView mask = inputs.mask.value_or(ConstView{});
    return {grad,
            inputs,
            {gradient(wanted.input_grad, "out[0]", in.x.shape, grad.dtype, layout_like(in.x)),
             gradient(wanted.offset_grad, "out[1]", in.offset.shape, in.offset.dtype),
             gradient(wanted.weight_grad, "out[2]", in.weight.shape, grad.dtype),
             gradient(wanted.bias_grad, "out[3]", {grad.shape[1]}, grad.dtype),
             gradient(wanted.mask_grad && inputs.mask, "out[4]", mask.shape, mask.dtype)}};
  }
};
template Description describe<DeformConvBackward>();

}  // namespace ops

Tensor deform_conv2d(const Context& context, const ConstView& x, const ConstView& offset,
                     const ConstView& weight, const DeformConvOptions& options) {
  return ops::run(context, ops::DeformConv{{x, offset, weight, options}}).take();
}

void deform_conv2d(const Context& context, const ConstView& x, const ConstView& offset,
                   const ConstView& weight, const DeformConvOptions& options, const View& out) {
  ops::run(context, ops::DeformConv{{x, offset, weight, options}}, {out});
}

DeformConvGradients<Tensor> deform_conv2d_backward(const Context& context, const ConstView& grad,
                                                   const ConstView& x, const ConstView& offset,
                                                   const ConstView& weight,
                                                   const DeformConvOptions& options,
                                                   const DeformConvBackwardOptions& wanted) {
  const ops::DeformConvBackward op{grad, {x, offset, weight, options}, wanted};
  const auto all = ops::run(context, op).list;
  return {all[0].tensor, all[1].tensor, all[2].tensor, all[3].tensor, all[4].tensor};
}

void deform_conv2d_backward(const Context& context, const ConstView& grad, const ConstView& x,
                            const ConstView& offset, const ConstView& weight,
                            const DeformConvOptions& options,
                            const DeformConvBackwardOptions& wanted,
                            const DeformConvGradients<View>& out) {
  const DeformConvBackwardOptions given{
      wanted.input_grad && out.input, wanted.offset_grad && out.offset,
      wanted.weight_grad && out.weight, wanted.bias_grad && out.bias, wanted.mask_grad && out.mask};
  ops::run(context, ops::DeformConvBackward{grad, {x, offset, weight, options}, given},
           {out.input, out.offset, out.weight, out.bias, out.mask});
}

}  // namespace foveal
