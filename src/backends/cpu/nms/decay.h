#pragma once

// The vector loops of soft and matrix NMS.

#include <limits>
#include <span>

#include "backends/cpu/radix_sort.h"
#include "backends/shared/nms/decay.h"
#include "foveal/context.h"

namespace foveal::cpu {

/// The score of a box that is not kept.
template <class T>
inline constexpr T kGone = -std::numeric_limits<T>::infinity();

/// The finite boxes of one class. A loop replaces their scores by the final ones.
template <class T>
struct ScoredBoxes {
  const BasicBox<T>* boxes;
  std::span<T> scores;
};

template <class T>
struct DecayLoops {
  /// The boxes are in the order of their rows, and their scores are above the threshold. Those that
  /// are dropped, or that `max_detections` others precede, may get kGone.
  void (*soft_nms)(const Context& context, const backend::SoftNms& call, ScoredBoxes<T> group);
  /// The boxes are best first.
  void (*matrix_nms)(const Context& context, const MatrixDecay<T>& decay, ScoredBoxes<T> group);
  /// Lists the positions of the scores above the threshold, and returns their number.
  int64_t (*find_above)(std::span<const T> scores, T threshold, uint32_t* positions);
};

/// Those of the SIMD target in use.
template <class T>
const DecayLoops<T>& decay_loops();

/// An index, to be sorted by descending score.
template <class T>
using Ranked = Keyed<decltype(falling_key(T{}))>;

/// Sorts stably, and returns the first `count` items, which are in `items` or in `spare`.
template <class Item>
std::span<Item> best_of(std::span<Item> items, Item* spare, int64_t count) {
  return radix_sort(items, spare).first(std::min(std::ssize(items), count));
}

}  // namespace foveal::cpu
