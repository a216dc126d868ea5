#include "foveal/roi_align.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/strides.h"
#include "foveal/backend/multi_scale_roi_align.h"
#include "foveal/backend/roi_pool.h"
#include "foveal/backend/rotated_roi_align.h"
#include "foveal/rotated.h"
#include "ops/operator.h"
#include "ops/roi/checks.h"

namespace foveal {
namespace ops {
namespace {

constexpr int64_t kMaxLevels = 32;
constexpr std::string_view kModes[]{"avg", "max", "max_corner"};

RoiAlignOptions sampling_options(const MultiScaleRoiAlignOptions& options) {
  return {options.output_size, 1.0, options.sampling_ratio, options.aligned, options.layout};
}

/// The levels of a list of maps with this name and length.
std::span<const backend::RoiLevel> levels_of(Call& call, std::string_view name, size_t count,
                                             const MultiScaleRoiAlignOptions& options) {
  const std::vector<double>& scales = options.spatial_scales;
  call.check_range("the number of " + std::string(name), static_cast<int64_t>(count), 1,
                   kMaxLevels);
  if (scales.size() != count) {
    call.refuse("spatial_scales must have a number for each of the ", count, " ", name, ", got ",
                scales.size());
  }
  call.check_positive("canonical_scale", options.canonical_scale);
  const auto level_of = [&](size_t map) { return std::round(-std::log2(scales[map])); };
  const auto levels = call.take<backend::RoiLevel>(std::ssize(scales));
  for (size_t map = 0; map < count; ++map) {
    call.check_positive("spatial_scales", scales[map]);
    if (map > 0 && scales[map] > scales[map - 1]) {
      call.refuse("spatial_scales must run from the finest map to the coarsest, got ", scales[map],
                  " after ", scales[map - 1]);
    }
    // The rule solved for the area, so that no backend's logarithm can change a box's level.
    const double octaves = level_of(map) - static_cast<double>(options.canonical_level) - 1e-6;
    const double side = options.canonical_scale * std::exp2(octaves);
    const bool is_repeated = map > 0 && level_of(map) == level_of(map - 1);
    levels[map] = {scales[map],
                   is_repeated ? std::numeric_limits<double>::infinity() : side * side};
  }
  return levels;
}

void check_level_shape(const Call& call, std::string_view name, const Dims& shape,
                       const Dims& first) {
  call.check_image_shape(name, shape);
  if (shape[0] != first[0] || shape[1] != first[1]) {
    call.refuse(name, " must have the N and C of the first map, ", first, ", got ", shape);
  }
}

}  // namespace

struct RoiAlign : Sampled<> {
  static constexpr Traits kTraits{.name = "roi_align", .adjoint = "roi_align_backward"};

  void parameters(const Bind& bind) {
    bind_with(bind, Parameter{"mode", Choice(&options.mode, kModes)});
  }

  backend::RoiAlign plan(Call& call) const {
    call.check_enum("mode", options.mode, RoiAlignMode::MaxCorner);
    return plan_pooling(call);
  }

  void run(Call& call, const backend::RoiAlign& plan) const {
    if (!call.has_elements_to_write()) return;
    if (options.mode == RoiAlignMode::Avg) return call.run(plan);
    call.run(backend::RoiAlignMax{plan, options.mode});
  }
};
template Description describe<RoiAlign>();

struct RoiAlignBackward : SampledBackward<> {
  static constexpr Traits kTraits{.name = "roi_align_backward"};

  void parameters(const Bind& bind) {
    bind_with(bind, Parameter{"mode", Choice(&options.mode, kModes)}, Parameter{"x", &options.x});
  }

  backend::RoiAlignBackward plan(Call& call) const {
    call.check_enum("mode", options.mode, RoiAlignMode::MaxCorner);
    const backend::RoiSampling rois = check_backward(call, grad, boxes, input_shape, options);
    if (options.mode != RoiAlignMode::Avg) {
      if (!options.x) call.refuse("x must be given to find the maxima again");
      call.check_input("x", *options.x, DTypeSet{grad.dtype});
      call.check_shape("x", *options.x, input_shape, "[N, C, H, W]");
    }
    return {grad, rois, gradient_output(call, grad, input_shape, options)};
  }

