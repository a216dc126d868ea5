#include "core/elements.h"
#include "foveal/backend/deformable_attention.h"
#include "ops/operator.h"

namespace foveal {
namespace ops {
namespace {

using backend::AttentionLevel;

/// The arguments that the two operators share.
struct AttentionInputs {
  ConstView value;
  ConstView shapes;
  ConstView locations;
  ConstView weights;
  DeformableAttentionOptions options;
};

void check_axes(const Call& call, std::string_view name, const ConstView& view) {
  for (const int64_t extent : view.shape) {
    if (extent <= kMaxExtent) continue;
    call.refuse(name, " must have axes of at most ", kMaxExtent, ", got ", view.shape);
  }
}

void check_arrays(Call& call, const AttentionInputs& in) {
  call.check_input("value", in.value, kFloatTypes);
  call.check_shape("value", in.value, {kAnySize, kAnySize, kAnySize, kAnySize}, "[N, S, heads, C]");
  check_axes(call, "value", in.value);
  call.check_small_input("shapes", in.shapes, kIndexTypes);
  call.check_shape("shapes", in.shapes, {kAnySize, 2}, "[L, 2]");
  call.protect("shapes", in.shapes);
  const int64_t levels = in.shapes.shape[0];
  if (levels < 1 || levels > in.value.shape[1]) {
    call.refuse("shapes must have from 1 level to one for each of the ", in.value.shape[1],
                " pixels of value, got ", levels);
  }

  // Narrower values are computed in float32, which would silently lose the digits of a float64.
  const DTypeSet sample_types = in.value.dtype == DType::Float64
                                    ? kFloatTypes
                                    : DTypeSet{DType::Float32, DType::Float16, DType::BFloat16};
  call.check_input("locations", in.locations, sample_types);
  const int64_t images = in.value.shape[0];
  const int64_t heads = in.value.shape[2];
  const bool is_flat = in.options.points.has_value();
  const Dims expected = is_flat ? Dims{images, kAnySize, heads, kAnySize, 2}
                                : Dims{images, kAnySize, heads, levels, kAnySize, 2};
  if (!has_shape(in.locations, expected)) {
    call.refuse("locations must have shape [", images, ", Q, ", heads,
                is_flat ? text(", K, 2] beside points") : text(", ", levels, ", P, 2]"), ", got ",
                in.locations.shape);
  }
  check_axes(call, "locations", in.locations);
  Dims samples;
  for (int axis = 0; axis + 1 < expected.size(); ++axis)
    samples.push_back(in.locations.shape[axis]);
  call.check_input("weights", in.weights, sample_types);
  call.check_shape("weights", in.weights, samples,
                   is_flat ? "[N, Q, heads, K]" : "[N, Q, heads, L, P]");
}

void read_points(Call& call, const AttentionInputs& in, std::span<AttentionLevel> levels) {
  std::optional<ConstView> points = in.options.points;
  if (points) {
    call.check_small_input("points", *points, kIndexTypes);
    call.check_shape("points", *points, {std::ssize(levels)}, "[L]");
    points = call.on_host(*points);
  }
  int64_t total = 0;
  for (int64_t level = 0; level < std::ssize(levels); ++level) {
    const int64_t count =
        points ? load_as<int64_t>(*points, offset_of(*points, level)) : in.weights.shape[4];
    call.check_range("points", count, 0, kMaxExtent);
    total += count;
    levels[level] = {0, 0, 0, total};
  }
  if (points && total != in.weights.shape[3]) {
    call.refuse("points must add up to the ", in.weights.shape[3], " of locations, got ", total);
  }
  call.check_range("the points of all levels", total, 0, kMaxExtent);
}

void read_shapes(Call& call, const AttentionInputs& in, std::span<AttentionLevel> levels) {
  const ConstView shapes = call.on_host(in.shapes);
  int64_t pixels = 0;
  for (int64_t row = 0; row < std::ssize(levels); ++row) {
    AttentionLevel& level = levels[row];
    level.height = load_as<int64_t>(shapes, offset_of(shapes, row, 0));
    level.width = load_as<int64_t>(shapes, offset_of(shapes, row, 1));
    call.check_range("each side in shapes", {level.height, level.width}, 1,
                     backend::kMaxAttentionSide);
    level.first_pixel = pixels;
    pixels = saturating_sum(pixels, level.height * level.width);
  }
  if (pixels != in.value.shape[1]) {
    call.refuse("shapes must add up to the ", in.value.shape[1], " pixels of value, got ", pixels);
  }
}

backend::AttentionSampling sampling_of(Call& call, const AttentionInputs& in) {
  check_arrays(call, in);
  const auto levels = call.take<AttentionLevel>(in.shapes.shape[0]);
  backend::AttentionSampling sampling{levels, {}, in.locations, in.weights, in.options.discrete};
  if (!call.has_values()) return sampling;
  read_points(call, in, levels);
  if (in.shapes.device.is_host() || call.checks_values_now()) {
    read_shapes(call, in, levels);
  } else {
    sampling.device_shapes = in.shapes;
  }
  return sampling;
}

Dims result_shape(const AttentionInputs& in) {
  return {in.value.shape[0], in.weights.shape[1], in.value.shape[2] * in.value.shape[3]};
}

/// [N, Q, heads * C] as [N, Q, heads, C].
template <class Memory>
BasicView<Memory> by_head(BasicView<Memory> view, const ConstView& value) {
  const int64_t step = view.size() > 0 ? view.strides[2] : 0;
  view.shape = {view.shape[0], view.shape[1], value.shape[2], value.shape[3]};
  view.strides = {view.strides[0], view.strides[1], step * value.shape[3], step};
  return view;
}

}  // namespace

struct DeformableAttention {
  static constexpr Traits kTraits{.name = "deformable_attention",
                                  .adjoint = "deformable_attention_backward"};

