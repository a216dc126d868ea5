#pragma once

#include <array>
#include <optional>
#include <vector>

#include "foveal/ragged.h"
#include "foveal/sparse/tensor.h"

namespace foveal::sparse {

struct VoxelizeOptions {
  /// (x, y, z). With (x, y) alone, voxels are pillars as high as the range, on a 2D grid.
  std::vector<double> voxel_size{};
  /// (x_min, y_min, z_min, x_max, y_max, z_max). An axis has round(length / size) cells.
  std::array<double, 6> point_range{};
  /// Maximum points per voxel. The first ones in input order are kept.
  std::optional<int64_t> max_points{};
  /// Maximum voxels per sweep. The first ones to receive a point are kept.
  std::optional<int64_t> max_voxels{};
  /// If false, voxels come in the order of their first points, as in spconv and mmcv. Host only.
  bool sorted = true;
};

struct Voxels {
  SparseTensor tensor;  ///< int32 sites, and the mean of each voxel's kept points.
  Tensor counts;        ///< int32 [V], the points kept in each voxel.
  Tensor point_voxel;   ///< int32 [P], each point's row, or -1 if it was not kept.
  /// With `max_points`: [V, max_points, F], the kept points in their order, then zeros.
  std::optional<Tensor> points;
};

/// Sorts `points` [P, F], whose first columns are x, y and z, into voxels.
///
/// A point's cell is floor((p - min) / size), by division, in float32 unless the points are
/// float64. A point outside the grid, or with a position that is not finite, is dropped.
FOVEAL_API Voxels voxelize(const Context& context, const ConstView& points,
                           const VoxelizeOptions& options);

/// The same for a batch of sweeps. Sweep n gives the sites (n, ...).
FOVEAL_API Voxels voxelize(const Context& context, const RaggedView& points,
                           const VoxelizeOptions& options);

}  // namespace foveal::sparse