  void run(Call& call, const backend::RoiAlignBackward& plan) const {
    if (!call.has_elements_to_write()) return;
    if (options.mode == RoiAlignMode::Avg || !options.x) return call.run(plan);
    call.run(backend::RoiAlignMaxBackward{plan, options.mode, *options.x});
  }
};
template Description describe<RoiAlignBackward>();

struct RotatedRoiAlign : Sampled<kRotated> {
  static constexpr Traits kTraits{.name = "rotated.roi_align",
                                  .adjoint = "rotated.roi_align_backward"};

  backend::RotatedRoiAlign plan(Call& call) const {
    check_average(call, options);
    return {plan_pooling(call)};
  }
};
template Description describe<RotatedRoiAlign>();

struct RotatedRoiAlignBackward : SampledBackward<kRotated> {
  static constexpr Traits kTraits{.name = "rotated.roi_align_backward"};

  backend::RotatedRoiAlignBackward plan(Call& call) const {
    check_average(call, options);
    const auto rois = check_backward(call, grad, boxes, input_shape, options, kRotated);
    return {{grad, rois, gradient_output(call, grad, input_shape, options)}};
  }
};
template Description describe<RotatedRoiAlignBackward>();

struct MultiScaleRoiAlign {
  static constexpr Traits kTraits{.name = "multi_scale_roi_align",
                                  .adjoint = "multi_scale_roi_align_backward"};

  std::vector<ConstView> features;
  MaybeRagged boxes;
  MultiScaleRoiAlignOptions options;

  void parameters(const Bind& bind) {
    bind({{"features", &features},
          rois_parameter(&boxes),
          required({"output_size", &options.output_size}),
          {"spatial_scales", &options.spatial_scales},
          {"sampling_ratio", &options.sampling_ratio},
          {"aligned", &options.aligned},
          {"canonical_scale", &options.canonical_scale},
          {"canonical_level", &options.canonical_level}});
  }

  backend::MultiScaleRoiAlign plan(Call& call) const {
    const auto levels = levels_of(call, "features", features.size(), options);
    const ConstView& first = features[0];
    for (size_t map = 0; map < features.size(); ++map) {
      const std::string name = item_name("features", map);
      call.check_input(name, features[map], map == 0 ? kFloatTypes : DTypeSet{first.dtype});
      check_level_shape(call, name, features[map].shape, first.shape);
    }
    const RoiAlignOptions sampling = sampling_options(options);
    const backend::RoiSampling rois = check_forward(call, boxes, first.shape[0], sampling);
    return {features, levels, rois, pooled_output(call, first, rois, sampling)};
  }
};
template Description describe<MultiScaleRoiAlign>();

struct MultiScaleRoiAlignBackward {
  static constexpr Traits kTraits{
      .name = "multi_scale_roi_align_backward", .outputs = kOnePerMap, .out_arrays = kOnePerMap};

  ConstView grad;
  MaybeRagged boxes;
  std::vector<Dims> input_shapes;
  MultiScaleRoiAlignOptions options;

  void parameters(const Bind& bind) {
    bind({{"grad", &grad},
          rois_parameter(&boxes),
          {"input_shapes", &input_shapes, 4},
          {"spatial_scales", &options.spatial_scales},
          {"sampling_ratio", &options.sampling_ratio},
          {"aligned", &options.aligned},
          {"canonical_scale", &options.canonical_scale},
          {"canonical_level", &options.canonical_level},
          {"channels_last", &options.layout}});
  }

