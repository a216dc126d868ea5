#pragma once

// The shapes on which both the catalogue and tests/cpp/roi run RoIAlign.

#include <cmath>

#include "foveal/roi_align.h"
#include "support/catalogue.h"

namespace foveal::testing {

struct RoiCase {
  std::string name;
  Dims map;
  int64_t boxes;
  double largest_side;
  RoiAlignOptions options;
  bool is_large = false;  // Run in one type and two placements only.

  Dims pooled() const {
    return {boxes, map[1], options.output_size.height, options.output_size.width};
  }

  /// Rows of [boxes, 5]. Some stick out of the map, lie outside it, or are inverted.
  Values rois() const {
    Values rows = random_values(5 * boxes, 1, 0, 1);
    for (double* row = rows.data(); row < rows.data() + rows.size(); row += 5) {
      row[0] = std::floor(row[0] * static_cast<double>(map[0]));
      for (int axis = 0; axis < 2; ++axis) {
        const double start = (1.3 * row[1 + axis] - 0.25) * static_cast<double>(map[3 - axis]);
        row[1 + axis] = start / options.spatial_scale;
        row[3 + axis] =
            (start + (1.15 * row[3 + axis] - 0.15) * largest_side) / options.spatial_scale;
      }
    }
    return rows;
  }
};

inline const std::vector<RoiCase> kRoiCases{
    {"one channel", {2, 1, 9, 11}, 9, 8, {{3, 2}, 0.5, 2}},
    {"three channels, adaptive", {3, 3, 13, 37}, 12, 30, {{2, 3}}},
    {"a tail of channels", {2, 19, 11, 18}, 7, 10, {{5, 4}, 0.25, 2, false}},
    {"wide channel blocks", {1, 70, 6, 7}, 3, 6, {{2, 2}, 1, 1}},
    {"one bin", {1, 8, 20, 20}, 6, 30, {1, 1, 0, false}},
    {"one pixel", {2, 5, 1, 1}, 8, 2, {{2, 3}, 1, 3}},
    {"sparse samples", {1, 2, 40, 150}, 5, 140, {{3, 3}, 1, 2}},
    {"one bin of few samples", {2, 70, 5, 9}, 4, 8, {1, 1, 2}},
    {"no boxes", {2, 3, 4, 4}, 0, 1, {2}},
    {"no channels", {2, 0, 4, 4}, 3, 4, {2}},
    {"no pixels", {2, 3, 0, 4}, 3, 4, {2}},
    {"several bands and strips", {1, 5, 30, 1100}, 10, 500, {{7, 5}}, true},
    {"a ring that wraps", {2, 17, 150, 70}, 120, 7, {{3, 3}, 1, 2}, true},
    {"a ring with gaps", {1, 66, 200, 40}, 12, 9, {{2, 2}}, true},
    {"a shallow ring", {1, 3, 150, 130}, 150, 6, {{3, 3}, 1, 2}, true},
    {"several passes of channels", {1, 150, 5, 70}, 3, 80, {{2, 3}}, true},
    {"more plans than are kept", {1, 2, 12, 12}, 5000, 12, {{1, 2}, 1, 0}, true},
    {"a ring beyond the cache", {1, 5, 60, 3000}, 400, 80, {{3, 1}}, true},
    {"too large for a ring", {1, 5, 300, 300}, 6, 900, {{2, 2}, 1, 3}, true},
    {"tiles of many channels", {2, 131, 6, 67}, 9, 30, {{2, 5}, 1, 2}, true},
    {"bins of about a pixel", {1, 17, 16, 18}, 12, 16, {{5, 9}, 1, 2}},
};

/// `columns` is 4, or 5 for rotated boxes.
MaybeRagged fuzzed_rois(Arguments& make, int64_t count, int64_t images, int64_t columns = 4);
void count_reference_steps(Arguments& make, int64_t sampling_ratio, const ConstView* grad);

// In roi_pool.cc. For roi_align and its backward, they use the max modes.
TestCall fuzzed_pooling(const std::string& name, Arguments& make);
void add_pooling_cases(Entry& entry);

inline const std::vector<Dims> kPyramidShapes{
    {2, 19, 20, 24}, {2, 19, 10, 12}, {2, 19, 5, 6}, {2, 19, 3, 3}};
inline const MultiScaleRoiAlignOptions kPyramidOptions{
    .output_size = {3, 2},
    .spatial_scales = {0.25, 0.125, 0.0625, 0.03125},
    .sampling_ratio = 2,
    .canonical_scale = 32};
inline constexpr int64_t kPyramidBoxes = 21;

/// Rows of [kPyramidBoxes, 5] on the first three levels, so that the last has none.
inline Values pyramid_rois() {
  Values rows = random_values(5 * kPyramidBoxes, 1, 0, 1);
  for (double* row = rows.data(); row < rows.data() + rows.size(); row += 5) {
    row[0] = std::floor(2 * row[0]);
    for (int axis = 1; axis < 3; ++axis) {
      row[axis] = 60 * row[axis] - 5;
      row[axis + 2] = row[axis] + 60 * row[axis + 2];
    }
  }
  return rows;
}

/// Every second map is dense, so that layouts are mixed.
inline std::vector<ConstView> random_pyramid(Inputs& make, const std::vector<Dims>& shapes) {
  std::vector<ConstView> maps;
  for (const Dims& shape : shapes) {
    const Placement placement = maps.size() % 2 == 0 ? make.placement : Placement::Dense;
    maps.push_back(make.random(shape, -1, 1, {.placement = placement}));
  }
  return maps;
}

}  // namespace foveal::testing
