#pragma once

// The parameters, checks and outputs that all operators on RoIs share.

#include "foveal/backend/roi_align.h"
#include "foveal/roi_align.h"
#include "ops/operator.h"

namespace foveal::ops {

/// The columns of a box, without its image.
inline constexpr int kUpright = 4;
inline constexpr int kRotated = 5;

inline Parameter rois_parameter(MaybeRagged* boxes, int columns = kUpright) {
  return {.name = "boxes", .field = boxes, .length = columns, .has_image_column = true};
}

/// Checks the boxes and the options of a forward call on a batch of so many images.
backend::RoiSampling check_forward(Call& call, const MaybeRagged& boxes, int64_t images,
                                   const RoiAlignOptions& options, int columns = kUpright);
backend::RoiSampling check_backward(Call& call, const ConstView& grad, const MaybeRagged& boxes,
                                    const Dims& input_shape, const RoiAlignOptions& options,
                                    int columns = kUpright);
void check_average(const Call& call, const RoiAlignOptions& options);

/// Declares the pooled result [R, C, Ph, Pw] of the map `x`.
View pooled_output(Call& call, const ConstView& x, const backend::RoiSampling& rois,
                   const RoiAlignOptions& options);
View gradient_output(Call& call, const ConstView& grad, const Dims& input_shape,
                     const RoiAlignOptions& options);

/// The base of a description that takes bilinear samples of one map.
template <int kColumns = kUpright>
struct Sampled {
  ConstView x;
  MaybeRagged boxes;
  RoiAlignOptions options;

  void parameters(const Bind& bind) { bind_with(bind); }

  void bind_with(const Bind& bind, const auto&... more) {
    bind({{"x", &x},
          rois_parameter(&boxes, kColumns),
          required({"output_size", &options.output_size}),
          {"spatial_scale", &options.spatial_scale},
          {"sampling_ratio", &options.sampling_ratio},
          {"aligned", &options.aligned},
          more...});
  }

  backend::RoiAlign plan_pooling(Call& call) const {
    call.check_input("x", x, kFloatTypes);
    call.check_image_shape("x", x.shape);
    const backend::RoiSampling rois = check_forward(call, boxes, x.shape[0], options, kColumns);
    return {x, rois, pooled_output(call, x, rois, options)};
  }
};

template <int kColumns = kUpright>
struct SampledBackward {
  ConstView grad;
  MaybeRagged boxes;
  Dims input_shape;
  RoiAlignOptions options;

  void parameters(const Bind& bind) { bind_with(bind); }

  void bind_with(const Bind& bind, const auto&... more) {
    bind({{"grad", &grad},
          rois_parameter(&boxes, kColumns),
          {"input_shape", &input_shape, 4},
          {"spatial_scale", &options.spatial_scale},
          {"sampling_ratio", &options.sampling_ratio},
          {"aligned", &options.aligned},
          {"channels_last", &options.layout},
          more...});
  }
};

}  // namespace foveal::ops
