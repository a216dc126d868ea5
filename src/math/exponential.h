#pragma once

// Which boxes are kept depends on the last bit of a score, and every math library rounds exp in its
// own way. These use only +, * and /, so that all backends and machines agree.

#include "math/portable.h"

BEGIN_MATH

/// Splits x into n ln 2 + r, and multiplies the Taylor series of exp(r) by 2^n.
FUNCTION float exp_f32(float x) {
  const float log2_e = 1.44269504F;
  const float ln2_high = 0.693359375F;  // Few bits, so that its product with n is exact.
  const float ln2_low = -2.12194440e-4F;
  const float rounder = 0x1.8p23F;  // Adding it leaves a whole number in the low bits.

  // Beyond these, the result is zero or infinity.
  x = max_of(x, -104.0F);
  x = min_of(x, 89.0F);
  const float shifted = x * log2_e + rounder;
  const float n = shifted - rounder;
  const float r = (x - n * ln2_high) - n * ln2_low;
  const float r2 = r * r;
  const float tail = (1.0F / 2 + r * (1.0F / 6)) +
                     r2 * ((1.0F / 24 + r * (1.0F / 120)) + r2 * (1.0F / 720 + r * (1.0F / 5040)));
  // 2^n comes as two factors, each of which is a normal float.
  const uint32_t exponents = bits_of_f32(shifted) - bits_of_f32(rounder) + 254;
  const uint32_t lower = exponents >> 1;
  return (1.0F + (r + r2 * tail)) * f32_of_bits(lower << 23) *
         f32_of_bits((exponents - lower) << 23);
}

#if HAS_FLOAT64
/// Four terms of the series from r^k / k! on, divided by the first.
FUNCTION double four_exp_terms(double r, double k) {
  return (1 + r * (1 / (k + 1))) +
         r * r * (1 / ((k + 1) * (k + 2)) + r * (1 / ((k + 1) * (k + 2) * (k + 3))));
}

FUNCTION double exp_f64(double x) {
  const double log2_e = 0x1.71547652b82fep0;
  const double ln2_high = 0x1.62e42feep-1;
  const double ln2_low = 0x1.a39ef35793c76p-33;
  const double rounder = 0x1.8p52;

  x = max_of(x, -746.0);
  x = min_of(x, 710.0);
  const double shifted = x * log2_e + rounder;
  const double n = shifted - rounder;
  const double r = (x - n * ln2_high) - n * ln2_low;
  const double r2 = r * r;
  const double r4 = r2 * r2;
  const double tail =
      four_exp_terms(r, 2) * (1.0 / 2) +
      r4 * (four_exp_terms(r, 6) * (1.0 / 720) + r4 * (four_exp_terms(r, 10) * (1.0 / 3628800)));
  const uint64_t exponents = bits_of_f64(shifted) - bits_of_f64(rounder) + 2046;
  const uint64_t lower = exponents >> 1;
  return (1.0 + (r + r2 * tail)) * f64_of_bits(lower << 52) *
         f64_of_bits((exponents - lower) << 52);
}
#endif

/// Within two units in the last place. It has no branches, so loops over it vectorise.
GENERIC FUNCTION real portable_exp(real x) {
#if HAS_FLOAT64
  if (sizeof(real) == sizeof(double)) return (real)exp_f64(x);
#endif
  return exp_f32((float)x);
}

GENERIC FUNCTION real portable_sigmoid(real x) { return divide(1, 1 + portable_exp(-x)); }

END_MATH
