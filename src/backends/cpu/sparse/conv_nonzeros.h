#pragma once

// Products that skip the zeros among the inputs, of which a ReLU leaves about half. Each nonzero
// input meets one row of eight vectors, so an FMA needs a load of its own. That costs a little more
// than in the dense kernels, and pays as soon as a third of the inputs are zero.
//
// Sums take their other terms in the dense kernels' order. So the bits are the same, provided that
// the other factor is finite.

#include "backends/cpu/sparse/tiles.h"

namespace foveal::cpu {

/// A float32 compute matrix of at most 64 channels, and where it is not zero.
class Nonzeros {
 public:
  static constexpr int64_t kChunkPairs = 64;  ///< One for each bit of a mask.

  /// Nothing unless it pays to skip the zeros of `x` in products with rows of `width`, and all of
  /// the dense `factor` is finite.
  static std::optional<Nonzeros> find(const Context& context, const ConstView& x,
                                      const backend::PairList& list, const ConstView& factor,
                                      int64_t width, Scratch& scratch);

  /// Adds a run's products with a tap's packed weights to the tile.
  void add_products(const PairRun& run, const void* weights, const RowTile& tile) const;

  /// Adds each x[source] x grad[target] of a run to the dense `sums`, by chunks of kChunkPairs.
  void add_outer_products(const PairRun& run, const ConstView& grad, void* sums) const;

 private:
  Nonzeros(const ConstView& x, const uint64_t* masks) : x_(x), masks_(masks) {}

  ConstView x_;
  const uint64_t* masks_;  // For each row, a bit per channel.
};

}  // namespace foveal::cpu
