// The operators that turn each box into four other numbers.

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/strides.h"
#include "foveal/backend/boxes.h"
#include "foveal/boxes.h"
#include "ops/boxes/options.h"
#include "ops/integer_geometry.h"

namespace foveal {
namespace ops {
namespace {

ConstView checked_boxes(Call& call, std::string_view name, const ConstView& boxes) {
  call.check_input(name, boxes, geometry_types_on(boxes.device));
  if (boxes.rank() == 0 || boxes.shape.back() != 4) {
    call.refuse(name, " must have shape [..., 4], got ", boxes.shape);
  }
  return as_floats(call, boxes);
}

/// The shape that both `shape` and the argument's broadcast to.
Dims broadcast_shape(const Call& call, const Dims& shape, std::string_view name,
                     const Dims& other) {
  Dims result = shape.size() >= other.size() ? shape : other;
  for (int back = 1; back <= std::min(shape.size(), other.size()); ++back) {
    const int64_t ours = shape[shape.size() - back];
    const int64_t theirs = other[other.size() - back];
    if (ours != theirs && ours != 1 && theirs != 1) {
      call.refuse(name, " must broadcast against ", shape, ", got ", other);
    }
    result[result.size() - back] = ours == 1 ? theirs : ours;
  }
  return result;
}

backend::BoxCoding plan_coding(Call& call, std::string_view name, const MaybeRagged& batch,
                               const ConstView& given_priors, const BoxCodingOptions& options) {
  const ConstView values = checked_boxes(call, name, batch.values());
  Dims shape = values.shape;
  const auto operand = [&](std::string_view operand_name, const ConstView& given) {
    const ConstView floats = checked_boxes(call, operand_name, given);
    shape = broadcast_shape(call, shape, operand_name, given.shape);
    // The result of a ragged batch has its offsets.
    if (batch.ragged() && (shape.size() != values.rank() || shape[0] != values.shape[0])) {
      call.refuse(operand_name, " must not add rows or axes to a Ragged of shape ", values.shape,
                  ", got ", given.shape);
    }
    return floats;
  };
  const ConstView priors = operand("priors", given_priors);
  std::optional<ConstView> prior_variances;
  if (options.prior_variances) {
    const ConstView variances = operand("variances", *options.prior_variances);
    prior_variances = broadcast(variances, shape);
  }
  for (const double variance : options.variances) call.check_positive("variances", variance);
  const View out = call.output({.shape = shape, .dtype = values.dtype, .in_place = name});
  return {broadcast(values, shape), broadcast(priors, shape), prior_variances,
          options.variances,        options.inclusive,        out};
}

}  // namespace

struct BoxConvert {
  static constexpr Traits kTraits{.name = "box_convert", .is_exact = true};

  MaybeRagged boxes;
  BoxFormat in_fmt;
  BoxFormat out_fmt;

  void parameters(const Bind& bind) {
    bind({{"boxes", &boxes, 4},
          required({"in_fmt", Choice(&in_fmt, kBoxFormats)}),
          required({"out_fmt", Choice(&out_fmt, kBoxFormats)})});
  }

  backend::BoxConvert plan(Call& call) const {
    const ConstView floats = checked_boxes(call, "boxes", boxes.values());
    call.check_enum("in_fmt", in_fmt, BoxFormat::Cxcywh);
    call.check_enum("out_fmt", out_fmt, BoxFormat::Cxcywh);
    return {floats, in_fmt, out_fmt,
            call.output({.shape = floats.shape, .dtype = floats.dtype, .in_place = "boxes"})};
  }
};
template Description describe<BoxConvert>();

struct BoxEncode {
  static constexpr Traits kTraits{.name = "box_encode"};

  MaybeRagged boxes;
  ConstView priors;
  BoxCodingOptions options;

  void parameters(const Bind& bind) {
    bind({{"boxes", &boxes, 4},
          {"priors", &priors, 4},
          {"constant_variances", options.variances},
          {"variances", &options.prior_variances, 4},
          {"inclusive", &options.inclusive}});
  }

  backend::BoxEncode plan(Call& call) const {
    return {plan_coding(call, "boxes", boxes, priors, options)};
  }
};
template Description describe<BoxEncode>();

struct BoxDecode {
  static constexpr Traits kTraits{.name = "box_decode", .is_exact = true};

  MaybeRagged deltas;
  ConstView priors;
  BoxCodingOptions options;

  void parameters(const Bind& bind) {
    bind({{"deltas", &deltas, 4},
          {"priors", &priors, 4},
          {"constant_variances", options.variances},
          {"variances", &options.prior_variances, 4},
          {"inclusive", &options.inclusive},
          {"max_log_scale", &options.max_log_scale}});
  }

  backend::BoxDecode plan(Call& call) const {
    const double cap = options.max_log_scale.value_or(std::numeric_limits<double>::infinity());
    if (std::isnan(cap)) call.refuse("max_log_scale must be a number, got nan");
    return {plan_coding(call, "deltas", deltas, priors, options), cap};
  }
};
template Description describe<BoxDecode>();

}  // namespace ops

Tensor box_convert(const Context& context, const ConstView& boxes, BoxFormat in_fmt,
                   BoxFormat out_fmt) {
  return ops::run(context, ops::BoxConvert{boxes, in_fmt, out_fmt}).take();
}

void box_convert(const Context& context, const ConstView& boxes, BoxFormat in_fmt,
                 BoxFormat out_fmt, const View& out) {
  ops::run(context, ops::BoxConvert{boxes, in_fmt, out_fmt}, {out});
}

Tensor box_encode(const Context& context, const ConstView& boxes, const ConstView& priors,
                  const BoxCodingOptions& options) {
  return ops::run(context, ops::BoxEncode{boxes, priors, options}).take();
}

void box_encode(const Context& context, const ConstView& boxes, const ConstView& priors,
                const BoxCodingOptions& options, const View& out) {
  ops::run(context, ops::BoxEncode{boxes, priors, options}, {out});
}

Tensor box_decode(const Context& context, const ConstView& deltas, const ConstView& priors,
                  const BoxCodingOptions& options) {
  return ops::run(context, ops::BoxDecode{deltas, priors, options}).take();
}

void box_decode(const Context& context, const ConstView& deltas, const ConstView& priors,
                const BoxCodingOptions& options, const View& out) {
  ops::run(context, ops::BoxDecode{deltas, priors, options}, {out});
}

}  // namespace foveal
