#include <algorithm>
#include <array>

#include "backends/kernels.h"
#include "core/elements.h"
#include "foveal/backend/boxes.h"
#include "math/box.h"
#include "math/exponential.h"

namespace foveal::reference {
namespace {

/// One axis of one box: fields 0 and 2, or 1 and 3.
template <class Float>
struct Axis {
  int64_t position;

  std::array<Float, 2> of(const ConstView& view) const {
    return {load_as<Float>(view, offset_of_position(view, position)),
            load_as<Float>(view, offset_of_position(view, position + 2))};
  }

  std::array<Float, 2> variances(const backend::BoxCoding& call) const {
    if (call.prior_variances) return of(*call.prior_variances);
    return {static_cast<Float>(call.variances[position % 4]),
            static_cast<Float>(call.variances[position % 4 + 2])};
  }
};

template <class Float>
std::array<Float, 2> transform(const backend::BoxConvert& call, Axis<Float> axis) {
  const auto [a, b] = axis.of(call.boxes);
  const auto [first, second] = convert_axis(call.in_fmt, call.out_fmt, a, b);
  return {first, second};
}

template <class Float>
std::array<Float, 2> transform(const backend::BoxEncode& call, Axis<Float> axis) {
  const Float extra = call.inclusive ? 1 : 0;
  const auto [low, high] = axis.of(call.values);
  const auto [prior_low, prior_high] = axis.of(call.priors);
  const auto [center_variance, size_variance] = axis.variances(call);
  const Float prior_size = prior_high - prior_low + extra;
  const Float prior_center = prior_low + prior_size / 2;
  return {((low + high) / 2 - prior_center) / prior_size / center_variance,
          std::log(std::abs((high - low + extra) / prior_size)) / size_variance};
}

template <class Float>
std::array<Float, 2> transform(const backend::BoxDecode& call, Axis<Float> axis) {
  const Float extra = call.inclusive ? 1 : 0;
  const auto [shift, log_scale] = axis.of(call.values);
  const auto [prior_low, prior_high] = axis.of(call.priors);
  const auto [center_variance, size_variance] = axis.variances(call);
  const Float prior_size = prior_high - prior_low + extra;
  const Float center = center_variance * shift * prior_size + (prior_low + prior_size / 2);
  const Float exponent =
      std::min(size_variance * log_scale, static_cast<Float>(call.max_log_scale));
  const Float size = portable_exp(exponent) * prior_size;
  return {center - size / 2, center + size / 2 - extra};
}

template <class Operator>
void transform_all(const Context& /*context*/, const Operator& call) {
  visit_float(call.arithmetic_type(), [&](auto tag) {
    for (int64_t box = 0; box < call.out.size(); box += 4) {
      for (const int64_t position : {box, box + 1}) {
        const auto [first, second] = transform(call, Axis<Wide<decltype(tag)>>{position});
        store_float(call.out, offset_of_position(call.out, position), first);
        store_float(call.out, offset_of_position(call.out, position + 2), second);
      }
    }
  });
}

}  // namespace

template <>
void kernel(const Context& context, const backend::BoxConvert& call) {
  transform_all(context, call);
}

template <>
void kernel(const Context& context, const backend::BoxEncode& call) {
  transform_all(context, call);
}

template <>
void kernel(const Context& context, const backend::BoxDecode& call) {
  transform_all(context, call);
}

}  // namespace foveal::reference