  AttentionInputs in;

  void parameters(const Bind& bind) {
    bind({{"value", &in.value},
          {"shapes", &in.shapes},
          {"locations", &in.locations},
          {"weights", &in.weights},
          {"points", Indices{&in.options.points}},
          {"discrete", &in.options.discrete}});
  }

  backend::DeformableAttention plan(Call& call) const {
    return {in.value, sampling_of(call, in),
            by_head(call.output({result_shape(in), in.value.dtype}), in.value)};
  }
};
template Description describe<DeformableAttention>();

struct DeformableAttentionBackward {
  static constexpr Traits kTraits{.name = "deformable_attention_backward",
                                  .outputs = 3,
                                  .out_arrays = 3,
                                  .output_names = "value locations weights"};

  ConstView grad;
  AttentionInputs in;

  void parameters(const Bind& bind) {
    bind({{"grad", &grad},
          {"value", &in.value},
          {"shapes", &in.shapes},
          {"locations", &in.locations},
          {"weights", &in.weights},
          {"points", Indices{&in.options.points}},
          {"discrete", &in.options.discrete}});
  }

  backend::DeformableAttentionBackward plan(Call& call) const {
    const backend::AttentionSampling sampling = sampling_of(call, in);
    call.check_input("grad", grad, {in.value.dtype});
    call.check_shape("grad", grad, result_shape(in), "[N, Q, heads * C]");
    const auto gradient = [&](std::string_view name, const ConstView& of) {
      return call.output({.shape = of.shape, .dtype = of.dtype, .name = name});
    };
    return {by_head(grad, in.value),
            in.value,
            sampling,
            {gradient("out[0]", in.value), gradient("out[1]", in.locations),
             gradient("out[2]", in.weights)}};
  }
};
template Description describe<DeformableAttentionBackward>();

}  // namespace ops

Tensor deformable_attention(const Context& context, const ConstView& value, const ConstView& shapes,
                            const ConstView& locations, const ConstView& weights,
                            const DeformableAttentionOptions& options) {
  const ops::DeformableAttention op{{value, shapes, locations, weights, options}};
  return ops::run(context, op).take();
}

void deformable_attention(const Context& context, const ConstView& value, const ConstView& shapes,
                          const ConstView& locations, const ConstView& weights,
                          const DeformableAttentionOptions& options, const View& out) {
  ops::run(context, ops::DeformableAttention{{value, shapes, locations, weights, options}}, {out});
}

DeformableAttentionGradients<Tensor> deformable_attention_backward(
    const Context& context, const ConstView& grad, const ConstView& value, const ConstView& shapes,
    const ConstView& locations, const ConstView& weights,
    const DeformableAttentionOptions& options) {
  const ops::DeformableAttentionBackward op{grad, {value, shapes, locations, weights, options}};
  ops::Outputs outputs = ops::run(context, op);
  return {outputs.take(0), outputs.take(1), outputs.take(2)};
}

void deformable_attention_backward(const Context& context, const ConstView& grad,
                                   const ConstView& value, const ConstView& shapes,
                                   const ConstView& locations, const ConstView& weights,
                                   const DeformableAttentionOptions& options,
                                   const DeformableAttentionGradients<View>& out) {
  const ops::DeformableAttentionBackward op{grad, {value, shapes, locations, weights, options}};
  ops::run(context, op, {out.value, out.locations, out.weights});
}

}  // namespace foveal
