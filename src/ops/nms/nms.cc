#include "foveal/nms.h"

#include <algorithm>

#include "core/elements.h"
#include "foveal/backend/copy.h"
#include "foveal/backend/nms.h"
#include "foveal/backend/pad_indices.h"
#include "foveal/backend/rotated.h"
#include "foveal/boxes3d.h"
#include "foveal/rotated.h"
#include "ops/boxes/options.h"
#include "ops/integer_geometry.h"
#include "ops/nms/arguments.h"

namespace foveal {
namespace ops {
namespace {

/// NMS has no first box, so it lacks "iof".
constexpr auto kNmsOverlaps = std::span(kOverlaps).first<2>();

/// What all kinds of NMS share.
struct NmsArguments {
  MaybeRagged boxes;
  ConstView scores;
  NmsOptions options;

  void parameters(const Bind& bind) {
    bind_with(bind, {"max_detections", &options.max_detections});
  }

  void bind_with(const Bind& bind, const Parameter& max_detections) {
    bind({{"boxes", &boxes, 4},
          {"scores", &scores},
          required({"iou_threshold", &options.iou_threshold}),
          {"classes", Indices{&options.classes}},
          {"score_threshold", &options.score_threshold},
          max_detections,
          {"box_format", Choice(&options.box_format, kBoxFormats)},
          {"overlap", Choice(&options.overlap, kNmsOverlaps)}});
  }

  /// The kernel's arguments, without its outputs.
  backend::Nms check(Call& call, int columns = 4, std::string_view pattern = "[R, 4]") const {
    const ConstView& values = boxes.values();
    call.check_input("boxes", values, geometry_types_on(values.device));
    call.check_shape("boxes", values, {kAnySize, columns}, pattern);
    call.check_range("the number of boxes", values.shape[0], 0, kMaxExtent);
    const auto offsets = call.offsets_of("boxes", boxes);
    call.check_input("scores", scores, geometry_types_on(scores.device));
    call.check_shape("scores", scores, {values.shape[0]}, "[R]");
    if (options.classes) {
      call.check_input("classes", *options.classes, kIndexTypes);
      call.check_shape("classes", *options.classes, {values.shape[0]}, "[R]");
    }
    call.check_enum("box_format", options.box_format, BoxFormat::Cxcywh);
    call.check_enum("overlap", options.overlap, Overlap::Ios);
    const float rounded_threshold = checked_iou_threshold(call, options.iou_threshold);
    std::optional<double> score_threshold;
    if (options.score_threshold) {
      score_threshold =
          checked_score_threshold(call, *options.score_threshold, float_type_of(scores));
    }
    const int64_t max_detections = options.max_detections.value_or(kHuge);
    call.check_range("max_detections", max_detections, 0, kHuge);
    const bool is_float64 = float_type_of(values) == DType::Float64;
    return {.boxes = as_floats(call, values),
            .scores = as_floats(call, scores),
            .classes = options.classes,
            .offsets = offsets,
            .box_format = options.box_format,
            .iou_threshold = is_float64 ? options.iou_threshold : rounded_threshold,
            .score_threshold = score_threshold,
            .max_detections = std::min(max_detections, kMaxExtent),
            .keep = {},
            .keep_offsets = {},
            .overlap = options.overlap};
  }
};

int64_t max_kept(const backend::Nms& plan) {
  int64_t total = 0;
  for (size_t image = 0; image + 1 < plan.offsets.size(); ++image) {
    total += std::min(plan.offsets[image + 1] - plan.offsets[image], plan.max_detections);
  }
  return total;
}

/// The first `count` indices, in memory of about their own size.
Tensor shrink_to_fit(const Call& call, const Tensor& indices, int64_t count) {
  // Wasting up to 2 KiB, or a quarter of the result, is cheaper than a second allocation.
  constexpr int64_t kMaxWastedIndices = 256;
  Tensor first = indices.rows(0, count);
  if (indices.size() - count <= std::max(count / 4, kMaxWastedIndices)) return first;
  Tensor copy = call.allocate({count}, DType::Int64);
  if (call.device().is_host()) {
    std::ranges::copy(first.elements<int64_t>(), copy.elements<int64_t>().begin());
  } else if (count > 0) {
    call.run(backend::Copy{first, copy});
  }
  return copy;
}

/// The kinds whose result has the size of what is kept.
struct SizedNms : NmsArguments {
  void declare_outputs(Call& call, const backend::Nms& plan) const {
    call.deferred_output({kAnySize}, DType::Int64);
    if (boxes.ragged()) {
      call.deferred_output({std::ssize(plan.offsets)}, DType::Int64, Output::Kind::Offsets);
    } else {
      call.absent_output();
    }
  }

