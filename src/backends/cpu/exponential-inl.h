// Vector forms of math/exponential.h, with its very bits, and a logarithm.

#if defined(FOVEAL_EXPONENTIAL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FOVEAL_EXPONENTIAL_INL_H
#undef FOVEAL_EXPONENTIAL_INL_H
#else
#define FOVEAL_EXPONENTIAL_INL_H
#endif

#include <limits>

#include "backends/cpu/math-inl.h"
#include "math/exponential.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {

/// The compiler turns the loop back into one vector, so the formula is written only once.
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
