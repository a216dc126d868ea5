#include "backends/cpu/points/forest.h"

#include <atomic>

#include "backends/cpu/points/loops.h"
#include "core/elements.h"
#include "core/parallel.h"

namespace foveal::cpu::points {
namespace {

/// The cost of building, per point, in bytes of memory traffic. An estimate for workers_for().
constexpr int64_t kBuildCostBytes = 128;
/// A split at the mean that leaves less than one point in this many on a side is followed by a
/// bisection. Those can happen only as often as the coordinates have bits, which bounds the depth.
constexpr uint32_t kMaxImbalance = 16;

/// Consecutive points, which a split moves between the forest's planes and the spare ones.
template <class T>
struct Range {
  uint32_t first;
  uint32_t count;
  bool is_spare;
  Bounds<T> bounds;
  bool bisects = false;
};

/// Copies the first kAxes columns of a cloud's finite points, and returns their number.
template <class T, class Stored>
int64_t read_cloud(const backend::Clouds& clouds, int64_t cloud, Planes<T> to) {
  const int64_t columns = clouds.columns();
  const int64_t step = clouds.column_stride();
  const int64_t pitch = clouds.values.strides[clouds.values.rank() - 2];
  const int64_t rows = clouds.rows(cloud);
  const int64_t first = clouds.offset_of(cloud, 0);
  const std::byte* const bytes = address_of(clouds.values);
  int64_t size = 0;
  for (int64_t row = 0; row < rows; ++row) {
    const auto value = [&](int64_t column) {
      Stored stored;
      const int64_t offset = first + row * pitch + column * step;
      std::memcpy(&stored, bytes + offset * int64_t{sizeof(Stored)}, sizeof(Stored));
      return convert<T>(stored);
    };
    const std::array<T, kAxes> point{value(0), columns > 1 ? value(1) : 0,
                                     columns > 2 ? value(2) : 0};
    T zero_if_finite = 0 * point[0] + 0 * point[1] + 0 * point[2];
    for (int64_t column = kAxes; column < columns; ++column) zero_if_finite += 0 * value(column);
    if (zero_if_finite != 0) continue;
    for (int axis = 0; axis < kAxes; ++axis) to.column(axis)[size] = point[axis];
    to.ids()[size++] = static_cast<Id<T>>(row);
  }
  return size;
}

/// Copies the other columns, once the points are in their places.
template <class T, class Stored>
void read_features(const backend::Clouds& clouds, int64_t cloud, Planes<T> to, int64_t size) {
  for (int64_t i = 0; i < size; ++i) {
    const int64_t row = clouds.offset_of(cloud, to.ids()[i]);
    for (int64_t column = kAxes; column < clouds.columns(); ++column) {
      to.column(column)[i] =
          convert<T>(load<Stored>(clouds.values, row + column * clouds.column_stride()));
    }
  }
}

template <class T>
struct Builder {
  /// Leaves a node's children that are not leaves to build(range, node).
  template <class Build>
  void fill(Node<T>& node, const Range<T>& all, const Build& build) {
    std::array<Range<T>, kFanOut> children;
    children[0] = all;
    int count = all.count > 0 ? 1 : 0;
    for (; count > 0 && count < kFanOut; ++count) {
      Range<T>* largest = children.data();
      for (int i = 1; i < count; ++i)
        largest = children[i].count > largest->count ? &children[i] : largest;
      if (largest->count <= leaf_size) break;
      children[count] = split(*largest);
    }
    for (int axis = 0; axis < kAxes; ++axis) {
      node.low[axis].fill(kInfinity<T>);
      node.high[axis].fill(kInfinity<T>);
    }
    node.min_id.fill(kNoId);
    for (int i = 0; i < count; ++i) {
      const Range<T>& child = children[i];
      for (int axis = 0; axis < kAxes; ++axis) {
        node.low[axis][i] = child.bounds.low[axis];
        node.high[axis][i] = child.bounds.high[axis];
      }
      node.min_id[i] = child.bounds.min_id;
      const bool is_leaf = child.count <= leaf_size;
      node.first[i] = is_leaf ? child.first : node_count.fetch_add(1, std::memory_order_relaxed);
      node.count[i] = is_leaf ? child.count : 0;
      if (!is_leaf) {
        build(child, node.first[i]);
      } else if (child.is_spare) {
        for (int plane = -1; plane < kAxes; ++plane)
          std::copy_n(spare.column(plane) + child.first, child.count,
                      planes.column(plane) + child.first);
      }
    }
  }

  void build_subtree(const Range<T>& all, uint32_t node) {
    fill(nodes[node], all,
         [&](const Range<T>& child, uint32_t index) { build_subtree(child, index); });
  }

