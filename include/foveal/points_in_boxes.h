#pragma once

// The points that lie in 3D boxes, and the pooling of their features.
//
// `points` are [P, 3 or more], of which x, y and z are read, and `boxes` are [M, 7], as in
// boxes3d.h. For a batch, each is ragged or has a first axis B. `values` are floats with a row for
// each point. A box holds its top and bottom faces, and not its sides. A box that is not finite
// holds nothing, and nothing holds a point that is not finite.

#include <optional>

#include "foveal/ragged.h"

namespace foveal::boxes3d {

/// For each point, the first box of its own item that holds it, or -1: int64 [P] or [B, P].
FOVEAL_API Tensor points_in_boxes(const Context& context, const MaybeRagged& points,
                                  const MaybeRagged& boxes);
FOVEAL_API void points_in_boxes(const Context& context, const MaybeRagged& points,
                                const MaybeRagged& boxes, const View& out);

/// An item for each point of the whole batch: the boxes that hold it, in rising order, as int64.
FOVEAL_API RaggedTensor points_in_boxes_all(const Context& context, const MaybeRagged& points,
                                            const MaybeRagged& boxes);

enum class PoolMode { Max, Avg };

struct RoiAwarePoolOptions {
  Dims output_size{14, 14, 14};  ///< Voxels per box along its own x, y and z.
  PoolMode mode = PoolMode::Max;
  std::optional<int64_t> max_points{};  ///< A voxel ignores its later points.
};

/// Part-A2's pooling: reduces the `values` in each voxel of each box as points::scatter does. Gives
/// [M, X, Y, Z, C], or [B, M, X, Y, Z, C].
FOVEAL_API Tensor roi_aware_pool(const Context& context, const MaybeRagged& values,
                                 const MaybeRagged& points, const MaybeRagged& boxes,
                                 const RoiAwarePoolOptions& options);
FOVEAL_API void roi_aware_pool(const Context& context, const MaybeRagged& values,
                               const MaybeRagged& points, const MaybeRagged& boxes,
                               const RoiAwarePoolOptions& options, const View& out);

/// The gradient for `values`.
FOVEAL_API Tensor roi_aware_pool_backward(const Context& context, const ConstView& grad,
                                          const MaybeRagged& values, const MaybeRagged& points,
                                          const MaybeRagged& boxes,
                                          const RoiAwarePoolOptions& options);
FOVEAL_API void roi_aware_pool_backward(const Context& context, const ConstView& grad,
                                        const MaybeRagged& values, const MaybeRagged& points,
                                        const MaybeRagged& boxes,
                                        const RoiAwarePoolOptions& options, const View& out);

/// For boxes [B, M, 7], both start with B.
struct PooledPoints {
  Tensor values;  ///< [M, count, C]
  Tensor counts;  ///< int64 [M]: how many points each box holds.
};

/// PointRCNN's pooling: the `values` of each box's first `count` points. A box with fewer repeats
/// them in turn, and an empty one gives zeros.
FOVEAL_API PooledPoints roi_point_pool(const Context& context, const MaybeRagged& values,
                                       const MaybeRagged& points, const MaybeRagged& boxes,
                                       int64_t count);
FOVEAL_API void roi_point_pool(const Context& context, const MaybeRagged& values,
                               const MaybeRagged& points, const MaybeRagged& boxes, int64_t count,
                               const View& out, const View& counts);

/// The gradient for `values`, none of whose elements it reads.
FOVEAL_API Tensor roi_point_pool_backward(const Context& context, const ConstView& grad,
                                          const MaybeRagged& values, const MaybeRagged& points,
                                          const MaybeRagged& boxes, int64_t count);
FOVEAL_API void roi_point_pool_backward(const Context& context, const ConstView& grad,
                                        const MaybeRagged& values, const MaybeRagged& points,
                                        const MaybeRagged& boxes, int64_t count, const View& out);

}  // namespace foveal::boxes3d
