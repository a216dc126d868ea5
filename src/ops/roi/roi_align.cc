#include "foveal/roi_align.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/elements.h"
#include "core/strides.h"
#include "foveal/backend/multi_scale_roi_align.h"
#include "foveal/backend/rotated_roi_align.h"
#include "foveal/rotated.h"
#include "ops/integer_geometry.h"
#include "ops/operator.h"

namespace foveal {
namespace ops {
namespace {

constexpr int64_t kMaxSamplingRatio = 1024;
constexpr int64_t kMaxLevels = 32;
/// The columns of a box, without its image.
constexpr int kUpright = 4;
constexpr int kRotated = 5;

Parameter rois_parameter(MaybeRagged* boxes, int columns = kUpright) {
  return {.name = "boxes", .field = boxes, .length = columns, .has_image_column = true};
}

/// In a larger batch, an index may have been rounded to its neighbour's before it got here.
void check_index_type(const Call& call, DType dtype, int64_t images) {
  const int64_t last_exact = max_exact_integer(dtype);
  if (images - 1 <= last_exact) return;
  call.refuse("boxes in ", dtype, " hold an image index only up to ", last_exact, ", got ", images,
              " images: use a wider type, or a ragged batch");
}

backend::RoiSampling sampling_of(Call& call, const MaybeRagged& boxes, int64_t images,
                                 const RoiAlignOptions& options, int columns) {
  const ConstView& given = boxes.values();
  call.check_input("boxes", given, geometry_types_on(given.device));
  if (boxes.ragged()) {
    call.check_shape("boxes", given, {kAnySize, columns},
                     columns == kUpright ? "[R, 4] in a ragged batch" : "[R, 5] in a ragged batch");
  } else {
    call.check_shape("boxes", given, {kAnySize, columns + 1},
                     columns == kUpright ? "[R, 5], or be a ragged batch of [R, 4]"
                                         : "[R, 6], or be a ragged batch of [R, 5]");
  }
  call.check_range("the number of boxes", given.shape[0], 0, kMaxExtent);
  call.check_positive("spatial_scale", options.spatial_scale);
  const int64_t ratio = std::max<int64_t>(options.sampling_ratio, 0);
  call.check_range("sampling_ratio", ratio, 0, kMaxSamplingRatio);

  const ConstView rows = as_floats(call, given);
  backend::RoiSampling sampling{
      rows, std::nullopt, {}, options.spatial_scale, static_cast<int32_t>(ratio), options.aligned};
  if (boxes.ragged()) {
    sampling.offsets = call.offsets_of("boxes", boxes);
    if (std::ssize(sampling.offsets) != images + 1) {
      call.refuse("boxes must have one item for each of the ", images, " images, got ",
                  sampling.offsets.size() - 1);
    }
  } else {
    if (rows.size() > 0) check_index_type(call, rows.dtype, images);
    sampling.corners = rows.sliced(1, 1, columns + 1);
    sampling.images = {rows.buffer,     rows.byte_offset,  rows.dtype,
                       {rows.shape[0]}, {rows.strides[0]}, rows.device};
  }

  if (!call.checks_values_now() || rows.size() == 0) return sampling;
  if (const auto fault = call.run(backend::CheckRois{sampling, images})) {
    if (fault->kind == backend::RoiFault::Kind::NonFiniteCorner) {
      call.refuse("boxes must be finite, got ", fault->value, " in box ", fault->box);
    }
    call.refuse("boxes must start with an image index, a whole number below ", images, ", got ",
                fault->value, " in box ", fault->box);
  }
  return sampling;
}

/// Checks the boxes and the options of a forward call on a batch of so many images.
backend::RoiSampling check_forward(Call& call, const MaybeRagged& boxes, int64_t images,
                                   const RoiAlignOptions& options, int columns = kUpright) {
  call.check_range("output_size", options.output_size, 1, kMaxExtent);
  return sampling_of(call, boxes, images, options, columns);
}

backend::RoiSampling check_backward(Call& call, const ConstView& grad, const MaybeRagged& boxes,
                                    const Dims& input_shape, const RoiAlignOptions& options,
                                    int columns = kUpright) {
  call.check_input("grad", grad, kFloatTypes);
  call.check_image_shape("input_shape", input_shape);
  call.check_shape("grad", grad, {kAnySize, kAnySize, kAnySize, kAnySize}, "[R, C, Ph, Pw]");
  const Size2d bins =
      options.output_size == Size2d{} ? Size2d{grad.shape[2], grad.shape[3]} : options.output_size;
  call.check_range("the output size of grad", bins, 1, kMaxExtent);
  const backend::RoiSampling rois = sampling_of(call, boxes, input_shape[0], options, columns);
  call.check_shape("grad", grad, {rois.corners.shape[0], input_shape[1], bins.height, bins.width},
                   "[R, C, Ph, Pw]");
  return rois;
}

/// Declares the pooled result [R, C, Ph, Pw] of the map `x`.
View pooled_output(Call& call, const ConstView& x, const backend::RoiSampling& rois,
                   const RoiAlignOptions& options) {
  const auto [height, width] = options.output_size;
  return call.output({{rois.corners.shape[0], x.shape[1], height, width},
                      x.dtype,
                      options.layout.value_or(layout_like(x))});
}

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

template <class Arguments, int kColumns>
struct SingleScale {
  ConstView x;
  MaybeRagged boxes;
  RoiAlignOptions options;

