#include "foveal/sparse/conv.h"

#include "foveal/backend/sparse/conv.h"
#include "ops/sparse/checks.h"

namespace foveal {

struct sparse::PackedWeightState {
  static const backend::WeightPacking* packing_of(const PackedWeight& packed) {
    return &packed.state_->packing;
  }

  PackedWeight share() && {
    return PackedWeight(std::make_shared<const PackedWeightState>(std::move(*this)));
  }

  Tensor weight;
  backend::WeightPacking packing;
};

namespace ops {
namespace {

using namespace sparse;

/// Checks the input and the weight, and returns the shape of the output's values.
Dims check_layer(Call& call, const SparseView& x, const Rulebook& rulebook,
                 const ConstView& weight) {
  check_rulebook_input(call, x, rulebook);
  call.check_input("weight", weight, {x.values.dtype});
  Dims expected = rulebook.kernel_size();
  expected.push_back(x.values.shape[1]);
  if (weight.rank() != expected.size() + 1 ||
      !std::equal(expected.begin(), expected.end(), weight.shape.begin())) {
    call.refuse("weight must have shape [kernel_size..., Cin, Cout] for the kernel ",
                rulebook.kernel_size(), " and ", x.values.shape[1], " input channels, got ",
                weight.shape);
  }
  call.check_range("the number of output channels", weight.shape.back(), 0, kMaxExtent);
  return {output_rows(rulebook), weight.shape.back()};
}

}  // namespace

struct SparsePackWeight {
  static constexpr Traits kTraits{
      .name = "sparse.pack_weight", .outputs = 0, .out_arrays = 0, .is_exact = true};

  ConstView weight;

  backend::PackWeight plan(Call& call) const {
    call.check_input("weight", weight, kFloatTypes);
    if (weight.rank() != 4 && weight.rank() != 5) {
      call.refuse("weight must have shape [Kd, Kh, Kw, Cin, Cout] or [Kh, Kw, Cin, Cout], got ",
                  weight.shape);
    }
    return {with_five_axes(weight, 0), {}};
  }

  PackedWeight run(const Call& call, backend::PackWeight& plan) const {
    PackedWeightState state{call.allocate(weight.shape, weight.dtype), {}};
    plan.copy = with_five_axes(state.weight.view(), 0);
    if (weight.size() > 0) state.packing = call.run(plan);
    return std::move(state).share();
  }
};
template Description describe<SparsePackWeight>();

struct SparseConv {
  static constexpr Traits kTraits{
      .name = "sparse.conv", .adjoint = "sparse.conv_backward", .output_names = "values"};

  SparseView x;
  const Rulebook* rulebook;
  Weight weight;
  ConvOptions options;

  void parameters(const Bind& bind) {
    bind({{"x", &x},
          {"rulebook", &rulebook},
          {"weight", &weight},
          {"bias", &options.bias},
          {"scale", &options.scale},
          {"shift", &options.shift},
          {"residual", &options.residual},
          {"relu", &options.relu}});
  }

  backend::SparseConv plan(Call& call) const {
    const Dims shape = check_layer(call, x, *rulebook, weight.view);
    const auto check = [&](std::string_view name, const std::optional<ConstView>& array,
                           const Dims& its_shape, std::string_view axes) {
      if (!array) return;
      call.check_input(name, *array, {x.values.dtype});
      call.check_shape(name, *array, its_shape, axes);
    };
    check("bias", options.bias, {shape[1]}, "[Cout]");
    check("scale", options.scale, {shape[1]}, "[Cout]");
    check("shift", options.shift, {shape[1]}, "[Cout]");
    check("residual", options.residual, shape, "[outputs, Cout]");
    return {x.values,
            RulebookState::tensors_of(*rulebook).forward,
            with_five_axes(weight.view, 0),
            weight.packed != nullptr ? PackedWeightState::packing_of(*weight.packed) : nullptr,
            options.bias,
            call.output({shape, x.values.dtype}),
            options.scale,
            options.shift,
            options.residual,
            options.relu};
  }
};
template Description describe<SparseConv>();

struct SparseConvBackward {
  static constexpr Traits kTraits{.name = "sparse.conv_backward",
                                  .outputs = 3,
                                  .out_arrays = 3,
                                  .output_names = "input weight bias"};

