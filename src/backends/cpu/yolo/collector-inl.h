// From the stored values that a scan has found to candidates with scores and boxes.

#if defined(FOVEAL_YOLO_COLLECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_YOLO_COLLECTOR_INL_H
#undef FOVEAL_YOLO_COLLECTOR_INL_H
#else
#define FOVEAL_YOLO_COLLECTOR_INL_H
#endif

#include <hwy/highway.h>

#include "backends/shared/yolo/candidates.h"
#include "core/buffer.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

using backend::YoloPostprocess;

/// Collects one image's candidates. A sigmoid is a long chain of dependent steps, so scores and
/// boxes are computed in batches, in loops that vectorise.
class Collector {
 public:
  /// The list starts with capacity for `expected` candidates, and grows.
  Collector(const YoloPostprocess& call, int64_t image, int64_t expected, Scratch& scratch)
      : call_(call),
        image_(image),
        scratch_(scratch),
        list_(scratch.take_span<YoloCandidate>(expected)) {}

  void begin_grid(const YoloPostprocess::Grid& grid) {
    grid_ = &grid;
    first_of_grid_ = count_;
  }

  /// Takes stored values, in ascending order of cell and channel. Without objectness, that argument
  /// is ignored.
  HWY_INLINE void add(int64_t cell, int64_t channel, float objectness, float value) {
    cells_[pending_] = static_cast<int32_t>(cell);
    channels_[pending_] = static_cast<int32_t>(channel);
    objectness_[pending_] = objectness;
    values_[pending_] = value;
    if (++pending_ == kBatch) score_pending();
  }

  void end_grid() {
    score_pending();
    for (size_t next = first_of_grid_; next < count_;) next = decode_batch(next);
  }

  std::span<const YoloCandidate> candidates() const { return list_.first(count_); }

 private:
  /// Scores per batch: four of the widest vectors, so that their sigmoids overlap.
  static constexpr int kBatch = 64;

  HWY_NOINLINE void score_pending() {
    const int count = std::exchange(pending_, 0);
    const bool has_objectness = grid_->objectness.has_value();
    if (call_.logits) apply_sigmoid(values_, round_up(count, 16));
    if (call_.logits && has_objectness) apply_sigmoid(objectness_, round_up(count, 16));
    for (int i = 0; i < count; ++i) {
      if (has_objectness && !(objectness_[i] > call_.score_threshold)) continue;
      const float score = has_objectness ? objectness_[i] * values_[i] : values_[i];
      if (score > call_.score_threshold) accept(cells_[i], channels_[i], score);
    }
  }

  HWY_INLINE void accept(int32_t cell, int32_t label, float score) {
    const int64_t row = grid_->first_row + cell;
    const std::span<const int64_t> own = call_.row_offsets;
    if (!own.empty() && (row < own[image_] || row >= own[image_ + 1])) return;
    if (grid_->labels) {
      const int64_t width = grid_->classes.shape[3];
      label = label_of(*grid_->labels, image_, cell / width, cell % width);
      if (label < 0) return;
    }
    if (!passes_filter(call_, label)) return;
    if (count_ == list_.size()) grow();
    YoloCandidate& candidate = list_[count_++];
    candidate.score = score;
    candidate.label = label;
    candidate.row = static_cast<int32_t>(row);
  }

  HWY_NOINLINE void grow() {
    const auto larger = scratch_.take_span<YoloCandidate>(2 * std::ssize(list_) + kBatch);
    std::copy(list_.begin(), list_.end(), larger.begin());
    list_ = larger;
  }

  /// Decodes the candidates' boxes from `first` on, once for each row. Returns where it stopped.
  HWY_NOINLINE size_t decode_batch(size_t first) const {
    const YoloPostprocess::Grid& grid = *grid_;
    const int64_t per_box = grid.boxes.shape[1];
    const auto width = static_cast<uint32_t>(grid.boxes.shape[3]);
    const auto cell_of = [&](size_t i) HWY_ATTR {
      const auto cell = static_cast<uint32_t>(list_[i].row - grid.first_row);
      return Size2d{cell / width, cell % width};
    };
    const auto repeats = [&](size_t i)
                             HWY_ATTR { return i > first && list_[i].row == list_[i - 1].row; };

    float fields[kMaxBoxFields];
    int64_t filled = 0;
    size_t end = first;
    for (; end < count_ && (repeats(end) || filled + per_box <= kMaxBoxFields); ++end) {
      if (repeats(end)) continue;
      const auto [y, x] = cell_of(end);
      read_box_fields(grid.boxes, image_, y, x, fields + std::exchange(filled, filled + per_box));
    }
    activate_box_fields(call_, fields, filled);
    float* next = fields;
    for (size_t i = first; i < end; ++i) {
      const auto [y, x] = cell_of(i);
      list_[i].box = repeats(i) ? list_[i - 1].box
                                : box_of(call_, grid, y, x, std::exchange(next, next + per_box));
    }
    return end;
  }

  const YoloPostprocess& call_;
  int64_t image_;
  Scratch& scratch_;
  std::span<YoloCandidate> list_;
  size_t count_ = 0;
  const YoloPostprocess::Grid* grid_ = nullptr;
  size_t first_of_grid_ = 0;

  int pending_ = 0;
  int32_t cells_[kBatch] = {};
  int32_t channels_[kBatch] = {};
  float objectness_[kBatch] = {};
  float values_[kBatch] = {};
};

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