  void parameters(const Bind& bind) {
    bind({{"x", &x},
          rois_parameter(&boxes, kColumns),
          {"output_size", &options.output_size},
          {"spatial_scale", &options.spatial_scale},
          {"sampling_ratio", &options.sampling_ratio},
          {"aligned", &options.aligned}});
  }

  Arguments plan(Call& call) const {
    call.check_input("x", x, kFloatTypes);
    call.check_image_shape("x", x.shape);
    const backend::RoiSampling rois = check_forward(call, boxes, x.shape[0], options, kColumns);
    return {backend::RoiAlign{x, rois, pooled_output(call, x, rois, options)}};
  }
};

template <class Arguments, int kColumns>
struct SingleScaleBackward {
  ConstView grad;
  MaybeRagged boxes;
  Dims input_shape;
  RoiAlignOptions options;

  void parameters(const Bind& bind) {
    bind({{"grad", &grad},
          rois_parameter(&boxes, kColumns),
          {"input_shape", &input_shape, 4},
          {"spatial_scale", &options.spatial_scale},
          {"sampling_ratio", &options.sampling_ratio},
          {"aligned", &options.aligned},
          {"channels_last", &options.layout}});
  }

  Arguments plan(Call& call) const {
    const backend::RoiSampling rois =
        check_backward(call, grad, boxes, input_shape, options, kColumns);
    const Layout layout = options.layout.value_or(layout_like(grad));
    return {backend::RoiAlignBackward{grad, rois, call.output({input_shape, grad.dtype, layout})}};
  }
};

struct RoiAlign : SingleScale<backend::RoiAlign, kUpright> {
  static constexpr Traits kTraits{.name = "roi_align", .adjoint = "roi_align_backward"};
};
template Description describe<RoiAlign>();

struct RoiAlignBackward : SingleScaleBackward<backend::RoiAlignBackward, kUpright> {
  static constexpr Traits kTraits{.name = "roi_align_backward"};
};
template Description describe<RoiAlignBackward>();

struct RotatedRoiAlign : SingleScale<backend::RotatedRoiAlign, kRotated> {
  static constexpr Traits kTraits{.name = "rotated.roi_align",
                                  .adjoint = "rotated.roi_align_backward"};
};
template Description describe<RotatedRoiAlign>();

struct RotatedRoiAlignBackward : SingleScaleBackward<backend::RotatedRoiAlignBackward, kRotated> {
  static constexpr Traits kTraits{.name = "rotated.roi_align_backward"};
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
          {"output_size", &options.output_size},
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
