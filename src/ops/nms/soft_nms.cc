#include "foveal/backend/soft_nms.h"

#include "ops/boxes/options.h"
#include "ops/integer_geometry.h"
#include "ops/nms/arguments.h"

namespace foveal {
namespace ops {

struct SoftNms {
  static constexpr Traits kTraits{.name = "soft_nms",
                                  .outputs = 3,
                                  .out_arrays = 0,
                                  .is_exact = true,
                                  .output_names = "indices scores offsets"};
  static constexpr std::array<std::string_view, 2> kMethods{"gaussian", "linear"};

  MaybeRagged boxes;
  ConstView scores;
  SoftNmsOptions options;

  void parameters(const Bind& bind) {
    bind({{"boxes", &boxes, 4},
          {"scores", &scores},
          {"method", Choice(&options.method, kMethods)},
          {"sigma", &options.sigma},
          {"iou_threshold", &options.iou_threshold},
          {"score_threshold", &options.score_threshold},
          {"classes", Indices{&options.classes}},
          {"max_detections", &options.max_detections},
          {"box_format", Choice(&options.box_format, kBoxFormats)}});
  }

  backend::SoftNms plan(Call& call) const {
    call.check_enum("method", options.method, SoftNmsMethod::Linear);
    call.check_positive("sigma", options.sigma);
    backend::Nms common =
        checked_nms_arguments(call, boxes, scores,
                              {options.iou_threshold, options.classes, options.score_threshold,
                               options.max_detections, options.box_format});
    if (common.scores.dtype == DType::Float64 && !common.is_float64()) {
      common.boxes = float64_copy(call, common.boxes);
      common.iou_threshold = options.iou_threshold;
    }
    call.deferred_output({kAnySize}, DType::Int64);
    call.deferred_output({kAnySize}, common.scores.dtype);
    if (boxes.ragged()) {
      call.deferred_output({std::ssize(common.offsets)}, DType::Int64, Output::Kind::Offsets);
    } else {
      call.absent_output();
    }
    return {common, options.method, options.sigma};
  }

  void run(Call& call, const backend::SoftNms& plan) const {
    const backend::SoftNms::Result kept = call.run(plan);
    call.set_output(0, kept.indices);
    call.set_output(1, kept.scores);
    if (boxes.ragged()) call.set_output(2, kept.offsets);
  }
};
template Description describe<SoftNms>();

struct MatrixNms {
  static constexpr Traits kTraits{.name = "matrix_nms",
                                  .outputs = 3,
                                  .out_arrays = 0,
                                  .is_exact = true,
                                  .output_names = "out rois_num index"};
  static constexpr int64_t kMaxImages = 1 << 20;
  static constexpr int64_t kMaxClasses = 1 << 24;  // A float32 result holds them.

  ConstView bboxes;
  ConstView scores;
  MatrixNmsOptions options;

  void parameters(const Bind& bind) {
    bind({{"bboxes", &bboxes},
          {"scores", &scores},
          required({"score_threshold", &options.score_threshold}),
          required({"post_threshold", &options.post_threshold}),
          required({"nms_top_k", &options.nms_top_k}),
          required({"keep_top_k", &options.keep_top_k}),
          {"use_gaussian", &options.use_gaussian},
          {"gaussian_sigma", &options.gaussian_sigma},
          {"background_label", &options.background_label},
          {"normalized", &options.normalized}});
  }

  backend::MatrixNms plan(Call& call) const {
    call.check_input("bboxes", bboxes, geometry_types_on(bboxes.device));
    call.check_shape("bboxes", bboxes, {kAnySize, kAnySize, 4}, "[N, M, 4]");
    const int64_t images = bboxes.shape[0];
    const int64_t boxes = bboxes.shape[1];
    call.check_input("scores", scores, geometry_types_on(scores.device));
    call.check_shape("scores", scores, {images, kAnySize, boxes}, "[N, C, M]");
    call.check_range("the number of images", images, 0, kMaxImages);
    call.check_range("the number of classes", scores.shape[1], 0, kMaxClasses);
    call.check_range("the number of scores per image", saturating_product(scores.shape[1], boxes),
                     0, kMaxExtent);
    const MatrixNmsOptions checked = checked_options(call);
    const backend::MatrixNms plan{as_floats(call, bboxes), as_floats(call, scores), checked};
    call.deferred_output({kAnySize, 6}, plan.is_float64() ? DType::Float64 : DType::Float32);
    call.deferred_output({images}, DType::Int64);
    call.deferred_output({kAnySize, 1}, DType::Int64);
    return plan;
  }

  static void run(Call& call, const backend::MatrixNms& plan) {
    const MatrixNmsResult kept = call.run(plan);
    call.set_output(0, kept.out);
    call.set_output(1, kept.rois_num);
    call.set_output(2, kept.index);
  }

  MatrixNmsOptions checked_options(const Call& call) const {
    const auto threshold = [&](std::string_view name, double value) {
      return checked_score_threshold(call, value, float_type_of(scores), name);
    };
    const auto count = [&](std::string_view name, int64_t value) {
      call.check_range(name, value, -1, kHuge);
      return value < 0 ? kMaxExtent : std::min(value, kMaxExtent);
    };
    MatrixNmsOptions checked = options;
    checked.score_threshold = threshold("score_threshold", options.score_threshold);
    checked.post_threshold = threshold("post_threshold", options.post_threshold);
    checked.nms_top_k = count("nms_top_k", options.nms_top_k);
    checked.keep_top_k = count("keep_top_k", options.keep_top_k);
    if (options.use_gaussian) call.check_positive("gaussian_sigma", options.gaussian_sigma);
    call.check_range("background_label", options.background_label, -1, kHuge);
    return checked;
  }
};
template Description describe<MatrixNms>();

}  // namespace ops

ScoredIndices<Tensor> soft_nms(const Context& context, const ConstView& boxes,
                               const ConstView& scores, const SoftNmsOptions& options) {
  return ops::run(context, ops::SoftNms{boxes, scores, options}).take_pair<ScoredIndices<Tensor>>();
}

ScoredIndices<RaggedTensor> soft_nms(const Context& context, const RaggedView& boxes,
                                     const ConstView& scores, const SoftNmsOptions& options) {
  ops::Outputs outputs = ops::run(context, ops::SoftNms{boxes, scores, options});
  const Tensor offsets = outputs.take(2);
  return {{outputs.take(0), offsets}, {outputs.take(1), offsets}};
}

MatrixNmsResult matrix_nms(const Context& context, const ConstView& bboxes, const ConstView& scores,
                           const MatrixNmsOptions& options) {
  ops::Outputs outputs = ops::run(context, ops::MatrixNms{bboxes, scores, options});
  return {outputs.take(0), outputs.take(1), outputs.take(2)};
}

}  // namespace foveal
