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

/// pi / 2, in units of 2^-63.
#define HALF_PI_Q63 ((uint64_t)0xC90FDAA22168C235)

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

/// The same for a magnitude of at least 2^-40 in float32, or 2^-11 in float64.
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

/// The direction of `quadrant` quarter turns plus `rest`, or of the opposite angle.
GENERIC FUNCTION OF_REAL(Direction) direction_in(int32_t quadrant, real rest, bool is_negated) {
  const real sine = rest * alternating_series(rest * rest, 2);
  const real cosine = 1 - 0.5F * (rest * rest) * alternating_series(rest * rest, 3);
  const real x = (quadrant & 1) == 0 ? cosine : -sine;
  const real y = (quadrant & 1) == 0 ? sine : cosine;
  const real sign = (real)(1 - (quadrant & 2));
  const OF_REAL(Direction) direction = {sign * x, sign * (is_negated ? -y : y)};
  return direction;
}

/// Up to this many radians, an angle has fewer than 2^7 quarter turns.
#define MAX_USUAL_ANGLE 128

/// direction_of() for usual angles, without branches. This is Cody and Waite's reduction: pi / 2 is
/// in three parts, of which the first two have seven bits to spare, so their multiples are exact.
GENERIC FUNCTION OF_REAL(Direction) usual_direction_of(real radians) {
  const real size = min_of((real)MAX_USUAL_ANGLE, fabs(radians));
  // NOLINTNEXTLINE(bugprone-incorrect-roundings): either of two nearly as near multiples will do.
  const int32_t quadrant = (int32_t)(size * 0.63661977F + 0.5F);
  const real n = (real)quadrant;
  real rest = size - n * (real)0x1.922p0F + n * (real)0x1.2aefp-18F - n * (real)0x1.68c234p-39F;
#if HAS_FLOAT64
  if (sizeof(real) == sizeof(double)) {
    rest =
        (real)(size - n * 0x1.921fb54442dp0 - n * 0x1.8469898cc518p-48 + n * 0x1.fc8f8cbb5bf6cp-97);
  }
#endif
  return direction_in(quadrant, rest, radians < 0);
}

/// Each is within an epsilon of the true value, for any finite angle.
GENERIC FUNCTION OF_REAL(Direction) direction_of(real radians) {
  if (fabs(radians) <= MAX_USUAL_ANGLE) return usual_direction_of(radians);
  const uint64_t turn = fraction_of_turn_at(fabs(radians)) + ((uint64_t)1 << 61);
  const real rest =
      (real)(int64_t)(upper_product(turn << 2, HALF_PI_Q63) - HALF_PI_Q63 / 2) * 0x1p-63F;
  return direction_in((int32_t)(turn >> 62), rest, radians < 0);
}

/// The sine of 2^-64 of a turn times `turn`, in units of 2^-62. It is good to some 50 bits.
FUNCTION int64_t fixed_point_sine(uint64_t turn) {
  const uint64_t radians =
      upper_product((turn >> 62) % 2 == 0 ? turn << 2 : ~(turn << 2), HALF_PI_Q63);
  const uint64_t square = upper_product(radians, radians);
  uint64_t sum = 0;
  uint64_t term = radians;
  for (uint64_t n = 2; n <= 20; n += 2) {
    sum = n % 4 == 2 ? sum + term : sum - term;
    term = upper_product(term, square) / (n * (n + 1)) * 4;
  }
  return turn >> 63 == 0 ? (int64_t)(sum / 2) : -(int64_t)(sum / 2);
}

/// The angle from direction_of(radians), which is `rounded`, to the true direction. For float32.
GENERIC FUNCTION real direction_error(real radians, OF_REAL(Direction) rounded) {
  if (fabs(radians) < 0x1p-40F) return 0;
  const uint64_t size = fraction_of_turn_at(fabs(radians));
  const uint64_t turn = radians < 0 ? 0 - size : size;
  const int64_t cosine_error =
      fixed_point_sine(turn + ((uint64_t)1 << 62)) - (int64_t)(rounded.cosine * 0x1p62F);
  const int64_t sine_error = fixed_point_sine(turn) - (int64_t)(rounded.sine * 0x1p62F);
  return (rounded.cosine * (real)sine_error - rounded.sine * (real)cosine_error) * 0x1p-62F;
}

END_MATH
