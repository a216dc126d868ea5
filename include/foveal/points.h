#pragma once

// Sampling and neighbour search in point clouds. See docs/points.md.
//
// `points` and `queries` are one cloud [N, D], a batch [B, N, D], or a ragged batch [R, D]. All D
// columns count towards a distance, which is computed in float64 if an input is float64 or integer,
// and otherwise in float32. Indices are int64, count from the first point of their own cloud, and
// are -1 where the points run out. The lower index wins a tie. A point that is not finite is never
// picked or found, and such a query finds nothing.

#include <optional>

#include "foveal/ragged.h"

namespace foveal::points {

struct FarthestOptions {
  int64_t count = 0;  ///< Samples per cloud.
  /// The first sample of each cloud. If that point is not finite, it is the first point that is.
  int64_t start = 0;
  /// int32 or int64 [B], in place of `count`. Only for a ragged batch.
  std::optional<ConstView> counts{};
  /// `points` is [N, N] or [B, N, N], and row i has the distances from point i. A negative one
  /// counts as 0, and NaN as infinite.
  bool precomputed = false;
};

/// Farthest-point sampling: repeatedly picks the point that is farthest from those picked so far.
/// No index is picked twice. Gives [count] or [B, count].
FOVEAL_API Tensor farthest(const Context& context, const ConstView& points,
                           const FarthestOptions& options);
FOVEAL_API RaggedTensor farthest(const Context& context, const RaggedView& points,
                                 const FarthestOptions& options);
/// For a ragged batch, `out` is the values of the result.
FOVEAL_API void farthest(const Context& context, const MaybeRagged& points,
                         const FarthestOptions& options, const View& out);

struct NearestOptions {
  int64_t k = 1;         ///< Neighbours per query.
  bool squared = false;  ///< Gives squared distances.
};

/// Both have the shape of `queries`, with k in place of D.
struct Neighbors {
  Tensor indices;
  Tensor distances;  ///< Of the type computed in, and infinite where the index is -1.
};

/// The k nearest points to each query, in the cloud of the same number, nearest first.
FOVEAL_API Neighbors nearest(const Context& context, const MaybeRagged& points,
                             const MaybeRagged& queries, const NearestOptions& options);
FOVEAL_API void nearest(const Context& context, const MaybeRagged& points,
                        const MaybeRagged& queries, const NearestOptions& options,
                        const View& indices, const View& distances);

struct NearestBackwardOptions {
  bool squared = false;  ///< As in the forward call.
};

/// Each has the shape and type of its argument, or is float64 for integers.
struct NearestGradients {
  Tensor points;
  Tensor queries;
};

/// `grad` is that of the distances, and `indices` are the forward's. A missing neighbour adds
/// nothing, and neither does a distance of 0. It computes in float64.
FOVEAL_API NearestGradients nearest_backward(const Context& context, const ConstView& grad,
                                             const MaybeRagged& points, const MaybeRagged& queries,
                                             const ConstView& indices,
                                             const NearestBackwardOptions& options = {});
FOVEAL_API void nearest_backward(const Context& context, const ConstView& grad,
                                 const MaybeRagged& points, const MaybeRagged& queries,
                                 const ConstView& indices, const NearestBackwardOptions& options,
                                 const View& points_grad, const View& queries_grad);

struct BallQueryOptions {
  double radius = 0;
  std::optional<int64_t> k{};  ///< Maximum points per query. ball_query_padded() needs it.
  /// Leaves out points that are nearer than this, except at distance 0, as in 3DSSD.
  double min_radius = 0;
};

/// For each query, the first k points by index whose distance is below the radius. The result has
/// one item per query, cloud after cloud.
FOVEAL_API RaggedTensor ball_query(const Context& context, const MaybeRagged& points,
                                   const MaybeRagged& queries, const BallQueryOptions& options);

/// The same in the shape of `queries`, with k in place of D.
FOVEAL_API Tensor ball_query_padded(const Context& context, const MaybeRagged& points,
                                    const MaybeRagged& queries, const BallQueryOptions& options);
FOVEAL_API void ball_query_padded(const Context& context, const MaybeRagged& points,
                                  const MaybeRagged& queries, const BallQueryOptions& options,
                                  const View& out);

}  // namespace foveal::points
