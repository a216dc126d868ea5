#pragma once

#include <cstdint>
#include <limits>

namespace foveal {

/// The value at which size arithmetic saturates. No allocation of this size succeeds.
inline constexpr int64_t kHuge = std::numeric_limits<int64_t>::max();

/// The product of two non-negative sizes, or kHuge on overflow.
constexpr int64_t saturating_product(int64_t a, int64_t b) {
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? kHuge : product;
}

/// The sum of two non-negative sizes, or kHuge on overflow.
constexpr int64_t saturating_sum(int64_t a, int64_t b) { return a > kHuge - b ? kHuge : a + b; }

/// For a positive divisor and a dividend of either sign.
constexpr int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }
constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0 ? 1 : 0); }

constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace foveal
