#pragma once

namespace foveal {

/// What the intersection of two boxes is divided by.
enum class Overlap {
  Iou,  ///< Their union.
  Ios,  ///< The smaller box.
  Iof,  ///< The first box.
};

}  // namespace foveal
