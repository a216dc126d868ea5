#pragma once

// The steps of ConvOptions, on a tile of outputs while it is in cache.

#include "backends/cpu/sparse/tiles.h"
#include "foveal/sparse/conv.h"

namespace foveal::cpu {

struct Epilogue {
  Epilogue(const Context& context, const sparse::ConvOptions& options, const View& out,
           Scratch& scratch);

  /// Sets each row to the bias, before the products are added.
  void start(const RowTile& tile) const;
  /// The steps after the sum.
  void finish(const RowTile& tile) const;

  // Rows of whole vectors in the compute type. The last two are there only if `has_steps`.
  ConstView bias;
  ConstView scale;
  ConstView shift;
  std::optional<ConstView> residual;  ///< A compute matrix.
  bool relu;
  bool has_steps;
};

}  // namespace foveal::cpu
