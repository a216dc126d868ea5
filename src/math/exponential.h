#pragma once

// Which boxes are kept depends on the last bit of a score, and every math library rounds exp in its
// own way. These use only +, * and /, so that all backends and machines can agree.

#include <bit>
#include <cstdint>
#include <numbers>

namespace foveal {

/// Within two units in the last place. It has no branches, so loops over it vectorise.
[[gnu::always_inline]] inline float portable_exp(float x) {
  constexpr float kLog2E = 1.44269504F;
  constexpr float kLn2High = 0.693359375F;  // Few bits, so that its product with n is exact.
  constexpr float kLn2Low = -2.12194440e-4F;
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves a whole number in the low bits.

  x = x < -104.0F ? -104.0F : x;
  x = x > 89.0F ? 89.0F : x;
  const float shifted = x * kLog2E + kRounder;
  const float n = shifted - kRounder;
  const float r = (x - n * kLn2High) - n * kLn2Low;
  const float r2 = r * r;
  const float tail = (1.0F / 2 + r * (1.0F / 6)) +
                     r2 * ((1.0F / 24 + r * (1.0F / 120)) + r2 * (1.0F / 720 + r * (1.0F / 5040)));
  // 2^n comes as two factors, either of which is a normal float.
  const uint32_t exponents =
      std::bit_cast<uint32_t>(shifted) - std::bit_cast<uint32_t>(kRounder) + 254;
  const uint32_t half = exponents >> 1;
  return (1.0F + (r + r2 * tail)) * std::bit_cast<float>(half << 23) *
         std::bit_cast<float>((exponents - half) << 23);
}

/// The same steps and bound in float64.
[[gnu::always_inline]] inline double portable_exp(double x) {
  constexpr double kLn2High = 0x1.62e42feep-1;
  constexpr double kLn2Low = 0x1.a39ef35793c76p-33;
  constexpr double kRounder = 0x1.8p52;

  x = x < -746.0 ? -746.0 : x;
  x = x > 710.0 ? 710.0 : x;
  const double shifted = x * std::numbers::log2e + kRounder;
  const double n = shifted - kRounder;
  const double r = (x - n * kLn2High) - n * kLn2Low;
  const double r2 = r * r;
  const double r4 = r2 * r2;
  // The series' terms from r^k / k! on, four at a time.
  const auto four_terms = [&](double k) {
    return (1 + r * (1 / (k + 1))) +
           r2 * (1 / ((k + 1) * (k + 2)) + r * (1 / ((k + 1) * (k + 2) * (k + 3))));
  };
  const double tail = four_terms(2) * (1.0 / 2) +
                      r4 * (four_terms(6) * (1.0 / 720) + r4 * (four_terms(10) * (1.0 / 3628800)));
  const uint64_t exponents =
      std::bit_cast<uint64_t>(shifted) - std::bit_cast<uint64_t>(kRounder) + 2046;
  const uint64_t half = exponents >> 1;
  return (1.0 + (r + r2 * tail)) * std::bit_cast<double>(half << 52) *
         std::bit_cast<double>((exponents - half) << 52);
}

template <class Float>
[[gnu::always_inline]] inline Float portable_sigmoid(Float x) {
  return 1 / (1 + portable_exp(-x));
}

}  // namespace foveal
