// The operators that turn each box into four other numbers.

#include <algorithm>
#include <cmath>
#include <limits>

#include "foveal/backend/boxes.h"
#include "foveal/boxes.h"
#include "ops/boxes/options.h"
#include "ops/broadcast.h"
#include "ops/call.h"
#include "ops/integer_geometry.h"

namespace foveal {
namespace {

ConstView checked_boxes(Call& call, const Argument& boxes) {
  call.check_input(boxes.name, boxes.view, geometry_types_on(boxes.view.device));
  if (boxes.view.rank() == 0 || boxes.view.shape.back() != 4) {
    call.refuse(boxes.name, " must have shape [..., 4], got ", boxes.view.shape);
  }
  return as_floats(call, boxes.view);
}

/// The shape that both `shape` and the argument's broadcast to.
Dims joined(const Call& call, const Dims& shape, const Argument& next) {
  const Dims& other = next.view.shape;
  Dims result = shape.size() >= other.size() ? shape : other;
  for (int back = 1; back <= std::min(shape.size(), other.size()); ++back) {
    const int64_t ours = shape[shape.size() - back];
    const int64_t theirs = other[other.size() - back];
    if (ours != theirs && ours != 1 && theirs != 1) {
      call.refuse(next.name, " must broadcast against ", shape, ", got ", other);
    }
    result[result.size() - back] = ours == 1 ? theirs : ours;
  }
  return result;
}

backend::BoxCoding prepare(Call& call, const Argument& values, const ConstView& priors,
                           const BoxCodingOptions& options) {
  const ConstView subject = checked_boxes(call, values);
  const ConstView origins = checked_boxes(call, {"priors", priors});
  Dims shape = joined(call, values.view.shape, {"priors", priors});
  std::optional<ConstView> prior_variances;
  if (options.prior_variances) {
    const ConstView variances = checked_boxes(call, {"variances", *options.prior_variances});
    shape = joined(call, shape, {"variances", variances});
    prior_variances = broadcast(variances, shape);
  }
  for (const double variance : options.variances) {
    if (!(std::isfinite(variance) && variance > 0)) {
      call.refuse("variances must be positive and finite, got ", variance);
    }
  }
  return {broadcast(subject, shape), broadcast(origins, shape), prior_variances,
          options.variances,         options.inclusive,         {}};
}

backend::BoxDecode prepare_decode(Call& call, const ConstView& deltas, const ConstView& priors,
                                  const BoxCodingOptions& options) {
  const double cap = options.max_log_scale.value_or(std::numeric_limits<double>::infinity());
  if (std::isnan(cap)) call.refuse("max_log_scale must be a number, got nan");
  return {prepare(call, {"deltas", deltas}, priors, options), cap};
}

backend::BoxConvert prepare_convert(Call& call, const ConstView& boxes, BoxFormat in_fmt,
                                    BoxFormat out_fmt) {
  const ConstView floats = checked_boxes(call, {"boxes", boxes});
  check_box_format(call, "in_fmt", in_fmt);
  check_box_format(call, "out_fmt", out_fmt);
  return {floats, in_fmt, out_fmt, {}};
}

template <class Operator>
Tensor run(Call& call, Operator arguments) {
  Tensor result = call.allocate(arguments.subject().shape, arguments.subject().dtype);
  call.fill(arguments, result);
  return result;
}

/// `first` names the subject, which alone may share memory with `out`.
template <class Operator>
void run_into(Call& call, Operator arguments, std::string_view first, const View& out) {
  const ConstView& subject = arguments.subject();
  call.check_output("out", out, subject.shape, subject.dtype, {});
  call.check_same_or_apart({"out", out}, {first, subject});
  if constexpr (std::is_base_of_v<backend::BoxCoding, Operator>) {
    call.check_output("out", out, subject.shape, subject.dtype,
                      {{"priors", arguments.priors},
                       {"variances", arguments.prior_variances.value_or(arguments.priors)}});
  }
  call.fill(arguments, out);
}

}  // namespace

Tensor box_convert(const Context& context, const ConstView& boxes, BoxFormat in_fmt,
                   BoxFormat out_fmt) {
  Call call(context, backend::BoxConvert::kName);
  return run(call, prepare_convert(call, boxes, in_fmt, out_fmt));
}

void box_convert(const Context& context, const ConstView& boxes, BoxFormat in_fmt,
                 BoxFormat out_fmt, const View& out) {
  Call call(context, backend::BoxConvert::kName);
  run_into(call, prepare_convert(call, boxes, in_fmt, out_fmt), "boxes", out);
}

Tensor box_encode(const Context& context, const ConstView& boxes, const ConstView& priors,
                  const BoxCodingOptions& options) {
  Call call(context, backend::BoxEncode::kName);
  return run(call, backend::BoxEncode{prepare(call, {"boxes", boxes}, priors, options)});
}

void box_encode(const Context& context, const ConstView& boxes, const ConstView& priors,
                const BoxCodingOptions& options, const View& out) {
  Call call(context, backend::BoxEncode::kName);
  run_into(call, backend::BoxEncode{prepare(call, {"boxes", boxes}, priors, options)}, "boxes",
           out);
}

Tensor box_decode(const Context& context, const ConstView& deltas, const ConstView& priors,
                  const BoxCodingOptions& options) {
  Call call(context, backend::BoxDecode::kName);
  return run(call, prepare_decode(call, deltas, priors, options));
}

void box_decode(const Context& context, const ConstView& deltas, const ConstView& priors,
                const BoxCodingOptions& options, const View& out) {
  Call call(context, backend::BoxDecode::kName);
  run_into(call, prepare_decode(call, deltas, priors, options), "deltas", out);
}

}  // namespace foveal
