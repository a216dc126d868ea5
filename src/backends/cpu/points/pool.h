#pragma once

#include "backends/cpu/points/forest.h"
#include "backends/cpu/radix_sort.h"

namespace foveal::cpu::points {

/// What a search orders points by: a key that is not negative, and then the id.
template <class T>
struct Rank {
  Id<T> key;
  Id<T> id;

  bool operator<(const Rank& other) const { return key - (id < other.id ? 1 : 0) < other.key; }
};

/// Keeps the k points of lowest rank, for a large k. It takes up to 2k, and then drops the worse
/// half, so that a point costs constant time.
template <class T>
class Pool {
 public:
  using Item = Keyed<std::make_unsigned_t<Id<T>>>;

  /// The items of memory that it needs for a cloud of this size.
  static int64_t capacity(int64_t k, int64_t size) { return 2 * (std::min(2 * k, size) + kBlock); }

  explicit Pool(Item* memory) : items_(memory) {}

  void reset(int64_t k) {
    k_ = k;
    size_ = 0;
    limit_ = k;
  }

  /// Call update() after at most kBlock of these.
  void add(Rank<T> rank) {
    items_[size_++] = {static_cast<decltype(Item::key)>(rank.key), static_cast<uint32_t>(rank.id)};
  }

  /// May lower `bound` to the rank of the k-th point.
  void update(Rank<T>& bound) {
    if (size_ < limit_) return;
    const Item last = keep_best();
    bound = {static_cast<Id<T>>(last.key), static_cast<Id<T>>(last.index)};
  }

  /// Up to k points, by rank.
  std::span<const Item> sorted();

 private:
  Item keep_best();

  Item* items_;
  int64_t k_ = 0;
  int64_t size_ = 0;
  int64_t limit_ = 0;
};

}  // namespace foveal::cpu::points
