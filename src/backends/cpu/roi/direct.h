#pragma once

// For jobs that cannot repay a plan or a copy of the map: boxes with very few samples, or samples
// that lie far apart.

#include "backends/shared/roi/bins.h"

namespace foveal::cpu {

/// Whether average_directly() is the way for RoIAlign's mean. That does not depend on the boxes, so
/// a box has the same bits alone, in a batch and on a level of a pyramid.
bool averages_directly(const backend::RoiSampling& rois, const ConstView& map, const View& out);
/// Takes no scratch.
void average_directly(const Context& context, const RoiSelection& selection, const ConstView& map,
                      const View& out);

/// The maxima, and the position-sensitive means. Does nothing and returns false if the other
/// kernels would be quicker.
bool pool_directly(const Context& context, const backend::RoiAlign& call, Pooling pooling,
                   BinRounding rounding = {}, const std::optional<View>& argmax = {});

/// The same for the backward pass of those means.
bool spread_directly(const Context& context, const backend::RoiAlignBackward& call, Pooling pooling,
                     BinRounding rounding);

}  // namespace foveal::cpu