  template <class Plan>
  void run(Call& call, Plan& plan) const {
    Tensor keep = call.allocate({max_kept(plan)}, DType::Int64);
    plan.keep = keep;
    plan.keep_offsets = call.take_array({std::ssize(plan.offsets)}, DType::Int64);
    plan.may_wait = true;
    std::vector<int64_t> known;
    plan.known_offsets = &known;
    call.run(plan);
    const std::span<const int64_t> offsets(
        known.empty() ? address_of<int64_t>(call.on_host(plan.keep_offsets)) : known.data(),
        plan.offsets.size());
    call.set_output(0, shrink_to_fit(call, keep, offsets.back()));
    if (!boxes.ragged()) return;
    const ConstView source = view(offsets.data(), {std::ssize(offsets)});
    call.set_output(1, call.annotate_errors([&] { return to(call.context(), source, Device{}); }));
  }
};

/// From the options of rotated or 3D boxes.
template <class Options>
NmsOptions common_options(const Options& given) {
  return {.iou_threshold = given.iou_threshold,
          .classes = given.classes,
          .score_threshold = given.score_threshold,
          .max_detections = given.max_detections,
          .overlap = given.overlap};
}

}  // namespace

backend::Nms checked_nms_arguments(Call& call, const MaybeRagged& boxes, const ConstView& scores,
                                   const NmsOptions& options) {
  return NmsArguments{boxes, scores, options}.check(call);
}

struct Nms : SizedNms {
  static constexpr Traits kTraits{.name = "nms",
                                  .outputs = 2,
                                  .out_arrays = 0,
                                  .is_exact = true,
                                  .output_names = "indices offsets"};

  backend::Nms plan(Call& call) const {
    const backend::Nms plan = check(call);
    declare_outputs(call, plan);
    return plan;
  }
};
template Description describe<Nms>();

struct RotatedNms : SizedNms {
  static constexpr Traits kTraits{.name = "rotated.nms",
                                  .outputs = 2,
                                  .out_arrays = 0,
                                  .is_exact = true,
                                  .output_names = "indices offsets"};

  void parameters(const Bind& bind) {
    bind({{"boxes", &boxes, 5},
          {"scores", &scores},
          required({"iou_threshold", &options.iou_threshold}),
          {"classes", Indices{&options.classes}},
          {"score_threshold", &options.score_threshold},
          {"max_detections", &options.max_detections},
          {"overlap", Choice(&options.overlap, kNmsOverlaps)}});
  }

  backend::RotatedNms plan(Call& call) const {
    const backend::RotatedNms plan{check(call, 5, "[R, 5]"), true};
    declare_outputs(call, plan);
    return plan;
  }
};
template Description describe<RotatedNms>();

struct Boxes3dNms : SizedNms {
  static constexpr Traits kTraits{.name = "boxes3d.nms",
                                  .outputs = 2,
                                  .out_arrays = 0,
                                  .is_exact = true,
                                  .output_names = "indices offsets"};

  bool bev = true;

  void parameters(const Bind& bind) {
    bind({{"boxes", &boxes, 7},
          {"scores", &scores},
          required({"iou_threshold", &options.iou_threshold}),
          {"bev", &bev},
          {"classes", Indices{&options.classes}},
          {"score_threshold", &options.score_threshold},
          {"max_detections", &options.max_detections},
          {"overlap", Choice(&options.overlap, kNmsOverlaps)}});
  }

