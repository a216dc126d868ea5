#include "foveal/im2sequence.h"

#include <cmath>

#include "core/elements.h"
#include "foveal/backend/im2sequence.h"
#include "ops/operator.h"

namespace foveal {
namespace ops {
namespace {

using backend::WindowGrid;

/// How many windows fit an image of this size; none on both axes if none fits on one.
Size2d windows_in(Size2d size, const Im2SequenceOptions& options) {
  const Padding2d& padding = options.padding;
  const auto count = [](int64_t padded, int64_t kernel, int64_t dilation, int64_t stride) {
    return floor_div(padded - dilation * (kernel - 1) - 1, stride) + 1;
  };
  const Size2d windows{count(size.height + padding.top + padding.bottom, options.kernel_size.height,
                             options.dilation.height, options.stride.height),
                       count(size.width + padding.left + padding.right, options.kernel_size.width,
                             options.dilation.width, options.stride.width)};
  return windows.height > 0 && windows.width > 0 ? windows : Size2d{};
}

void check_geometry(const Call& call, Size2d canvas, const Im2SequenceOptions& options) {
  call.check_range("kernel_size", options.kernel_size, 1, kMaxExtent);
  call.check_range("stride", options.stride, 1, kMaxExtent);
  call.check_range("dilation", options.dilation, 1, kMaxExtent);
  call.check_range("out_stride", options.out_stride, 1, kMaxExtent);
  call.check_range("padding", {options.padding.top, options.padding.left}, 0, kMaxExtent);
  call.check_range("padding", {options.padding.bottom, options.padding.right}, 0, kMaxExtent);
  if (windows_in(canvas, options) == Size2d{}) {
    call.refuse("kernel_size ", options.kernel_size, " at dilation ", options.dilation,
                " must fit the padded canvas, which is ",
                Size2d{canvas.height + options.padding.top + options.padding.bottom,
                       canvas.width + options.padding.left + options.padding.right});
  }
}

Size2d real_size(const Call& call, const ConstView& sizes, int64_t image, Size2d canvas,
                 Size2d out_stride) {
  const auto side = [&](int axis, int64_t limit, int64_t divisor) {
    const auto given = load_as<double>(sizes, offset_of(sizes, image, axis));
    if (!(given >= 0 && std::trunc(given) <= static_cast<double>(limit * divisor))) {
      call.refuse("sizes must be from 0 to the canvas ", canvas, " times out_stride ", out_stride,
                  ", got ", given, " for image ", image);
    }
    return std::min(ceil_div(static_cast<int64_t>(given), divisor), limit);
  };
  return {side(0, canvas.height, out_stride.height), side(1, canvas.width, out_stride.width)};
}

struct Sequences {
  WindowGrid grid;
  std::span<const int64_t> offsets;
  Dims shape;  // of the values
};

Sequences sequences_of(Call& call, const Dims& input, const Im2SequenceOptions& options) {
  const Size2d canvas{input[2], input[3]};
  check_geometry(call, canvas, options);
  std::optional<ConstView> sizes;
  if (options.sizes) {
    call.check_small_input("sizes", *options.sizes, kAllTypes);
    call.check_shape("sizes", *options.sizes, {input[0], 2}, "[N, 2]");
    sizes = call.on_host(*options.sizes);
  }
  const auto images = call.take<WindowGrid::Image>(input[0]);
  const auto offsets = call.take<int64_t>(input[0] + 1);
  offsets[0] = 0;
  for (int64_t n = 0; n < input[0]; ++n) {
    const Size2d size = sizes ? real_size(call, *sizes, n, canvas, options.out_stride) : canvas;
    const Size2d windows = windows_in(size, options);
    images[n] = {size, windows, offsets[n]};
    offsets[n + 1] = saturating_sum(offsets[n], saturating_product(windows.height, windows.width));
  }
  const Size2d kernel = options.kernel_size;
  const Size2d padding{options.padding.top, options.padding.left};
  const Dims shape{offsets.back(), saturating_product(input[1], kernel.height * kernel.width)};
  return {{kernel, options.stride, options.dilation, padding, images}, offsets, shape};
}

}  // namespace

struct Im2Sequence {
  static constexpr Traits kTraits{.name = "im2sequence",
                                  .outputs = 2,
                                  .is_exact = true,
                                  .adjoint = "im2sequence_backward",
                                  .output_names = "values offsets"};

  ConstView x;
  Im2SequenceOptions options;

  void parameters(const Bind& bind) {
    bind({{"x", &x},
          required({"kernel_size", &options.kernel_size}),
          {"stride", &options.stride},
          {"padding", &options.padding},
          {"dilation", &options.dilation},
          {"sizes", &options.sizes},
          {"out_stride", &options.out_stride}});
  }

  backend::Im2Sequence plan(Call& call) const {
    call.check_input("x", x, kAllTypes);
    call.check_image_shape("x", x.shape);
    const Sequences sequences = sequences_of(call, x.shape, options);
    const View out = call.output({sequences.shape, x.dtype});
    call.offsets_output(sequences.offsets);
    return {x, sequences.grid, out};
  }
};
template Description describe<Im2Sequence>();

struct Im2SequenceBackward {
  static constexpr Traits kTraits{.name = "im2sequence_backward"};

  MaybeRagged grad;
  Dims input_shape;
  Im2SequenceOptions options;

  void parameters(const Bind& bind) {
    bind({{"grad", &grad},
          {"input_shape", &input_shape, 4},
          required({"kernel_size", &options.kernel_size}),
          {"stride", &options.stride},
          {"padding", &options.padding},
          {"dilation", &options.dilation},
          {"sizes", &options.sizes},
          {"out_stride", &options.out_stride},
          {"channels_last", &options.layout}});
  }

  backend::Im2SequenceBackward plan(Call& call) const {
    const ConstView& values = grad.values();
    call.check_input("grad", values, kFloatTypes);
    call.check_image_shape("input_shape", input_shape);
    const Sequences sequences = sequences_of(call, input_shape, options);
    call.check_shape("grad", values, sequences.shape, "[windows, C * Kh * Kw]");
    if (grad.ragged() && !std::ranges::equal(call.offsets_of("grad", grad), sequences.offsets)) {
      call.refuse("grad must have the offsets that im2sequence gives for these sizes and options");
    }
    return {values, sequences.grid, call.output({input_shape, values.dtype, options.layout})};
  }
};
template Description describe<Im2SequenceBackward>();

}  // namespace ops

RaggedTensor im2sequence(const Context& context, const ConstView& x,
                         const Im2SequenceOptions& options) {
  return ops::run(context, ops::Im2Sequence{x, options}).take_pair<RaggedTensor>();
}

Tensor im2sequence(const Context& context, const ConstView& x, const Im2SequenceOptions& options,
                   const View& out) {
  return ops::run(context, ops::Im2Sequence{x, options}, {out}).take(1);
}

Tensor im2sequence_backward(const Context& context, const MaybeRagged& grad,
                            const Dims& input_shape, const Im2SequenceOptions& options) {
  return ops::run(context, ops::Im2SequenceBackward{grad, input_shape, options}).take();
}

void im2sequence_backward(const Context& context, const MaybeRagged& grad, const Dims& input_shape,
                          const Im2SequenceOptions& options, const View& out) {
  ops::run(context, ops::Im2SequenceBackward{grad, input_shape, options}, {out});
}

}  // namespace foveal
