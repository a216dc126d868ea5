#include "backends/shared/yolo/candidates.h"

#include "core/buffer.h"

namespace foveal {
namespace {

Box in_image(const Box& box, const backend::YoloPostprocess::Mapping& to) {
  const auto x = [&](float value) { return undo_letterbox(value, to.left, to.scale_x, to.width); };
  const auto y = [&](float value) { return undo_letterbox(value, to.top, to.scale_y, to.height); };
  return {x(box.x1), y(box.y1), x(box.x2), y(box.y2)};
}

}  // namespace

[[gnu::flatten]] void read_box_fields(const ConstView& boxes, int64_t image, int64_t y, int64_t x,
                                      float* __restrict t) {
  const int64_t bins = boxes.shape[1] / 4;
  const int64_t cell = offset_of(boxes, image, 0, y, x);
  visit_float(boxes.dtype, [&]<class T>(T) {
    for (int64_t bin = 0; bin < bins; ++bin) {
      for (int side = 0; side < 4; ++side) {
        t[4 * bin + side] =
            convert<float>(load<T>(boxes, cell + (side * bins + bin) * boxes.strides[1]));
      }
    }
  });
}

void keep_best(const Context& context, const backend::YoloPostprocess& call, int64_t image,
               std::span<const YoloCandidate> candidates,
               void (*nms)(const Context&, const backend::Nms&)) {
  const int64_t count = std::ssize(candidates);
  std::array<int64_t, 2> kept{0, 0};
  Scratch scratch(context);
  const std::span<int64_t> keep = scratch.take_span<int64_t>(std::min(count, call.capacity));
  if (count > 0) {
    constexpr int64_t kStep = sizeof(YoloCandidate) / sizeof(float);
    const YoloCandidate& first = candidates.front();
    const std::array<int64_t, 2> offsets{0, count};
    std::optional<ConstView> classes;
    if (!call.class_agnostic) classes = view(&first.label, {count}, Dims{kStep});
    nms(context,
        {view(&first.box.x1, {count, 4}, {kStep, 1}), view(&first.score, {count}, Dims{kStep}),
         classes, offsets, BoxFormat::Xyxy, call.iou_threshold, std::nullopt, call.capacity,
         view(keep.data(), {std::ssize(keep)}), view(kept.data(), {2})});
  }

  const int64_t first_row = call.row_offsets.empty() ? 0 : call.row_offsets[image];
  for (int64_t i = 0; i < kept[1]; ++i) {
    const YoloCandidate& candidate = candidates[keep[i]];
    const int64_t slot = image * call.capacity + i;
    address_of<Box>(call.boxes)[slot] =
        call.mappings.empty() ? candidate.box : in_image(candidate.box, call.mappings[image]);
    address_of<float>(call.scores)[slot] = candidate.score;
    address_of<int64_t>(call.classes)[slot] = candidate.label;
    address_of<int64_t>(call.rows)[slot] = candidate.row - first_row;
  }
  address_of<int64_t>(call.counts)[image] = kept[1];
}

}  // namespace foveal
