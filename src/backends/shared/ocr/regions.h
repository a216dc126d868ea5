#pragma once

// From a region of a probability map to its line of text.

#include <algorithm>
#include <optional>

#include "backends/shared/boxes/rectangle.h"
#include "foveal/backend/ocr.h"

namespace foveal {

/// Probabilities are added as whole numbers of this unit, so that their order does not matter.
inline constexpr float kProbabilityUnit = 0x1p-24F;

/// For a positive probability.
[[gnu::always_inline]] inline uint32_t units_of(float probability) {
  return static_cast<int32_t>(std::min(probability, 1.0F) / kProbabilityUnit);
}

struct Region {
  int64_t width = 0;  ///< Of its upright bounds.
  int64_t height = 0;
  int64_t pixels = 0;
  uint64_t units = 0;  ///< The sum of its probabilities.
};

/// The line of a region, unless it is dropped. `corners` are corners of its pixels, with all those
/// on its hull among them. They are overwritten, and `hull` has space for one more.
std::optional<backend::FindLines::Line> line_of(const backend::FindLines& call,
                                                const Region& region, std::span<Point> corners,
                                                Point* hull);

}  // namespace foveal
