#include "backends/shared/yolo/candidates.h"

#include "core/buffer.h"

namespace foveal {
namespace {

using backend::YoloPostprocess;
using Mapping = YoloPostprocess::Mapping;

/// Subtracting 0 and dividing by 1 change nothing.
constexpr Mapping kIdentity{0, 0, 1, 1, 0, 0};

Box in_image(const Box& box, const Mapping& to) {
  const auto x = [&](float value) { return undo_letterbox(value, to.left, to.scale_x, to.width); };
  const auto y = [&](float value) { return undo_letterbox(value, to.top, to.scale_y, to.height); };
  return {x(box.x1), y(box.y1), x(box.x2), y(box.y2)};
}

void read_extras(const ConstView& extras, int64_t image, int64_t row, float* __restrict values) {
  const int64_t first = offset_of(extras, image, 0, 0, row);
  visit_float(extras.dtype, [&]<class T>(T) {
    for (int64_t i = 0; i < extras.shape[1]; ++i) {
      values[i] = convert<float>(load<T>(extras, first + i * extras.strides[1]));
    }
  });
}

/// The candidates as [count, 5].
const float* list_rotated_boxes(const YoloPostprocess& call, int64_t image,
                                std::span<const YoloCandidate> candidates, Scratch& scratch) {
  float* const boxes = scratch.take<float>(5 * std::ssize(candidates));
  float* next = boxes;
  for (const auto& [box, score, label, row] : candidates) {
    std::ranges::copy(std::array{box.x1, box.y1, box.x2, box.y2}, next);
    read_extras(*call.extras, image, row, next + 4);
    next += 5;
  }
  return boxes;
}

void write_rotated_box(const YoloPostprocess& call, int64_t image, const float* box, int64_t slot) {
  const Mapping& to = call.mappings.empty() ? kIdentity : call.mappings[image];
  float mapped[5]{box[0] - to.left, box[1] - to.top, box[2], box[3], box[4]};
  unscale_rotated_box(mapped, to.scale_x, to.scale_y);
  std::ranges::copy(mapped, address_of<float>(call.kept_extras) + 5 * slot);
  const Box bounds = upright_bounds(mapped);
  address_of<Box>(call.boxes)[slot] =
      call.mappings.empty() ? bounds : in_image(bounds, {0, 0, 1, 1, to.width, to.height});
}

void write_extras(const YoloPostprocess& call, int64_t image, int64_t row, int64_t slot) {
  const int64_t columns = call.extras->shape[1];
  float* const values = address_of<float>(call.kept_extras) + slot * columns;
  read_extras(*call.extras, image, row, values);
  if (call.keypoint_fields == 0) return;
  const Mapping& to = call.mappings.empty() ? kIdentity : call.mappings[image];
  for (int64_t i = 0; i < columns; i += call.keypoint_fields) {
    values[i] = (values[i] * call.unit_width - to.left) / to.scale_x;
    values[i + 1] = (values[i + 1] * call.unit_height - to.top) / to.scale_y;
  }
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

void keep_best(const Context& context, const YoloPostprocess& call, int64_t image,
               std::span<const YoloCandidate> candidates, NmsKernels nms) {
  const int64_t count = std::ssize(candidates);
  std::array<int64_t, 2> kept{0, 0};
  Scratch scratch(context);
  const std::span<int64_t> keep = scratch.take_span<int64_t>(std::min(count, call.capacity));
  const float* rotated = nullptr;
  if (count > 0) {
    constexpr int64_t kStep = sizeof(YoloCandidate) / sizeof(float);
    const YoloCandidate& first = candidates.front();
    const std::array<int64_t, 2> offsets{0, count};
    std::optional<ConstView> classes;
    if (!call.class_agnostic) classes = view(&first.label, {count}, Dims{kStep});
    backend::Nms suppression{view(&first.box.x1, {count, 4}, {kStep, 1}),
                             view(&first.score, {count}, Dims{kStep}),
                             classes,
                             offsets,
                             BoxFormat::Xyxy,
                             call.iou_threshold,
                             std::nullopt,
                             call.capacity,
                             view(keep.data(), {std::ssize(keep)}),
                             view(kept.data(), {2})};
    if (call.coding == YoloPostprocess::Coding::Rotated) {
      rotated = list_rotated_boxes(call, image, candidates, scratch);
      suppression.boxes = view(rotated, {count, 5});
      nms.rotated(context, {suppression, true});
    } else {
      nms.upright(context, suppression);
    }
  }

  const int64_t first_row = call.row_offsets.empty() ? 0 : call.row_offsets[image];
  for (int64_t i = 0; i < kept[1]; ++i) {
    const YoloCandidate& candidate = candidates[keep[i]];
    const int64_t slot = image * call.capacity + i;
    if (rotated != nullptr) {
      write_rotated_box(call, image, rotated + 5 * keep[i], slot);
    } else {
      address_of<Box>(call.boxes)[slot] =
          call.mappings.empty() ? candidate.box : in_image(candidate.box, call.mappings[image]);
      if (call.extras) write_extras(call, image, candidate.row, slot);
    }
    address_of<float>(call.scores)[slot] = candidate.score;
    address_of<int64_t>(call.classes)[slot] = candidate.label;
    address_of<int64_t>(call.rows)[slot] = candidate.row - first_row;
  }
  address_of<int64_t>(call.counts)[image] = kept[1];
}

}  // namespace foveal