  backend::RotatedNms plan(Call& call) const {
    const backend::RotatedNms plan{check(call, 7, "[R, 7]"), bev};
    declare_outputs(call, plan);
    return plan;
  }
};
template Description describe<Boxes3dNms>();

struct NmsPadded : NmsArguments {
  static constexpr Traits kTraits{.name = "nms_padded",
                                  .outputs = 2,
                                  .out_arrays = 2,
                                  .is_exact = true,
                                  .output_names = "indices counts"};

  void parameters(const Bind& bind) {
    bind_with(bind, required({"max_detections", &options.max_detections}));
  }

  struct Plan {
    backend::Nms nms;
    View indices;
    View counts;
  };

  Plan plan(Call& call) const {
    const backend::Nms nms = check(call);
    if (!options.max_detections) call.refuse("max_detections must be given");
    const int64_t images = std::ssize(nms.offsets) - 1;
    const Dims shape{images, *options.max_detections};
    return {nms, call.output({.shape = shape, .dtype = DType::Int64, .name = "indices"}),
            call.output({.shape = {images}, .dtype = DType::Int64, .name = "counts"})};
  }

  static void run(Call& call, Plan& plan) {
    plan.nms.keep = call.take_array({max_kept(plan.nms)}, DType::Int64);
    plan.nms.keep_offsets = call.take_array({std::ssize(plan.nms.offsets)}, DType::Int64);
    call.run(plan.nms);
    call.run(backend::PadIndices{plan.nms.keep, plan.nms.keep_offsets, plan.indices, plan.counts});
  }
};
template Description describe<NmsPadded>();

}  // namespace ops

Tensor nms(const Context& context, const ConstView& boxes, const ConstView& scores,
           const NmsOptions& options) {
  return ops::run(context, ops::Nms{{{boxes, scores, options}}}).take();
}

RaggedTensor nms(const Context& context, const RaggedView& boxes, const ConstView& scores,
                 const NmsOptions& options) {
  return ops::run(context, ops::Nms{{{boxes, scores, options}}}).take_pair<RaggedTensor>();
}

Tensor rotated::nms(const Context& context, const ConstView& boxes, const ConstView& scores,
                    const NmsOptions& options) {
  const ops::RotatedNms op{{{boxes, scores, ops::common_options(options)}}};
  return ops::run(context, op).take();
}

RaggedTensor rotated::nms(const Context& context, const RaggedView& boxes, const ConstView& scores,
                          const NmsOptions& options) {
  const ops::RotatedNms op{{{boxes, scores, ops::common_options(options)}}};
  return ops::run(context, op).take_pair<RaggedTensor>();
}

Tensor boxes3d::nms(const Context& context, const ConstView& boxes, const ConstView& scores,
                    const NmsOptions& options) {
  const ops::Boxes3dNms op{{{boxes, scores, ops::common_options(options)}}, options.bev};
  return ops::run(context, op).take();
}

RaggedTensor boxes3d::nms(const Context& context, const RaggedView& boxes, const ConstView& scores,
                          const NmsOptions& options) {
  const ops::Boxes3dNms op{{{boxes, scores, ops::common_options(options)}}, options.bev};
  return ops::run(context, op).take_pair<RaggedTensor>();
}

PaddedIndices nms_padded(const Context& context, const MaybeRagged& boxes, const ConstView& scores,
                         const NmsOptions& options) {
  return ops::run(context, ops::NmsPadded{{boxes, scores, options}}).take_pair<PaddedIndices>();
}

void nms_padded(const Context& context, const MaybeRagged& boxes, const ConstView& scores,
                const NmsOptions& options, const View& indices, const View& counts) {
  ops::run(context, ops::NmsPadded{{boxes, scores, options}}, {indices, counts});
}

}  // namespace foveal
