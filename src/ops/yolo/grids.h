#pragma once

#include <span>
#include <vector>

#include "foveal/backend/yolo_postprocess.h"
#include "foveal/yolo_preset.h"
#include "ops/call.h"

namespace foveal::yolo {

using Coding = backend::YoloPostprocess::Coding;
using Grid = backend::YoloPostprocess::Grid;

/// A detector's outputs in the canonical form that kernels take. These are views, not copies.
struct Grids {
  std::vector<Grid> grids{};
  Coding coding{};
  Size2d input{};  ///< The network's input size.
  bool logits = false;
  std::span<const int64_t> row_offsets{};
  int64_t rows = 0;                   ///< The total over all grids.
  Head head{};                        ///< That of the outputs, so never Head::YoloV10.
  std::optional<ConstView> extras{};  ///< [N, E, 1, R]: the columns of the preset's task.
};

/// The rows of a [N, R, F] array, as [N, F, 1, R].
ConstView as_cells(const ConstView& rows);

/// Requires outputs whose shapes fit the preset at that input size.
Grids grids_of(Call& call, std::span<const ConstView> outputs, const Preset& preset, Size2d input);

}  // namespace foveal::yolo
