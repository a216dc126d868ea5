#pragma once

// Deformable attention on a CPU. A "plane" is one head of one image, and a task stays in one plane,
// whose pixels then fit the L2 cache. A query's points are located with one in each lane, and those
// of their corners that are on the map are compacted into a list. The loops over that list have a
// channel in each lane, and no branch for the borders.

#include "foveal/backend/deformable_attention.h"

namespace foveal::cpu {

/// The points of a query that are located together. A multiple of every vector's lanes.
inline constexpr int64_t kPointRun = 16;

/// The arrays are dense and aligned.
struct AttentionSamples {
  ConstView locations;
  ConstView weights;
  int64_t heads;
  int64_t points;
  bool discrete;
  /// Of each point's level, padded with zeros to whole runs.
  const int32_t* heights;
  const int32_t* widths;
  const int32_t* first_pixels;
};

/// A plane's pixels from `begin` to `end`. Each is a row of adjacent, aligned channels.
template <class Memory>
struct PlaneRows {
  Memory* first;   ///< The row of pixel `begin`.
  int64_t stride;  ///< In elements.
  int64_t begin;
  int64_t end;
};

/// Consecutive queries of one plane.
struct QueryRange {
  int64_t first_row;  ///< Rows count the queries and heads of all images.
  int64_t count;
};

/// `out` is a dense [N, Q, heads, C] of the values' type, as is `grad` below.
void attend(const AttentionSamples& in, QueryRange queries, const PlaneRows<const void>& value,
            const View& out);

void differentiate_samples(const AttentionSamples& in, QueryRange queries,
                           const PlaneRows<const void>& value, const ConstView& grad,
                           const View& location_grads, const View& weight_grads);

/// Adds up the gradients of some pixels in `sums`, which is dense and of the compute type, and
/// copies them to `out`. The order of a pixel's terms does not depend on which others are summed.
void differentiate_values(const AttentionSamples& in, QueryRange queries, const ConstView& grad,
                          void* sums, const PlaneRows<void>& out);

}  // namespace foveal::cpu
