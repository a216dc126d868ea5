#pragma once

// A logarithm with the same bits on all backends and machines, like those of exponential.h.

#include "math/portable.h"

BEGIN_MATH

#ifdef __cplusplus
using std::frexp;  // It is exact.
#endif

/// Within three units in the last place. Splits x into 2^n m with m near 1, and sums the series of
/// log(m) = 2 atanh(s), where s = (m - 1) / (m + 1) is below 0.172 in magnitude.
GENERIC FUNCTION real portable_log(real x) {
  if (x == 0) return -INFINITY;
  if (!(x > 0)) return NAN;
  if (!isfinite(x)) return x;
  int exponent = 0;
  real m = frexp(x, &exponent);
  if (m < 0.70710678F) {
    m *= 2;
    --exponent;
  }
  const real s = divide(m - 1, m + 1);
  const real s2 = s * s;
  real tail = 0;
  for (int odd = sizeof(real) == 4 ? 9 : 21; odd > 1; odd -= 2) {
    tail = s2 * (tail + divide(2, (real)odd));
  }
  const real ln2_high = 0x1.62ep-1F;  // Few bits, so that its product with n is exact.
  const real ln2_low = (real)0x1.0bfbe8p-15F + (real)0x1.cf79acp-40F;
  const real n = (real)exponent;
  return n * ln2_high + (2 * s + (s * tail + n * ln2_low));
}

END_MATH
