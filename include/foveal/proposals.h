#pragma once

// The steps between the two stages of a detector, by Paddle's rules. See docs/proposals.md.

#include <optional>

#include "foveal/tensor.h"

namespace foveal {

/// As in Paddle, the three real numbers are rounded to float32.
struct ProposalOptions {
  int64_t pre_nms_top_n = 6000;   ///< Maximum anchors decoded per image. Zero or less: all.
  int64_t post_nms_top_n = 1000;  ///< Maximum boxes that NMS keeps per image. Zero or less: all.
  double nms_thresh = 0.5;        ///< Zero or less: no NMS, and so no post_nms_top_n.
  double min_size = 0.1;          ///< Drops boxes with a side below this, or below 1.
  /// Below 1, each kept box multiplies the threshold by this, as long as that exceeds 0.5.
  double eta = 1;
  bool pixel_offset = false;  ///< Adds 1 to widths and heights, as for pixel indices.
};

/// Image after image, each by descending score. The floats are float64 if the scores, deltas or
/// anchors are float64 or integers, and otherwise float32.
struct Proposals {
  Tensor rois;      ///< [K, 4] of (x1, y1, x2, y2).
  Tensor scores;    ///< [K, 1]
  Tensor rois_num;  ///< int64 [N]. An image that keeps nothing has one row of zeros.
};

/// Decodes the best anchors of a region proposal network, clips them, and suppresses overlaps.
/// `scores` is [N, A, H, W], `bbox_deltas` [N, 4A, H, W] and `img_size` [N, 2] of (height, width).
/// `anchors` and `variances` are [H, W, A, 4], or any [..., 4] of that size.
FOVEAL_API Proposals generate_proposals(const Context& context, const ConstView& scores,
                                        const ConstView& bbox_deltas, const ConstView& img_size,
                                        const ConstView& anchors, const ConstView& variances,
                                        const ProposalOptions& options = {});

/// A box's level is floor(refer_level + log2(sqrt(area) / refer_scale + 1e-6)), clamped.
struct FpnLevelOptions {
  int64_t min_level = 2;
  int64_t max_level = 5;
  int64_t refer_level = 4;
  double refer_scale = 224;
  bool pixel_offset = false;  ///< Adds 1 to widths and heights, as for pixel indices.
  /// int32 or int64 [N]: how many boxes each image has. Unset: one image.
  std::optional<ConstView> rois_num{};
};

struct RoisByLevel {
  Tensor rois;           ///< [R, 4]: level after level, each in the given order.
  Tensor restore_index;  ///< int64 [R, 1]: each given box's row in `rois`.
  Tensor rois_num;       ///< int64 [levels, N]
};

/// Sorts `fpn_rois` [R, 4] of (x1, y1, x2, y2) by their level in a feature pyramid.
FOVEAL_API RoisByLevel distribute_fpn_proposals(const Context& context, const ConstView& fpn_rois,
                                                const FpnLevelOptions& options = {});

}  // namespace foveal
