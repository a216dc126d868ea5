#pragma once

#include <span>
#include <string_view>

#include "foveal/proposals.h"

namespace foveal::backend {

/// The kernel allocates its results. The arrays are of any float types.
struct GenerateProposals {
  static constexpr std::string_view kName = "generate_proposals";
  using Result = Proposals;

  ConstView scores;     ///< [N, A, H, W]; fewer than 2^30 in an image
  ConstView deltas;     ///< [N, 4A, H, W]
  ConstView img_size;   ///< [N, 2]
  ConstView anchors;    ///< [..., 4], in the order of [H, W, A, 4]
  ConstView variances;  ///< The same.
  /// The counts are positive, the real numbers exactly float32, `min_size` is at least 1, and `eta`
  /// at most 1.
  ProposalOptions options;

  const ConstView& subject() const { return scores; }
  int64_t anchor_count() const { return anchors.size() / 4; }
  bool is_float64() const {
    return scores.dtype == DType::Float64 || deltas.dtype == DType::Float64 ||
           anchors.dtype == DType::Float64;
  }
};

struct DistributeFpnProposals {
  static constexpr std::string_view kName = "distribute_fpn_proposals";
  using Result = void;
  static constexpr int64_t kMaxLevels = 100;
  static constexpr int64_t kMaxLevel = 1000;  ///< Of a level's magnitude.

  ConstView rois;                    ///< [R, 4]
  std::span<const int64_t> lengths;  ///< [N], which add up to R
  FpnLevelOptions options;           ///< `rois_num` has no meaning.
  /// Dense and aligned: the fields of RoisByLevel.
  View sorted;
  View restore_index;
  View counts;

  const ConstView& subject() const { return rois; }
};

}  // namespace foveal::backend
