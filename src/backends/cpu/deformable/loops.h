#pragma once

// Deformable attention on a CPU. A "plane" is one head of one image, and a task stays in one plane,
// whose pixels then fit the L2 cache. A query's points are located 16 at a time, one in each lane.
// Then each point's corners are read, with a channel in each lane.

#include "foveal/backend/deformable_attention.h"

namespace foveal::cpu {

/// The points of a query that are located together. A multiple of every vector's lanes.
inline constexpr int64_t kPointRun = 16;

/// All arrays are aligned. The channels of `value` are adjacent, and the others are dense.
struct AttentionArrays {
  ConstView value;  ///< [N, S, heads, C]
  ConstView locations;
  ConstView weights;
  int64_t points;
  bool discrete;
  /// Of each point's level, padded with zeros to whole runs.
  const int32_t* heights;
  const int32_t* widths;
  const int32_t* first_pixels;
};

/// The queries [begin, end) of one plane.
struct QueryRange {
  int64_t image;
  int64_t head;
  int64_t begin;
  int64_t end;
};

/// `out` is [N, Q, heads, C], as is `grad` below.
void attend(const AttentionArrays& in, const QueryRange& range, const View& out);

void differentiate_samples(const AttentionArrays& in, const QueryRange& range,
                           const ConstView& grad, const View& location_grads,
                           const View& weight_grads);

/// Adds the queries' terms to `sums`, a dense [S, C] in the compute type. It reads no values.
void scatter_grads(const AttentionArrays& in, const QueryRange& range, const ConstView& grad,
                   void* sums);

}  // namespace foveal::cpu
