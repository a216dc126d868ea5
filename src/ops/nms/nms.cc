#include "foveal/nms.h"

#include <algorithm>
#include <cmath>

#include "core/elements.h"
#include "foveal/backend/copy.h"
#include "foveal/backend/nms.h"
#include "foveal/backend/pad_indices.h"
#include "ops/boxes/options.h"
#include "ops/call.h"
#include "ops/integer_geometry.h"

namespace foveal {
namespace {

void check_boxes(Call& call, const ConstView& boxes) {
  call.check_input("boxes", boxes, geometry_types_on(boxes.device));
  call.check_shape("boxes", boxes, {kAnySize, 4}, "[R, 4]");
  call.check_range("the number of boxes", boxes.shape[0], 0, kMaxExtent);
}

/// A checked call, which lacks only its outputs.
backend::Nms prepare(Call& call, const MaybeRagged& batch, const ConstView& given_scores,
                     const NmsOptions& options) {
  const ConstView& boxes = batch.values();
  check_boxes(call, boxes);
  const auto offsets =
      batch.ragged() ? call.offsets_of("boxes", *batch.ragged()) : call.one_item(boxes);
  call.check_input("scores", given_scores, geometry_types_on(given_scores.device));
  call.check_shape("scores", given_scores, {boxes.shape[0]}, "[R]");
  const ConstView scores = as_floats(call, given_scores);
  if (options.classes) {
    call.check_input("classes", *options.classes, kIndexTypes);
    call.check_shape("classes", *options.classes, {boxes.shape[0]}, "[R]");
  }
  check_box_format(call, "box_format", options.box_format);
  const float iou_threshold = checked_iou_threshold(call, options.iou_threshold);
  std::optional<double> score_threshold;
  if (options.score_threshold) {
    score_threshold = checked_score_threshold(call, *options.score_threshold, scores.dtype);
  }
  const int64_t most = options.max_detections.value_or(kHuge);
  call.check_range("max_detections", most, 0, kHuge);
  backend::Nms arguments{as_floats(call, boxes),
                         scores,
                         options.classes,
                         offsets,
                         options.box_format,
                         iou_threshold,
                         score_threshold,
                         std::min(most, kMaxExtent),
                         {},
                         {}};
  if (arguments.is_float64()) arguments.iou_threshold = options.iou_threshold;
  return arguments;
}

int64_t most_kept(const backend::Nms& arguments) {
  int64_t total = 0;
  for (size_t image = 0; image + 1 < arguments.offsets.size(); ++image) {
    total +=
        std::min(arguments.offsets[image + 1] - arguments.offsets[image], arguments.max_detections);
  }
  return total;
}

/// The first `count` indices, in memory of about their own size.
Tensor first_of(const Call& call, const Tensor& indices, int64_t count) {
  constexpr int64_t kNegligibleIndices = 256;  // 2 KiB, to save which would slow a small call.
  Tensor first = indices.rows(0, count);
  if (indices.size() - count <= std::max(count / 4, kNegligibleIndices)) return first;
  Tensor copy = call.allocate({count}, DType::Int64);
  if (call.device().is_host()) {
    std::ranges::copy(first.elements<int64_t>(), copy.elements<int64_t>().begin());
  } else if (count > 0) {
    call.run(backend::Copy{first, copy});
  }
  return copy;
}

RaggedTensor run(const Call& call, backend::Nms arguments) {
  Tensor keep = call.allocate({most_kept(arguments)}, DType::Int64);
  Tensor keep_offsets = call.allocate({std::ssize(arguments.offsets)}, DType::Int64);
  arguments.keep = keep;
  arguments.keep_offsets = keep_offsets;
  arguments.may_wait = true;
  call.run(arguments);
  if (!call.device().is_host()) {
    keep_offsets = call.named([&] { return to(call.context(), keep_offsets, Device{}); });
  }
  return {first_of(call, keep, keep_offsets.elements<int64_t>().back()), keep_offsets};
}

Dims padded_shape(const Call& call, const backend::Nms& arguments, const NmsOptions& options) {
  if (!options.max_detections) call.refuse("max_detections must be given");
  return {std::ssize(arguments.offsets) - 1, *options.max_detections};
}

void run_padded(Call& call, backend::Nms arguments, const View& indices, const View& counts) {
  const auto take = [&](int64_t size) {
    return call.named(
        [&] { return call.scratch().take_array({size}, DType::Int64, call.device()); });
  };
  arguments.keep = take(most_kept(arguments));
  arguments.keep_offsets = take(std::ssize(arguments.offsets));
  call.run(arguments);
  call.run(backend::PadIndices{arguments.keep, arguments.keep_offsets, indices, counts});
}

}  // namespace

Tensor nms(const Context& context, const ConstView& boxes, const ConstView& scores,
           const NmsOptions& options) {
  Call call(context, "nms");
  return run(call, prepare(call, boxes, scores, options)).values;
}

RaggedTensor nms(const Context& context, const RaggedView& boxes, const ConstView& scores,
                 const NmsOptions& options) {
  Call call(context, "nms");
  return run(call, prepare(call, boxes, scores, options));
}

PaddedIndices nms_padded(const Context& context, const MaybeRagged& boxes, const ConstView& scores,
                         const NmsOptions& options) {
  Call call(context, "nms_padded");
  const backend::Nms arguments = prepare(call, boxes, scores, options);
  const Dims shape = padded_shape(call, arguments, options);
  PaddedIndices result{call.allocate(shape, DType::Int64), call.allocate({shape[0]}, DType::Int64)};
  run_padded(call, arguments, result.indices, result.counts);
  return result;
}

void nms_padded(const Context& context, const MaybeRagged& boxes, const ConstView& scores,
                const NmsOptions& options, const View& indices, const View& counts) {
  Call call(context, "nms_padded");
  const backend::Nms arguments = prepare(call, boxes, scores, options);
  const Dims shape = padded_shape(call, arguments, options);
  // The inputs have been read by the time these are written, so they may share memory.
  call.check_output("indices", indices, shape, DType::Int64, {});
  call.check_output("counts", counts, {shape[0]}, DType::Int64, {{"indices", indices}});
  run_padded(call, arguments, indices, counts);
}

}  // namespace foveal
