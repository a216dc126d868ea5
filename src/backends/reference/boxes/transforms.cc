#include "backends/kernels.h"
#include "core/elements.h"
#include "foveal/backend/boxes.h"
#include "math/box_coding.h"

namespace foveal::reference {
namespace {

/// One axis of one box: fields 0 and 2, or 1 and 3.
template <class Float>
struct Axis {
  int64_t position;

  BoxAxis<Float> of(const ConstView& view) const {
    return {load_as<Float>(view, offset_of_position(view, position)),
            load_as<Float>(view, offset_of_position(view, position + 2))};
  }

  BoxAxis<Float> variances(const backend::BoxCoding& call) const {
    if (call.prior_variances) return of(*call.prior_variances);
    return {static_cast<Float>(call.variances[position % 4]),
            static_cast<Float>(call.variances[position % 4 + 2])};
  }
};

template <class Float>
BoxAxis<Float> transform(const backend::BoxConvert& call, Axis<Float> axis) {
  const auto [a, b] = axis.of(call.boxes);
  return convert_axis(call.in_fmt, call.out_fmt, a, b);
}

template <class Float>
BoxAxis<Float> transform(const backend::BoxEncode& call, Axis<Float> axis) {
  return encode_axis<Float>(axis.of(call.values), axis.of(call.priors), axis.variances(call),
                            call.inclusive ? 1 : 0);
}

template <class Float>
BoxAxis<Float> transform(const backend::BoxDecode& call, Axis<Float> axis) {
  return decode_axis<Float>(axis.of(call.values), axis.of(call.priors), axis.variances(call),
                            call.inclusive ? 1 : 0, static_cast<Float>(call.max_log_scale));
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
