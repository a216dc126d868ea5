#pragma once

// Grouping, interpolation, scatter and the pooling of points are all one kernel, which reduces rows
// along links. They differ in the kernel that makes the links.
//
// The rows of an array [..., C] are numbered in row-major order. Rows, links, points and boxes each
// number fewer than 2^30.

#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include "foveal/point_features.h"

namespace foveal::backend {

/// Link i leads from the row sources[i] of an input to the row targets[i] of an output.
struct Links {
  int64_t count = 0;
  /// Contiguous int32 [count]. One may be absent, and is then i / width. Only in that case may the
  /// other hold -1, for no link.
  std::optional<ConstView> sources{};
  std::optional<ConstView> targets{};
  int64_t width = 1;
  std::optional<ConstView> weights{};  ///< `count` floats of any type and shape. Absent: ones.

  Links reversed() const { return {count, targets, sources, width, weights}; }
};

/// Each row of `out` reduces the weighted rows that are linked to it, or is zero without any.
struct ReduceRows {
  static constexpr std::string_view kName = "points.reduce_rows";
  using Result = void;

  ConstView values;
  Links links;
  /// Other than Sum, it needs targets, no weights, and a target's sources in rising order.
  points::Reduce reduce;
  View out;  ///< Of the type of `values`

  const ConstView& subject() const { return values; }
};

struct ReduceRowsBackward {
  static constexpr std::string_view kName = "points.reduce_rows_backward";
  using Result = void;

  ConstView grad;
  ConstView values;  ///< Of the type of `grad`
  Links links;       ///< The forward's
  points::Reduce reduce;
  View values_grad;
  std::optional<View> weights_grad{};  ///< Like the weights, of links without targets

  const ConstView& subject() const { return grad; }
};

/// Turns indices into each item of a batch into rows of the whole, and any out of range into -1.
struct ResolveIndices {
  static constexpr std::string_view kName = "points.resolve_indices";
  /// The row-major position of the first index that is out of range and not -1.
  using Result = std::optional<int64_t>;

  ConstView indices;
  std::span<const int64_t> index_offsets;  ///< [B + 1] row-major positions
  std::span<const int64_t> row_offsets;    ///< [B + 1]
  View rows;                               ///< Contiguous int32, one for each index

  const ConstView& subject() const { return indices; }
};

/// A batch of clouds and their boxes. Each array has two axes, or three with one item on the first.
struct Scene {
  ConstView points;                        ///< Floats, with x, y and z first
  ConstView boxes;                         ///< Floats, in rows of 7
  std::span<const int64_t> point_offsets;  ///< [B + 1] rows
  std::span<const int64_t> box_offsets;

  const ConstView& subject() const { return points; }
};

struct PointsInBoxes : Scene {
  static constexpr std::string_view kName = "boxes3d.points_in_boxes";
  using Result = void;

  View out;  ///< int64, one for each point
};

struct PointsInBoxesAll : Scene {
  static constexpr std::string_view kName = "boxes3d.points_in_boxes_all";
  using Result = void;
  /// More pairs of a point and its box are an error, which the kernel throws while it counts.
  static constexpr int64_t kMaxPairs = (int64_t{1} << 30) - 1;

  View offsets;  ///< Contiguous int64 [points + 1]
  /// Gives the contiguous int64 array for so many boxes, or throws. Call it once.
  std::function<View(int64_t)> allocate;
};

/// A scene, with the result of PointsInBoxesAll.
struct HeldPoints : Scene {
  ConstView offsets;
  ConstView holders;
};

/// Links each point to its voxel in each box that holds it.
struct LinkVoxels : HeldPoints {
  static constexpr std::string_view kName = "boxes3d.link_voxels";
  using Result = int64_t;  ///< The number of links

  Dims grid;  ///< (X, Y, Z)
  int64_t max_points;
  View sources;  ///< Contiguous int32, as long as `holders`
  View targets;
};

/// Lists each box's first points, repeated in turn, or -1 if it has none.
struct SamplePoints : HeldPoints {
  static constexpr std::string_view kName = "boxes3d.sample_points";
  using Result = void;

  View sources;  ///< Contiguous int32 [boxes, count]
  View counts;   ///< Contiguous int64, one for each box
};

}  // namespace foveal::backend