  ConstView grad;
  SparseView x;
  const Rulebook* rulebook;
  Weight weight;
  ConvBackwardOptions options;

  void parameters(const Bind& bind) {
    bind({{"grad", &grad},
          {"x", &x},
          {"rulebook", &rulebook},
          {"weight", &weight},
          {"input_grad", &options.input_grad},
          {"weight_grad", &options.weight_grad},
          {"bias_grad", &options.bias_grad}});
  }

  backend::SparseConvBackward plan(Call& call) const {
    const Dims shape = check_layer(call, x, *rulebook, weight.view);
    call.check_input("grad", grad, {x.values.dtype});
    call.check_shape("grad", grad, shape, "[outputs, Cout]");
    const auto gradient = [&](bool is_wanted, std::string_view name,
                              const Dims& its_shape) -> std::optional<View> {
      if (!is_wanted) {
        call.absent_output();
        return std::nullopt;
      }
      const View view = call.output({.shape = its_shape, .dtype = grad.dtype, .name = name});
      return view.size() > 0 ? std::optional(view) : std::nullopt;
    };
    ConvGradients<View> out{gradient(options.input_grad, "the input's out", x.values.shape),
                            gradient(options.weight_grad, "the weight's out", weight.view.shape),
                            gradient(options.bias_grad, "the bias's out", {shape[1]})};
    if (out.weight) out.weight = with_five_axes(*out.weight, 0);
    const backend::RulebookTensors& pairs = RulebookState::tensors_of(*rulebook);
    return {grad, x.values, pairs.forward, pairs.backward, with_five_axes(weight.view, 0), out};
  }
};
template Description describe<SparseConvBackward>();

}  // namespace ops

namespace sparse {

const Tensor& PackedWeight::weight() const { return state_->weight; }

PackedWeight pack_weight(const Context& context, const ConstView& weight) {
  return ops::make(context, ops::SparsePackWeight{weight});
}

SparseTensor conv(const Context& context, const SparseView& x, const Rulebook& rulebook,
                  const ConstView& weight, const ConvOptions& options) {
  return run_on_output_sites(context, ops::SparseConv{x, &rulebook, {weight}, options});
}

void conv(const Context& context, const SparseView& x, const Rulebook& rulebook,
          const ConstView& weight, const ConvOptions& options, const View& out) {
  ops::run(context, ops::SparseConv{x, &rulebook, {weight}, options}, {out});
}

SparseTensor conv(const Context& context, const SparseView& x, const Rulebook& rulebook,
                  const PackedWeight& weight, const ConvOptions& options) {
  return run_on_output_sites(context,
                             ops::SparseConv{x, &rulebook, {weight.weight(), &weight}, options});
}

void conv(const Context& context, const SparseView& x, const Rulebook& rulebook,
          const PackedWeight& weight, const ConvOptions& options, const View& out) {
  ops::run(context, ops::SparseConv{x, &rulebook, {weight.weight(), &weight}, options}, {out});
}

ConvGradients<Tensor> conv_backward(const Context& context, const ConstView& grad,
                                    const SparseView& x, const Rulebook& rulebook,
                                    const ConstView& weight, const ConvBackwardOptions& options) {
  const auto all =
      ops::run(context, ops::SparseConvBackward{grad, x, &rulebook, {weight}, options});
  return {all.list[0].tensor, all.list[1].tensor, all.list[2].tensor};
}

void conv_backward(const Context& context, const ConstView& grad, const SparseView& x,
                   const Rulebook& rulebook, const ConstView& weight,
                   const ConvBackwardOptions& options, const ConvGradients<View>& out) {
  const ConvBackwardOptions wanted{options.input_grad && out.input,
                                   options.weight_grad && out.weight,
                                   options.bias_grad && out.bias};
  ops::run(context, ops::SparseConvBackward{grad, x, &rulebook, {weight}, wanted},
           {out.input, out.weight, out.bias});
}

}  // namespace sparse
}  // namespace foveal
