#pragma once

#include <string_view>

#include "foveal/view.h"

namespace foveal::backend {

/// Pads a ragged batch of indices into rows of equal length. All arrays are int64.
struct PadIndices {
  static constexpr std::string_view kName = "pad_indices";
  using Result = void;

  ConstView values;   ///< Contiguous.
  ConstView offsets;  ///< Contiguous [N + 1], on the device; no item is longer than K.
  View out;           ///< [N, K]: each item, padded with -1.
  View counts;        ///< [N]

  const ConstView& subject() const { return values; }
};

}  // namespace foveal::backend