  /// Cuts the longest side. `range` becomes the first part, and the second is returned.
  Range<T> split(Range<T>& range) const {
    const auto side = [&](int axis) { return range.bounds.high[axis] - range.bounds.low[axis]; };
    int axis = side(1) > side(0) ? 1 : 0;
    axis = side(2) > side(axis) ? 2 : axis;
    const Planes<T> from = planes_of(range.is_spare).from(range.first);
    uint32_t count = range.count / 2;
    if (side(axis) > 0) {
      range.is_spare = !range.is_spare;
      count = vector.split(from, planes_of(range.is_spare).from(range.first), range.count,
                           range.bounds, axis, range.bisects);
    } else if (!std::is_sorted(from.ids(), from.ids() + range.count)) {
      // Duplicates are divided by index, so that a search can skip those that lose the tie.
      std::sort(from.ids(), from.ids() + range.count);
    }
    const bool is_lopsided = std::min(count, range.count - count) < range.count / kMaxImbalance;
    const bool bisects = is_lopsided && !range.bisects;
    Range<T> second = range_of(range.first + count, range.count - count, range.is_spare);
    range = range_of(range.first, count, range.is_spare);
    range.bisects = second.bisects = bisects;
    return second;
  }

  Range<T> range_of(int64_t first, int64_t count, bool is_spare) const {
    return {static_cast<uint32_t>(first), static_cast<uint32_t>(count), is_spare,
            vector.bounds(planes_of(is_spare).from(first), count)};
  }

  Planes<T> planes_of(bool is_spare) const { return is_spare ? spare : planes; }

  const Loops<T>& vector;
  Planes<T> planes;
  Planes<T> spare;
  int64_t leaf_size;
  Node<T>* nodes;
  std::atomic<uint32_t> node_count;
};

}  // namespace

template <class T>
bool read_point(const backend::Clouds& clouds, int64_t cloud, int64_t row, T* point) {
  const int64_t first = clouds.offset_of(cloud, row);
  const int64_t columns = clouds.columns();
  const int64_t step = clouds.column_stride();
  T zero_if_finite = 0;
  visit_float(clouds.values.dtype, [&]<class Stored>(Stored) {
    for (int64_t i = 0; i < columns; ++i) {
      point[i] = convert<T>(load<Stored>(clouds.values, first + i * step));
      zero_if_finite += 0 * point[i];
    }
  });
  for (int64_t i = columns; i < kAxes; ++i) point[i] = 0;
  return zero_if_finite == 0;
}
template bool read_point(const backend::Clouds&, int64_t, int64_t, float*);
template bool read_point(const backend::Clouds&, int64_t, int64_t, double*);

template <class T>
Forest<T>::Forest(const Context& context, const backend::Clouds& clouds, int64_t leaf_size)
    : scratch_(context),
      offsets_(clouds.offsets),
      columns_(std::max<int64_t>(clouds.columns(), kAxes)) {
  const int64_t rows = clouds.rows();
  const int64_t roots = clouds.count();
  // An odd number of cache lines, so that the planes fall in different sets of the cache.
  const int64_t pitch = round_up(rows + kBlock, 32) + Allocator::kAlignment / sizeof(T);
  planes_ = {scratch_.take<T>((columns_ + 1) * pitch), pitch};
  sizes_ = scratch_.take<int64_t>(roots);
  // Below the roots, a node is full, or it has more points than a leaf and only leaves below it.
  const bool may_split = rows > leaf_size;
  nodes_ =
      scratch_.take<Node<T>>(roots + (may_split ? rows / (kFanOut - 1) + rows / leaf_size : 0));

  Scratch temporary(context);
  Builder<T> builder{
      loops<T>(), planes_, {temporary.take<T>(may_split ? (kAxes + 1) * pitch : 0), pitch},
      leaf_size,  nodes_,  static_cast<uint32_t>(roots)};
  struct Subtree {
    Range<T> range;
    uint32_t node;
  };
  auto* const subtrees = temporary.take<Subtree>(std::min(roots * kFanOut, rows / leaf_size));
  std::atomic<int64_t> subtree_count = 0;
  const auto for_each = [&](int64_t count, const auto& body) {
    parallel_for(context, workers_for(context, count, rows * kBuildCostBytes), count,
                 [&](int64_t task, int /*worker*/) { body(task); });
  };
  const auto zero = [&](int64_t begin, int64_t end) {
    for (int64_t plane = -1; plane < columns_ && begin < end; ++plane)
      std::fill(planes_.column(plane) + begin, planes_.column(plane) + end, T{0});
  };

  zero(rows, rows + kBlock);
  for_each(roots, [&](int64_t cloud) {
    const int64_t first = clouds.offsets[cloud];
    sizes_[cloud] = visit_float(clouds.values.dtype, [&]<class Stored>(Stored) {
      return read_cloud<T, Stored>(clouds, cloud, planes_.from(first));
    });
    zero(first + sizes_[cloud], clouds.offsets[cloud + 1]);
    builder.fill(nodes_[cloud], builder.range_of(first, sizes_[cloud], false),
                 [&](const Range<T>& child, uint32_t node) {
                   subtrees[subtree_count++] = {child, node};
                 });
  });
  for_each(subtree_count,
           [&](int64_t i) { builder.build_subtree(subtrees[i].range, subtrees[i].node); });
  node_count_ = builder.node_count;
  if (columns_ == kAxes) return;
  for_each(roots, [&](int64_t cloud) {
    visit_float(clouds.values.dtype, [&]<class Stored>(Stored) {
      read_features<T, Stored>(clouds, cloud, planes_.from(clouds.offsets[cloud]), sizes_[cloud]);
    });
  });
}

template class Forest<float>;
template class Forest<double>;

}  // namespace foveal::cpu::points
