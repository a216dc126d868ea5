#include "ops/roi/checks.h"

#include <algorithm>

#include "core/elements.h"
#include "core/strides.h"
#include "ops/integer_geometry.h"

namespace foveal::ops {
namespace {

constexpr int64_t kMaxSamplingRatio = 1024;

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

}  // namespace

backend::RoiSampling check_forward(Call& call, const MaybeRagged& boxes, int64_t images,
                                   const RoiAlignOptions& options, int columns) {
  call.check_range("output_size", options.output_size, 1, kMaxExtent);
  return sampling_of(call, boxes, images, options, columns);
}

backend::RoiSampling check_backward(Call& call, const ConstView& grad, const MaybeRagged& boxes,
                                    const Dims& input_shape, const RoiAlignOptions& options,
                                    int columns) {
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

View pooled_output(Call& call, const ConstView& x, const backend::RoiSampling& rois,
                   const RoiAlignOptions& options) {
  const auto [height, width] = options.output_size;
  return call.output({{rois.corners.shape[0], x.shape[1], height, width},
                      x.dtype,
                      options.layout.value_or(layout_like(x))});
}

View gradient_output(Call& call, const ConstView& grad, const Dims& input_shape,
                     const RoiAlignOptions& options) {
  return call.output({input_shape, grad.dtype, options.layout.value_or(layout_like(grad))});
}

void check_average(const Call& call, const RoiAlignOptions& options) {
  if (options.mode != RoiAlignMode::Avg) call.refuse("mode must be Avg: only roi_align has others");
}

}  // namespace foveal::ops
