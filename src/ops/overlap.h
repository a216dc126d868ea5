#pragma once

#include "foveal/view.h"

namespace foveal {

// These require valid views. The overlap tests are conservative: interleaved views may be reported
// as overlapping although they share no element.

bool may_overlap_itself(const ConstView& view);
bool may_overlap(const ConstView& a, const ConstView& b);

/// Whether every index refers to the same memory in both views.
bool is_same_array(const ConstView& a, const ConstView& b);

}  // namespace foveal
