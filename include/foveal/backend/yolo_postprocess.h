#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "foveal/view.h"

namespace foveal::backend {

/// Whatever their layout, a detector's outputs arrive as a list of grids: views into those outputs.
///
/// A cell's score for a class is its objectness, or 1, times the class's probability. The pair is a
/// candidate if that score and any objectness are above the threshold and, unless `multi_label`,
/// the class is the first with the cell's largest stored value, and it passes `class_filter`.
/// Candidates, ordered by row and then class, go through Nms, or RotatedNms for Coding::Rotated.
struct YoloPostprocess {
  static constexpr std::string_view kName = "yolo.postprocess";
  static constexpr int64_t kMaxBins = 64;
  using Result = void;

  /// How a cell's box is encoded.
  enum class Coding {
    Corners,        ///< x1, y1, x2, y2, in units of unit_width and unit_height.
    CenterAndSize,  ///< cx, cy, w, h, in the same units.
    Anchored,       ///< YOLOv5's four, to which `logits` applies.
    Offsets,        ///< YOLOX's four.
    Distributions,  ///< The logits of each side's bins: left, top, right, bottom.
    Distances,      ///< To those sides, in cells.
    Rotated,        ///< As CenterAndSize. The angle is the one column of `extras`.
  };

  /// The cells of one stride and anchor. The rows of a decoded export are a grid of height 1.
  struct Grid {
    ConstView boxes;                      ///< [N, 4 or 4 * bins, H, W]
    ConstView classes;                    ///< [N, C, H, W], with C at least 1
    std::optional<ConstView> objectness;  ///< [N, 1, H, W], of the type of `classes`
    /// [N, 1, H, W]: each cell's class, where C is 1. A cell is skipped unless its label is an
    /// integer from 0 to 2^24.
    std::optional<ConstView> labels;
    int64_t first_row = 0;  ///< Cell (y, x) is row first_row + y * W + x, which is below 2^30.
    float stride = 1;
    float anchor_width = 0;
    float anchor_height = 0;
  };

  /// Image x = (x - left) / scale_x, clipped to [0, width].
  struct Mapping {
    float left;
    float top;
    float scale_x;
    float scale_y;
    float width;
    float height;
  };

  std::span<const Grid> grids;  ///< At least one, by ascending first_row.
  Coding coding;
  bool logits;  ///< Whether objectness and classes still need their sigmoid.
  /// Empty, or [N + 1] where images share one list of rows: image i has only rows
  /// [row_offsets[i], row_offsets[i + 1]), and numbers them from 0.
  std::span<const int64_t> row_offsets;
  std::span<const Mapping> mappings;  ///< [N], or empty to leave boxes as they are.
  float score_threshold;
  float iou_threshold;  ///< As in Nms.
  bool multi_label;
  bool class_agnostic;

  // All contiguous. Image i fills the first counts[i] of its K slots, with its best detections.
  // On a device, it also pads the others, as yolo::PaddedDetections says.
  int64_t capacity;  ///< K, at least 1
  View boxes;        ///< float32 [N * K, 4]
  View scores;       ///< float32 [N * K]
  View classes;      ///< int64 [N * K]
  View rows;         ///< int64 [N * K]
  View counts;       ///< int64 [N]

  /// Pixels per box unit: the input's size if boxes are normalised.
  float unit_width = 1;
  float unit_height = 1;
  bool may_wait = false;  ///< As in Nms.

  /// Empty to keep every class. Otherwise class c is kept if bit c % 32 of word c / 32 is set.
  std::span<const uint32_t> class_filter{};

  /// [N, E, 1, R]: the columns that follow each row's classes. There is then one grid, of height 1.
  std::optional<ConstView> extras{};
  /// 2 or 3 if the extras are keypoints of that many fields, whose x and y are scaled and mapped as
  /// a box's are, but not clipped. With 0 they are copied.
  int64_t keypoint_fields = 0;
  /// Contiguous float32 [N * K, E], or for Coding::Rotated, the mapped rotated boxes [N * K, 5].
  /// It is not padded.
  View kept_extras{};

  const ConstView& subject() const { return grids.front().classes; }
};

}  // namespace foveal::backend
