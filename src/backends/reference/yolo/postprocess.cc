#include <limits>
#include <vector>

#include "backends/kernels.h"
#include "backends/shared/yolo/candidates.h"

namespace foveal::reference {
namespace {

using backend::YoloPostprocess;

float probability_of(const YoloPostprocess& call, float stored) {
  return call.logits ? portable_sigmoid(stored) : stored;
}

Box decode_cell(const YoloPostprocess& call, const YoloPostprocess::Grid& grid, int64_t image,
                int64_t y, int64_t x) {
  float fields[kMaxBoxFields] = {};
  read_box_fields(grid.boxes, image, y, x, fields);
  activate_box_fields(call, fields, grid.boxes.shape[1]);
  return box_of(call, grid, y, x, fields);
}

void add_candidates(const YoloPostprocess& call, const YoloPostprocess::Grid& grid, int64_t image,
                    int64_t y, int64_t x, std::vector<YoloCandidate>& candidates) {
  const int64_t row = grid.first_row + y * grid.classes.shape[3] + x;
  if (!call.row_offsets.empty() &&
      (row < call.row_offsets[image] || row >= call.row_offsets[image + 1])) {
    return;
  }
  const auto stored = [&](const ConstView& view, int64_t channel) {
    return load_as<float>(view, offset_of(view, image, channel, y, x));
  };
  const float objectness = grid.objectness ? probability_of(call, stored(*grid.objectness, 0)) : 1;
  if (grid.objectness && !(objectness > call.score_threshold)) return;

  const auto consider = [&](int32_t channel, float value) {
    const float score = objectness * probability_of(call, value);
    const int32_t label = grid.labels ? label_of(*grid.labels, image, y, x) : channel;
    if (score > call.score_threshold && label >= 0 && passes_filter(call, label)) {
      candidates.push_back(
          {decode_cell(call, grid, image, y, x), score, label, static_cast<int32_t>(row)});
    }
  };
  int32_t best = -1;
  float largest = -std::numeric_limits<float>::infinity();
  for (int32_t channel = 0; channel < grid.classes.shape[1]; ++channel) {
    const float value = stored(grid.classes, channel);
    if (call.multi_label) consider(channel, value);
    if (value > largest) {
      best = channel;
      largest = value;
    }
  }
  if (!call.multi_label && best >= 0) consider(best, largest);
}

}  // namespace

template <>
void kernel(const Context& context, const YoloPostprocess& call) {
  for (int64_t image = 0; image < call.counts.shape[0]; ++image) {
    std::vector<YoloCandidate> candidates;
    for (const YoloPostprocess::Grid& grid : call.grids) {
      for (int64_t y = 0; y < grid.classes.shape[2]; ++y) {
        for (int64_t x = 0; x < grid.classes.shape[3]; ++x) {
          add_candidates(call, grid, image, y, x, candidates);
        }
      }
    }
    keep_best(context, call, image, candidates,
              {kernel<backend::Nms>, kernel<backend::RotatedNms>});
  }
}

}  // namespace foveal::reference
