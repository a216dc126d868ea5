// Vector exponentials, sigmoids and a logarithm. All keep NaN and infinities.

#if defined(FOVEAL_EXPONENTIAL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_EXPONENTIAL_INL_H
#undef FOVEAL_EXPONENTIAL_INL_H
#else
#define FOVEAL_EXPONENTIAL_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include <limits>

#include "backends/cpu/simd-inl.h"
#include "math/exponential.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

/// With the bits of math/exponential.h. The compiler turns the loop back into one vector.
template <class D>
HWY_INLINE hn::Vec<D> exp_of_lanes(D d, hn::Vec<D> x) {
  hn::TFromD<D> lanes[kLanes<D>];
  StoreU(x, d, lanes);
#pragma GCC unroll 1
  for (auto& lane : lanes) lane = portable_exp(lane);
  return LoadU(d, lanes);
}

template <class D>
HWY_INLINE hn::Vec<D> sigmoid_of_lanes(D d, hn::Vec<D> x) {
  return Div(Set(d, 1), Add(Set(d, 1), exp_of_lanes(d, Neg(x))));
}

/// A faster sigmoid. For float, the relative error is under 2e-6 (1e-5 without FMA), and inputs
/// below -87 give 0. Highway's Exp takes three times as long, and a dense decode does little else.
template <class D>
HWY_INLINE hn::Vec<D> sigmoid(D d, hn::Vec<D> x) {
  const auto one = Set(d, 1);
  if constexpr (std::is_same_v<hn::TFromD<D>, double>) {
    // exp(-|x|) cannot overflow. The floor keeps Highway's exponent arithmetic in range.
    const auto small = hn::Exp(d, Max(Neg(Abs(x)), Set(d, -1000)));
    const auto result = Div(IfThenElse(Lt(x, Zero(d)), small, one), Add(one, small));
    return IfThenElse(Eq(x, x), result, x);
  } else {
    // exp(-x) = 2^n * 2^r, with n an integer and |r| <= 1/2. At the lower bound 2^n is infinite.
    const auto bounded = Max(Set(d, -88.7F), Min(Set(d, 87.0F), x));
    const auto minus_log2e = Set(d, -1.44269504F);
    const auto rounder = Set(d, 0x1.8p23F + 127);  // Leaves n's biased exponent in the low bits.
    const auto rounded = MulAdd(bounded, minus_log2e, rounder);
    const auto r = MulSub(bounded, minus_log2e, Sub(rounded, rounder));
    // 2^r is about (even + r) / (even - r), and that division merges with the sigmoid's own.
    const auto even = MulAdd(Mul(r, r), Set(d, 0.115236043F), Set(d, 2.88540813F));
    const auto denominator = Sub(even, r);
    const auto scale = BitCast(d, hn::ShiftLeft<23>(BitCast(hn::RebindToUnsigned<D>(), rounded)));
    const auto result = Div(denominator, MulAdd(Add(even, r), scale, denominator));
    // On x86, Min and Max propagate a NaN in their second operand.
    constexpr bool kPropagatesNan = HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4;
    return kPropagatesNan ? result : IfThenElse(Eq(x, x), result, x);
  }
}

/// log |x|. Highway's Log does not handle zero, infinity and NaN.
template <class D>
HWY_INLINE hn::Vec<D> log_of_magnitude(D d, hn::Vec<D> x) {
  const auto infinity = Set(d, std::numeric_limits<hn::TFromD<D>>::infinity());
  const auto magnitude = Abs(x);
  const auto finite = IfThenElse(Eq(x, Zero(d)), Neg(infinity), hn::Log(d, magnitude));
  return IfThenElse(Lt(magnitude, infinity), finite, magnitude);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
