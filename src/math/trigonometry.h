#pragma once

// Sine and cosine from integer arithmetic, + and *, so that all backends agree to the bit.

#include "math/portable.h"

#ifndef __cplusplus
#define CONSTANT_TABLE __constant
#elif defined(__CUDACC__)
#define CONSTANT_TABLE [[maybe_unused]] static __device__ const
#else
#define CONSTANT_TABLE inline constexpr
#endif

BEGIN_MATH

/// 1 / (2 pi) in fixed point, with the binary point after the first word. The largest double needs
/// the last word.
CONSTANT_TABLE uint64_t kTurnsPerRadian[19] = {
    0x0000000000000000, 0x28BE60DB9391054A, 0x7F09D5F47D4D3770, 0x36D8A5664F10E410,
    0x7F9458EAF7AEF158, 0x6DC91B8E909374B8, 0x01924BBA82746487, 0x3F877AC72C4A69CF,
    0xBA208D7D4BAED121, 0x3A671C09AD17DF90, 0x4E64758E60D4CE7D, 0x272117E2EF7E4A0E,
    0xC7FE25FFF7816603, 0xFBCBC462D6829B47, 0xDB4D9FB3C9F2C26D, 0xD3D18FD9A797FA8B,
    0x5D49EEB1FAF97C5E, 0xCF41CE7DE294A4BA, 0x9AFED7EC47E35742};

/// The upper half of the 128-bit product, less at most 2.
FUNCTION uint64_t upper_product(uint64_t a, uint64_t b) {
  return (a >> 32) * (b >> 32) + ((a >> 32) * (uint32_t)b >> 32) + ((b >> 32) * (uint32_t)a >> 32);
}

/// 64 bits of that table, from any bit on.
FUNCTION uint64_t turns_per_radian_from(int32_t bit) {
  return kTurnsPerRadian[bit / 64] << bit % 64 |
         kTurnsPerRadian[bit / 64 + 1] >> 1 >> (63 - bit % 64);
}

/// The angle significand * 2^exponent, in 2^-64 of a turn. This is Payne and Hanek's reduction: the
/// bits of the table that would give whole turns are skipped.
FUNCTION uint64_t fraction_of_turn(uint64_t significand, int32_t exponent) {
  return significand * turns_per_radian_from(exponent + 64) +
         upper_product(significand, turns_per_radian_from(exponent + 128));
}

/// The same for a magnitude of at least 1/2.
GENERIC FUNCTION uint64_t fraction_of_turn_at(real radians) {
#if HAS_FLOAT64
  if (sizeof(real) == sizeof(double)) {
    const uint64_t wide = bits_of_f64(radians);
    return fraction_of_turn((wide << 12 >> 12) | (uint64_t)1 << 52, (int32_t)(wide >> 52) - 1075);
  }
#endif
  const uint32_t bits = bits_of_f32((float)radians);
  return fraction_of_turn((bits << 9 >> 9) | 1U << 23, (int32_t)(bits >> 23) - 150);
}

/// The Taylor series 1 - r^2 / (n (n + 1)) (1 - r^2 / ((n + 2) (n + 3)) (...)), from n = `first`.
GENERIC FUNCTION real alternating_series(real r2, int32_t first) {
  real sum = 1;
  for (int32_t term = sizeof(real) == 4 ? 3 : 7; term >= 0; --term) {
    const real n = (real)(first + 2 * term);
    sum = 1 - sum * (r2 * divide(1, n * (n + 1)));
  }
  return sum;
}

GENERIC struct Direction {
  real cosine;
  real sine;
};

/// Each is within an epsilon of the true value, for any finite angle.
GENERIC FUNCTION OF_REAL(Direction) direction_of(real radians) {
  real rest = fabs(radians);
  uint32_t quadrant = 0;
  if (rest > 0.785F) {
    const uint64_t half_pi = 0xC90FDAA22168C235;  // In units of 2^-63.
    const uint64_t turn = fraction_of_turn_at(rest) + ((uint64_t)1 << 61);
    quadrant = (uint32_t)(turn >> 62);
    rest = (real)(int64_t)(upper_product(turn << 2, half_pi) - half_pi / 2) * 0x1p-63F;
  }
  const real sine = rest * alternating_series(rest * rest, 2);
  const real cosine = 1 - 0.5F * (rest * rest) * alternating_series(rest * rest, 3);
  const real x = quadrant % 2 == 0 ? cosine : -sine;
  const real y = quadrant % 2 == 0 ? sine : cosine;
  const OF_REAL(Direction) direction = {quadrant < 2 ? x : -x,
                                        (quadrant < 2) == (radians < 0) ? -y : y};
  return direction;
}

END_MATH
