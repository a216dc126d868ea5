#pragma once

// The vector loops of in_boxes.cc, on a block of neighbouring points.

#include "backends/cpu/points/box_grids.h"

namespace foveal::cpu {

/// Their coordinates, buckets and results take half of the L1 cache.
inline constexpr int64_t kBlockPoints = 512;

/// Up to kBlockPoints points of one item, and that item's boxes.
template <class Real>
struct PointBlock {
  ConstView points;
  const BoxFrame<Real>* frames;
  std::span<const BoxGrid<Real>> grids;
};

enum class Wanted {
  FirstBox,  ///< Of each point, or -1
  BoxCount,  ///< Of each point
  Boxes,     ///< Point i's start at offsets[i], and rise for each grid
};

void find_boxes(const PointBlock<float>& block, Wanted wanted, const int64_t* offsets,
                int64_t* out);
void find_boxes(const PointBlock<double>& block, Wanted wanted, const int64_t* offsets,
                int64_t* out);

}  // namespace foveal::cpu
