#pragma once

// A squared distance is the sum of (point - query)^2 over the columns, in their order.

#include <span>
#include <string_view>

#include "foveal/points.h"

namespace foveal::backend {

/// Point clouds, with fewer than 2^30 rows in all.
struct Clouds {
  ConstView values;                  ///< [B, N, D] or [R, D], of any float type
  std::span<const int64_t> offsets;  ///< [B + 1], in rows, for either shape

  int64_t count() const { return std::ssize(offsets) - 1; }
  int64_t rows() const { return offsets.back(); }
  int64_t rows(int64_t cloud) const { return offsets[cloud + 1] - offsets[cloud]; }
  int64_t columns() const { return values.shape[values.rank() - 1]; }
  int64_t column_stride() const { return values.strides[values.rank() - 1]; }

  /// Where a row of a cloud starts in `values`, in elements.
  int64_t offset_of(int64_t cloud, int64_t row) const {
    return values.rank() == 3 ? cloud * values.strides[0] + row * values.strides[1]
                              : (offsets[cloud] + row) * values.strides[0];
  }
};

struct FarthestPoints {
  static constexpr std::string_view kName = "points.farthest";
  using Result = void;

  Clouds points;
  bool precomputed;  ///< If so, each cloud is a square matrix.
  int64_t start;     ///< Inside each cloud that has points and samples.
  /// [B + 1]: where each cloud's samples are among the elements of `out`, in row-major order.
  std::span<const int64_t> sample_offsets;
  View out;

  const ConstView& subject() const { return points.values; }
};

/// The two have the same numbers of clouds and of columns.
struct PointSearch {
  Clouds points;
  Clouds queries;
  int64_t k;

  const ConstView& subject() const { return points.values; }
  bool is_float64() const {
    return points.values.dtype == DType::Float64 || queries.values.dtype == DType::Float64;
  }
};

struct NearestPoints : PointSearch {
  static constexpr std::string_view kName = "points.nearest";
  using Result = void;

  bool squared;
  View indices;
  View distances;
};

struct NearestPointsBackward : PointSearch {
  static constexpr std::string_view kName = "points.nearest_backward";
  using Result = void;

  bool squared;
  ConstView grad;  ///< k floats for each query, fewer than 2^30 in all
  ConstView rows;  ///< Contiguous int32, one for each of those: a row of all points, or -1
  View points_grad;
  View queries_grad;
};

/// A point matches if its squared distance is below `outer`, and is 0 or at least `inner`. Both are
/// exact in the type computed in.
struct BallSearch : PointSearch {
  double inner;
  double outer;
};

/// This kernel allocates its result. `k` may be far more than any query finds.
struct BallQuery : BallSearch {
  static constexpr std::string_view kName = "points.ball_query";
  using Result = RaggedTensor;
};

struct BallQueryPadded : BallSearch {
  static constexpr std::string_view kName = "points.ball_query_padded";
  using Result = void;

  View out;
};

}  // namespace foveal::backend