  backend::MultiScaleRoiAlignBackward plan(Call& call) const {
    const size_t maps = input_shapes.size();
    const auto levels = levels_of(call, "input_shapes", maps, options);
    for (size_t map = 0; map < maps; ++map) {
      check_level_shape(call, item_name("input_shapes", map), input_shapes[map], input_shapes[0]);
    }
    const auto rois = check_backward(call, grad, boxes, input_shapes[0], sampling_options(options));
    if (const size_t given = call.out_count().value_or(maps); given != maps) {
      call.refuse("out must have an array for each of the ", maps, " maps, got ", given);
    }
    const Layout layout = options.layout.value_or(layout_like(grad));
    const std::span<View> out = call.take<View>(std::ssize(input_shapes));
    for (size_t map = 0; map < maps; ++map) {
      out[map] = call.output({input_shapes[map], grad.dtype, layout, item_name("out", map)});
    }
    return {grad, levels, rois, out};
  }
};
template Description describe<MultiScaleRoiAlignBackward>();

}  // namespace ops

Tensor roi_align(const Context& context, const ConstView& x, const MaybeRagged& boxes,
                 const RoiAlignOptions& options) {
  return ops::run(context, ops::RoiAlign{{x, boxes, options}}).take();
}

void roi_align(const Context& context, const ConstView& x, const MaybeRagged& boxes,
               const RoiAlignOptions& options, const View& out) {
  ops::run(context, ops::RoiAlign{{x, boxes, options}}, {out});
}

Tensor roi_align_backward(const Context& context, const ConstView& grad, const MaybeRagged& boxes,
                          const Dims& input_shape, const RoiAlignOptions& options) {
  return ops::run(context, ops::RoiAlignBackward{{grad, boxes, input_shape, options}}).take();
}

void roi_align_backward(const Context& context, const ConstView& grad, const MaybeRagged& boxes,
                        const Dims& input_shape, const RoiAlignOptions& options, const View& out) {
  ops::run(context, ops::RoiAlignBackward{{grad, boxes, input_shape, options}}, {out});
}

Tensor rotated::roi_align(const Context& context, const ConstView& x, const MaybeRagged& boxes,
                          const RoiAlignOptions& options) {
  return ops::run(context, ops::RotatedRoiAlign{{x, boxes, options}}).take();
}

void rotated::roi_align(const Context& context, const ConstView& x, const MaybeRagged& boxes,
                        const RoiAlignOptions& options, const View& out) {
  ops::run(context, ops::RotatedRoiAlign{{x, boxes, options}}, {out});
}

Tensor rotated::roi_align_backward(const Context& context, const ConstView& grad,
                                   const MaybeRagged& boxes, const Dims& input_shape,
                                   const RoiAlignOptions& options) {
  return ops::run(context, ops::RotatedRoiAlignBackward{{grad, boxes, input_shape, options}})
      .take();
}

void rotated::roi_align_backward(const Context& context, const ConstView& grad,
                                 const MaybeRagged& boxes, const Dims& input_shape,
                                 const RoiAlignOptions& options, const View& out) {
  ops::run(context, ops::RotatedRoiAlignBackward{{grad, boxes, input_shape, options}}, {out});
}

Tensor multi_scale_roi_align(const Context& context, std::span<const ConstView> features,
                             const MaybeRagged& boxes, const MultiScaleRoiAlignOptions& options) {
  const ops::MultiScaleRoiAlign op{{features.begin(), features.end()}, boxes, options};
  return ops::run(context, op).take();
}

void multi_scale_roi_align(const Context& context, std::span<const ConstView> features,
                           const MaybeRagged& boxes, const MultiScaleRoiAlignOptions& options,
                           const View& out) {
  const ops::MultiScaleRoiAlign op{{features.begin(), features.end()}, boxes, options};
  ops::run(context, op, {out});
}

std::vector<Tensor> multi_scale_roi_align_backward(const Context& context, const ConstView& grad,
                                                   const MaybeRagged& boxes,
                                                   std::span<const Dims> input_shapes,
                                                   const MultiScaleRoiAlignOptions& options) {
  const std::vector shapes(input_shapes.begin(), input_shapes.end());
  auto outputs = ops::run(context, ops::MultiScaleRoiAlignBackward{grad, boxes, shapes, options});
  std::vector<Tensor> gradients(shapes.size());
  for (size_t map = 0; map < shapes.size(); ++map) gradients[map] = outputs.take(map);
  return gradients;
}

void multi_scale_roi_align_backward(const Context& context, const ConstView& grad,
                                    const MaybeRagged& boxes, std::span<const Dims> input_shapes,
                                    const MultiScaleRoiAlignOptions& options,
                                    std::span<const View> out) {
  const std::vector shapes(input_shapes.begin(), input_shapes.end());
  const std::vector<std::optional<View>> given(out.begin(), out.end());
  ops::Outputs outputs{given};
  ops::evaluate(context, ops::MultiScaleRoiAlignBackward{grad, boxes, shapes, options}, outputs);
}

}  // namespace foveal
