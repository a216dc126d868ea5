#pragma once

// The spatial index of farthest points and of the neighbour searches: a k-d tree for each cloud,
// flattened so that a node holds the bounding boxes of eight children, which one vector tests.
//
// The tree covers the first three columns, with zeros for any that are missing. A squared distance
// is summed in the order of the columns, and rounding is monotonic, so the distance to a box is an
// exact lower bound for every point in it, whatever its other columns hold. Results therefore do
// not depend on the shape of the tree, and equal those of brute force bit for bit.

#include <array>
#include <limits>

#include "core/buffer.h"
#include "foveal/backend/points.h"

namespace foveal::cpu::points {

inline constexpr int kAxes = 3;
inline constexpr int kFanOut = 8;
/// Points are read this many at a time, also past the end of a leaf.
inline constexpr int kBlock = 32;

template <class T>
inline constexpr T kInfinity = std::numeric_limits<T>::infinity();

/// A point's index in its cloud. It is as wide as T, so that the two share masks and shuffles.
template <class T>
using Id = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
inline constexpr int32_t kNoId = 1 << 30;

/// An unused child has a box at infinity, and kNoId.
template <class T>
struct alignas(Allocator::kAlignment) Node {
  std::array<std::array<T, kFanOut>, kAxes> low;
  std::array<std::array<T, kFanOut>, kAxes> high;
  std::array<Id<T>, kFanOut> min_id;
  std::array<uint32_t, kFanOut> first;  ///< A leaf's first position, or else the child's node.
  std::array<uint32_t, kFanOut> count;  ///< A leaf's points, or else 0.
};

/// Points as one array of ids, and one for each column.
template <class T>
struct Planes {
  Id<T>* ids() const { return reinterpret_cast<Id<T>*>(data); }
  T* column(int64_t which) const { return data + (which + 1) * pitch; }
  Planes from(int64_t position) const { return {data + position, pitch}; }

  T* data;
  int64_t pitch;
};

/// Copies a row to `point`, and returns whether it is finite.
template <class T>
bool read_point(const backend::Clouds& clouds, int64_t cloud, int64_t row, T* point);

/// The finite points of cloud c are at the positions from first(c) on, and its root is node c.
template <class T>
class Forest {
 public:
  /// A leaf has up to `leaf_size` points, which is at least kBlock. A cloud that fits in one stays
  /// in its order.
  Forest(const Context& context, const backend::Clouds& clouds, int64_t leaf_size);

  const Planes<T>& planes() const { return planes_; }
  /// At least kAxes.
  int64_t columns() const { return columns_; }
  std::span<const Node<T>> nodes() const { return {nodes_, node_count_}; }
  int64_t first(int64_t cloud) const { return offsets_[cloud]; }
  /// The number of finite points.
  int64_t size(int64_t cloud) const { return sizes_[cloud]; }

 private:
  Scratch scratch_;
  std::span<const int64_t> offsets_;
  int64_t columns_;
  Planes<T> planes_;
  int64_t* sizes_;
  Node<T>* nodes_;
  size_t node_count_;
};

}  // namespace foveal::cpu::points
