#pragma once

// Boxes as deltas from priors, one axis at a time. A delta and its variances are for the centre and
// then the size. `extra` is 1 if a box includes its far corner, and otherwise 0.

#include "math/box.h"
#include "math/exponential.h"
#include "math/logarithm.h"

BEGIN_MATH

GENERIC FUNCTION OF_REAL(BoxAxis) center_and_size_of(OF_REAL(BoxAxis) prior, real extra) {
  const real size = prior.second - prior.first + extra;
  const OF_REAL(BoxAxis) axis = {prior.first + 0.5F * size, size};
  return axis;
}

GENERIC FUNCTION OF_REAL(BoxAxis) encode_axis(OF_REAL(BoxAxis) box, OF_REAL(BoxAxis) prior,
                                              OF_REAL(BoxAxis) variance, real extra) {
  const OF_REAL(BoxAxis) base = center_and_size_of(prior, extra);
  const real shift = divide(0.5F * (box.first + box.second) - base.first, base.second);
  const real log_scale = portable_log(fabs(divide(box.second - box.first + extra, base.second)));
  const OF_REAL(BoxAxis) delta = {divide(shift, variance.first),
                                  divide(log_scale, variance.second)};
  return delta;
}

GENERIC FUNCTION OF_REAL(BoxAxis) decode_axis(OF_REAL(BoxAxis) delta, OF_REAL(BoxAxis) prior,
                                              OF_REAL(BoxAxis) variance, real extra,
                                              real max_log_scale) {
  const OF_REAL(BoxAxis) base = center_and_size_of(prior, extra);
  const real center = variance.first * delta.first * base.second + base.first;
  const real log_scale = variance.second * delta.second;
  const real half_size = portable_exp(min_of(log_scale, max_log_scale)) * base.second * 0.5F;
  const OF_REAL(BoxAxis) box = {center - half_size, center + half_size - extra};
  return box;
}

END_MATH
