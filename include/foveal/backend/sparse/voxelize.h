#pragma once

#include <span>

#include "foveal/backend/sparse/sites.h"
#include "foveal/sparse/voxelize.h"

namespace foveal::backend {

/// Cells are computed in float32 unless the points are float64, and means in float64.
struct Voxelize {
  static constexpr std::string_view kName = "sparse.voxelize";
  using Result = sparse::Voxels;  ///< The front end sets the tensor's shape.

  ConstView points;                  ///< [P, F], with P at most kMaxSites and F at least 3
  std::span<const int64_t> offsets;  ///< [N + 1]
  std::array<double, 3> origin;      ///< x, y, z; finite in float32, like the sizes.
  std::array<double, 3> voxel_size;
  Site grid;        ///< (N, D, H, W), with at most 2^24 cells along z, y and x.
  int64_t columns;  ///< Of the coordinates: 4, or 3 to leave z out.
  std::optional<int64_t> max_points;
  int64_t max_voxels;  ///< Maximum voxels per sweep.
  bool sorted = true;  ///< As in VoxelizeOptions. A backend that can only sort must throw.

  const ConstView& subject() const { return points; }
};

}  // namespace foveal::backend
