#include "foveal/roi_align.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/strides.h"
#include "foveal/backend/multi_scale_roi_align.h"
#include "foveal/backend/roi_align.h"
#include "ops/call.h"
#include "ops/integer_geometry.h"

namespace foveal {
namespace {

constexpr int64_t kMaxSamplingRatio = 1024;
constexpr int64_t kMaxLevels = 32;

/// In a larger batch, an index may have been rounded to its neighbour's before it got here.
void check_index_type(const Call& call, DType dtype, int64_t images) {
  const int digits = dtype == DType::BFloat16  ? 8
                     : dtype == DType::Float16 ? 11
                     : dtype == DType::Float32 ? 24
                                               : 53;
  const int64_t last_exact = int64_t{1} << digits;
  if (images - 1 <= last_exact) return;
  call.refuse("boxes in ", dtype, " hold an image index only up to ", last_exact, ", got ", images,
              " images: use a wider type, or a ragged batch");
}

backend::RoiSampling sampling_of(Call& call, const MaybeRagged& boxes, int64_t images,
                                 const RoiAlignOptions& options) {
  const ConstView& given = boxes.values();
  call.check_input("boxes", given, geometry_types_on(given.device));
  if (boxes.ragged()) {
    call.check_shape("boxes", given, {kAnySize, 4}, "[R, 4] in a ragged batch");
  } else {
    call.check_shape("boxes", given, {kAnySize, 5}, "[R, 5], or be a ragged batch of [R, 4]");
  }
  call.check_range("the number of boxes", given.shape[0], 0, kMaxExtent);
  if (!(std::isfinite(options.spatial_scale) && options.spatial_scale > 0)) {
    call.refuse("spatial_scale must be positive and finite, got ", options.spatial_scale);
  }
  const int64_t ratio = std::max<int64_t>(options.sampling_ratio, 0);
  call.check_range("sampling_ratio", ratio, 0, kMaxSamplingRatio);

  const ConstView rows = as_floats(call, given);
  backend::RoiSampling sampling{
      rows, std::nullopt, {}, options.spatial_scale, static_cast<int32_t>(ratio), options.aligned};
  if (boxes.ragged()) {
    sampling.offsets = call.offsets_of("boxes", *boxes.ragged());
    if (std::ssize(sampling.offsets) != images + 1) {
      call.refuse("boxes must have one item for each of the ", images, " images, got ",
                  sampling.offsets.size() - 1);
    }
  } else {
    if (rows.size() > 0) check_index_type(call, rows.dtype, images);
    sampling.corners = rows.sliced(1, 1, 5);
    sampling.images = {rows.buffer,     rows.byte_offset,  rows.dtype,
                       {rows.shape[0]}, {rows.strides[0]}, rows.device};
  }

  if (!call.context().check_values || rows.size() == 0) return sampling;
  if (const auto fault = call.run(backend::CheckRois{sampling, images})) {
    if (fault->kind == backend::RoiFault::Kind::NonFiniteCorner) {
      call.refuse("boxes must be finite, got ", fault->value, " in box ", fault->box);
    }
    call.refuse("boxes must start with an image index, a whole number below ", images, ", got ",
                fault->value, " in box ", fault->box);
  }
  return sampling;
}

/// A checked call, which lacks only its output.
template <class Operator>
struct Prepared {
  Operator arguments;
  Dims shape;
};

Prepared<backend::RoiAlign> prepare_forward(Call& call, const ConstView& x,
                                            const MaybeRagged& boxes,
                                            const RoiAlignOptions& options) {
  call.check_input("x", x, kFloatTypes);
  call.check_image_shape("x", x.shape);
  call.check_range("output_size", options.output_size, 1, kMaxExtent);
  const backend::RoiSampling rois = sampling_of(call, boxes, x.shape[0], options);
  return {
      {x, rois, {}},
      {rois.corners.shape[0], x.shape[1], options.output_size.height, options.output_size.width}};
}

Prepared<backend::RoiAlignBackward> prepare_backward(Call& call, const ConstView& grad,
                                                     const MaybeRagged& boxes,
                                                     const Dims& input_shape,
                                                     const RoiAlignOptions& options) {
  call.check_input("grad", grad, kFloatTypes);
  call.check_image_shape("input_shape", input_shape);
  call.check_shape("grad", grad, {kAnySize, kAnySize, kAnySize, kAnySize}, "[R, C, Ph, Pw]");
  const Size2d bins =
      options.output_size == Size2d{} ? Size2d{grad.shape[2], grad.shape[3]} : options.output_size;
  call.check_range("the output size of grad", bins, 1, kMaxExtent);
  const backend::RoiSampling rois = sampling_of(call, boxes, input_shape[0], options);
  call.check_shape("grad", grad, {rois.corners.shape[0], input_shape[1], bins.height, bins.width},
                   "[R, C, Ph, Pw]");
  return {{grad, rois, {}}, input_shape};
}

template <class Operator>
Tensor run(const Call& call, Prepared<Operator> prepared, std::optional<Layout> layout) {
  const ConstView& features = prepared.arguments.subject();
  Tensor result =
      call.allocate(prepared.shape, features.dtype, layout.value_or(layout_like(features)));
  call.fill(prepared.arguments, result);
  return result;
}

std::string item_name(std::string_view list, size_t index) { return text(list, "[", index, "]"); }

RoiAlignOptions sampling_options(const MultiScaleRoiAlignOptions& options) {
  return {options.output_size, 1.0, options.sampling_ratio, options.aligned};
}

/// The levels of a list of maps with this name and length.
std::span<const backend::RoiLevel> levels_of(Call& call, std::string_view name, size_t count,
                                             const MultiScaleRoiAlignOptions& options) {
  const std::vector<double>& scales = options.spatial_scales;
  call.check_range(text("the number of ", name), static_cast<int64_t>(count), 1, kMaxLevels);
  if (scales.size() != count) {
    call.refuse("spatial_scales must have a number for each of the ", count, " ", name, ", got ",
                scales.size());
  }
  if (!(std::isfinite(options.canonical_scale) && options.canonical_scale > 0)) {
    call.refuse("canonical_scale must be positive and finite, got ", options.canonical_scale);
  }
  const auto level_of = [&](size_t map) { return std::round(-std::log2(scales[map])); };
  const auto levels = call.take<backend::RoiLevel>(std::ssize(scales));
  for (size_t map = 0; map < count; ++map) {
    if (!(std::isfinite(scales[map]) && scales[map] > 0)) {
      call.refuse("spatial_scales must be positive and finite, got ", scales[map]);
    }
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

Prepared<backend::MultiScaleRoiAlign> prepare_forward(Call& call,
                                                      std::span<const ConstView> features,
                                                      const MaybeRagged& boxes,
                                                      const MultiScaleRoiAlignOptions& options) {
  const auto levels = levels_of(call, "features", features.size(), options);
  for (size_t map = 0; map < features.size(); ++map) {
    const std::string name = item_name("features", map);
    call.check_input(name, features[map], map == 0 ? kFloatTypes : DTypeSet{features[0].dtype});
    check_level_shape(call, name, features[map].shape, features[0].shape);
  }
  const auto first = prepare_forward(call, features[0], boxes, sampling_options(options));
  return {{features, levels, first.arguments.rois, {}}, first.shape};
}

backend::MultiScaleRoiAlignBackward prepare_backward(Call& call, const ConstView& grad,
                                                     const MaybeRagged& boxes,
                                                     std::span<const Dims> input_shapes,
                                                     const MultiScaleRoiAlignOptions& options) {
  const auto levels = levels_of(call, "input_shapes", input_shapes.size(), options);
  for (size_t map = 0; map < input_shapes.size(); ++map) {
    check_level_shape(call, item_name("input_shapes", map), input_shapes[map], input_shapes[0]);
  }
  const auto first =
      prepare_backward(call, grad, boxes, input_shapes[0], sampling_options(options));
  return {grad, levels, first.arguments.rois, {}};
}

}  // namespace

Tensor roi_align(const Context& context, const ConstView& x, const MaybeRagged& boxes,
                 const RoiAlignOptions& options) {
  Call call(context, "roi_align");
  return run(call, prepare_forward(call, x, boxes, options), options.layout);
}

void roi_align(const Context& context, const ConstView& x, const MaybeRagged& boxes,
               const RoiAlignOptions& options, const View& out) {
  Call call(context, "roi_align");
  auto prepared = prepare_forward(call, x, boxes, options);
  call.check_output("out", out, prepared.shape, x.dtype, {{"x", x}, {"boxes", boxes.values()}});
  call.fill(prepared.arguments, out);
}

Tensor roi_align_backward(const Context& context, const ConstView& grad, const MaybeRagged& boxes,
                          const Dims& input_shape, const RoiAlignOptions& options) {
  Call call(context, "roi_align_backward");
  return run(call, prepare_backward(call, grad, boxes, input_shape, options), options.layout);
}

void roi_align_backward(const Context& context, const ConstView& grad, const MaybeRagged& boxes,
                        const Dims& input_shape, const RoiAlignOptions& options, const View& out) {
  Call call(context, "roi_align_backward");
  auto prepared = prepare_backward(call, grad, boxes, input_shape, options);
  call.check_output("out", out, input_shape, grad.dtype,
                    {{"grad", grad}, {"boxes", boxes.values()}});
  call.fill(prepared.arguments, out);
}

Tensor multi_scale_roi_align(const Context& context, std::span<const ConstView> features,
                             const MaybeRagged& boxes, const MultiScaleRoiAlignOptions& options) {
  Call call(context, "multi_scale_roi_align");
  return run(call, prepare_forward(call, features, boxes, options), options.layout);
}

void multi_scale_roi_align(const Context& context, std::span<const ConstView> features,
                           const MaybeRagged& boxes, const MultiScaleRoiAlignOptions& options,
                           const View& out) {
  Call call(context, "multi_scale_roi_align");
  auto prepared = prepare_forward(call, features, boxes, options);
  for (const ConstView& map : features) {
    call.check_output("out", out, prepared.shape, map.dtype,
                      {{"features", map}, {"boxes", boxes.values()}});
  }
  call.fill(prepared.arguments, out);
}

std::vector<Tensor> multi_scale_roi_align_backward(const Context& context, const ConstView& grad,
                                                   const MaybeRagged& boxes,
                                                   std::span<const Dims> input_shapes,
                                                   const MultiScaleRoiAlignOptions& options) {
  Call call(context, "multi_scale_roi_align_backward");
  auto arguments = prepare_backward(call, grad, boxes, input_shapes, options);
  std::vector<Tensor> results;
  std::vector<View> views;
  for (const Dims& shape : input_shapes) {
    results.push_back(call.allocate(shape, grad.dtype, options.layout.value_or(layout_like(grad))));
    views.push_back(results.back().view());
  }
  arguments.out = views;
  call.run(arguments);
  return results;
}

void multi_scale_roi_align_backward(const Context& context, const ConstView& grad,
                                    const MaybeRagged& boxes, std::span<const Dims> input_shapes,
                                    const MultiScaleRoiAlignOptions& options,
                                    std::span<const View> out) {
  Call call(context, "multi_scale_roi_align_backward");
  auto arguments = prepare_backward(call, grad, boxes, input_shapes, options);
  if (out.size() != input_shapes.size()) {
    call.refuse("out must have an array for each of the ", input_shapes.size(), " maps, got ",
                out.size());
  }
  for (size_t map = 0; map < out.size(); ++map) {
    const std::string name = item_name("out", map);
    call.check_output(name, out[map], input_shapes[map], grad.dtype,
                      {{"grad", grad}, {"boxes", boxes.values()}});
    for (size_t other = 0; other < map; ++other) {
      call.check_output(name, out[map], input_shapes[map], grad.dtype,
                        {{item_name("out", other), out[other]}});
    }
  }
  arguments.out = out;
  call.run(arguments);
}

}  // namespace foveal
