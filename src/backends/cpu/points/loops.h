#pragma once

// The vector loops of the point searches, for the instruction set in use.

#include "backends/cpu/points/forest.h"
#include "backends/cpu/points/pool.h"

namespace foveal::cpu::points {

template <class T>
struct Bounds {
  std::array<T, kAxes> low;
  std::array<T, kAxes> high;
  std::array<T, kAxes> mean;  ///< Roughly. It may overflow.
  Id<T> min_id;
};

/// For each child of a node: the largest squared distance from one of its points to the nearest
/// sample, and that point's position.
template <class T>
struct alignas(Allocator::kAlignment) Farthest {
  std::array<T, kFanOut> distance;
  std::array<uint32_t, kFanOut> position;
};

/// The state of farthest-point sampling in one cloud.
template <class T>
struct Sampling {
  const Forest<T>& forest;
  int64_t cloud;
  Farthest<T>* farthest;  ///< For each node.
  T* nearest;             ///< For each position, and a block more: the distance to a sample.
  T* sample;              ///< The columns of the latest one.
};

/// One query, and where its results go.
template <class T>
struct Query {
  const Forest<T>* forest;
  int64_t cloud;
  const T* point;
  int64_t k;  ///< From 1 to the cloud's size.
  Pool<T>& pool;
  int64_t* indices;
};

template <class T>
struct Loops {
  Bounds<T> (*bounds)(Planes<T> points, int64_t count);
  /// Copies over 16 points with the ones below a pivot first, and returns how many those are. The
  /// pivot is the mean along `axis`, or with `bisects`, halfway through the floats in its range.
  int64_t (*split)(Planes<T> from, Planes<T> to, int64_t count, const Bounds<T>& bounds, int axis,
                   bool bisects);

  /// Fills `picks` after its first element, and returns the number of samples. It stops early if
  /// every point left is at distance 0 from one.
  int64_t (*sample)(const Sampling<T>& state, std::span<int64_t> picks);
  /// Lowers `nearest` to a row of distances, and returns the first index of its maximum, or -1 if
  /// that is not positive.
  int64_t (*lower_to_row)(const T* row, std::span<T> nearest);

  void (*nearest)(const Query<T>& query, bool squared, T* distances);
  /// Returns the number of points found. The radii are squared.
  int64_t (*ball)(const Query<T>& query, T inner, T outer);
  /// The same by brute force, among the first `count` points of a cloud that is in its order.
  int64_t (*scan_ball)(const Query<T>& query, int64_t count, T inner, T outer);
};

template <class T>
const Loops<T>& loops();

}  // namespace foveal::cpu::points
