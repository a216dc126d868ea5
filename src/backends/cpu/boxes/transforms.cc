#include <variant>

#include "backends/cpu/boxes/blocks.h"
#include "backends/kernels.h"
#include "core/parallel.h"
#include "foveal/backend/boxes.h"

#define HWY_TARGET_INCLUDE "backends/cpu/boxes/transforms.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/boxes/lanes-inl.h"
#include "backends/cpu/exponential-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

template <class D>
HWY_INLINE Axis<D> center_and_size(D d, Axis<D> prior, hn::Vec<D> extra) {
  const auto size = Add(Sub(prior.second, prior.first), extra);
  return {Add(prior.first, Mul(size, Set(d, 0.5))), size};
}

template <class D>
HWY_INLINE Axis<D> transform(D d, const backend::BoxEncode& call, Axis<D> box, Axis<D> prior,
                             Axis<D> variance) {
  const auto extra = Set(d, call.inclusive ? 1 : 0);
  const auto [prior_center, prior_size] = center_and_size(d, prior, extra);
  const auto center = Mul(Add(box.first, box.second), Set(d, 0.5));
  const auto size = Add(Sub(box.second, box.first), extra);
  return {Div(Div(Sub(center, prior_center), prior_size), variance.first),
          Div(log_of_magnitude(d, Div(size, prior_size)), variance.second)};
}

template <class D>
HWY_INLINE Axis<D> transform(D d, const backend::BoxDecode& call, Axis<D> delta, Axis<D> prior,
                             Axis<D> variance) {
  const auto extra = Set(d, call.inclusive ? 1 : 0);
  const auto cap = Set(d, static_cast<hn::TFromD<D>>(call.max_log_scale));
  const auto [prior_center, prior_size] = center_and_size(d, prior, extra);
  const auto center = Add(Mul(Mul(variance.first, delta.first), prior_size), prior_center);
  const auto exponent = Mul(variance.second, delta.second);
  const auto scale = exp_of_lanes(d, IfThenElse(Gt(exponent, cap), cap, exponent));
  const auto half_size = Mul(Mul(scale, prior_size), Set(d, 0.5));
  return {Sub(center, half_size), Sub(Add(center, half_size), extra)};
}

template <class Float>
HWY_NOINLINE void transform_boxes(const backend::BoxConvert& call, const View& out, int64_t begin,
                                  int64_t end) {
  const Tag<Float> d;
  // Copies, which the compiler need not reload after each store.
  const BoxFormat in_format = call.in_fmt;
  const BoxFormat out_format = call.out_fmt;
  Blocks<Float> boxes(call.boxes);
  Blocks<Float> results(out);
  for (int64_t first = begin; first < end; first += kBlockBoxes) {
    const int64_t count = std::min(kBlockBoxes, end - first);
    const Float* const from = boxes.read(first, count);
    Float* const to = results.start_writing(out, first, count);
    for (int64_t i = 0; i < 4 * count; i += 4 * kLanes<Tag<Float>>) {
      const auto box = load_axes(d, from + i);
      const auto x = converted(d, in_format, out_format, box[0]);
      const auto y = converted(d, in_format, out_format, box[1]);
      StoreInterleaved4(x.first, y.first, x.second, y.second, d, to + i);
    }
    results.finish_writing(out, first, count);
  }
}

template <class Float, class Coding>
HWY_NOINLINE void transform_boxes(const Coding& call, const View& out, int64_t begin, int64_t end) {
  using D = Tag<Float>;
  const D d;
  const auto constant = [&](int i)
                            HWY_ATTR { return Set(d, static_cast<Float>(call.variances[i])); };
  const std::array<Axis<D>, 2> constants{{{constant(0), constant(2)}, {constant(1), constant(3)}}};
  Blocks<Float> values(call.values);
  Blocks<Float> priors(call.priors);
  Blocks<Float> variances(call.prior_variances.value_or(call.priors));
  Blocks<Float> results(out);
  for (int64_t first = begin; first < end; first += kBlockBoxes) {
    const int64_t count = std::min(kBlockBoxes, end - first);
    const Float* const value_block = values.read(first, count);
    const Float* const prior_block = priors.read(first, count);
    const Float* const variance_block =
        call.prior_variances ? variances.read(first, count) : nullptr;
    Float* const to = results.start_writing(out, first, count);
    for (int64_t i = 0; i < 4 * count; i += 4 * kLanes<D>) {
      const auto value = load_axes(d, value_block + i);
      const auto prior = load_axes(d, prior_block + i);
      const auto variance =
          variance_block != nullptr ? load_axes(d, variance_block + i) : constants;
      const auto x = transform(d, call, value[0], prior[0], variance[0]);
      const auto y = transform(d, call, value[1], prior[1], variance[1]);
      StoreInterleaved4(x.first, y.first, x.second, y.second, d, to + i);
    }
    results.finish_writing(out, first, count);
  }
}

}  // namespace

using Operation =
    std::variant<const backend::BoxConvert*, const backend::BoxEncode*, const backend::BoxDecode*>;

/// Transforms the boxes [begin, end) into the dense `out`.
void transform_range(Operation operation, const View& out, int64_t begin, int64_t end) {
  const auto run = [&](const auto* call) HWY_ATTR {
    if (call->arithmetic_type() == DType::Float64)
      return transform_boxes<double>(*call, out, begin, end);
    transform_boxes<float>(*call, out, begin, end);
  };
  std::visit(run, operation);
}

}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(transform_range);

namespace {

/// Boxes per task, 128 KiB of float32. A rough estimate, which trades overhead for load balance.
constexpr int64_t kTaskBoxes = 64 * kBlockBoxes;

template <class Operator>
void transform_all(const Context& context, const Operator& call) {
  Scratch scratch(context);
  const DenseOutput out(call.out, scratch);
  const int64_t boxes = call.out.size() / 4;
  // The cost of a box in bytes of memory traffic, roughly. Arithmetic is the bottleneck, and coding
  // takes a logarithm or an exponential per axis.
  constexpr int64_t kBoxCostBytes = std::is_same_v<Operator, backend::BoxConvert> ? 48 : 128;
  const int64_t cost = saturating_product(boxes, kBoxCostBytes);
  parallel_for_ranges(context, boxes, kTaskBoxes, cost, [&](int64_t first, int64_t count) {
    HWY_DYNAMIC_DISPATCH(transform_range)(&call, out.view(), first, first + count);
  });
  out.commit(context);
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

}  // namespace foveal::cpu
#endif
