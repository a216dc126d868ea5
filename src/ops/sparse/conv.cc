#include "foveal/sparse/conv.h"

#include "foveal/backend/sparse/conv.h"
#include "ops/overlap.h"
#include "ops/sparse/checks.h"

namespace foveal::sparse {

struct PackedWeightState {
  static const backend::WeightPacking* packing_of(const PackedWeight& packed) {
    return &packed.state_->packing;
  }

  PackedWeight share() && {
    return PackedWeight(std::make_shared<const PackedWeightState>(std::move(*this)));
  }

  Tensor weight;
  backend::WeightPacking packing;
};

namespace {

/// Checks the input and the weight, and returns the shape of the output's values.
Dims check_layer(Call& call, const SparseView& x, const Rulebook& rulebook,
                 const ConstView& weight) {
  check_rulebook_input(call, x, rulebook);
  call.check_input("weight", weight, {x.values.dtype});
  Dims expected = rulebook.kernel_size();
  expected.push_back(x.values.shape[1]);
  expected.push_back(kAnySize);
  call.check_shape("weight", weight, expected,
                   text("[kernel_size..., Cin, Cout] for the kernel ", rulebook.kernel_size(),
                        " and ", x.values.shape[1], " input channels"));
  call.check_range("the number of output channels", weight.shape.back(), 0, kMaxExtent);
  return {output_rows(rulebook), weight.shape.back()};
}

Tensor convolve(const Context& context, const SparseView& x, const Rulebook& rulebook,
                const ConstView& weight, const backend::WeightPacking* packing,
                const ConvOptions& options, const View* out) {
  Call call(context, "sparse.conv");
  const Dims shape = check_layer(call, x, rulebook, weight);
  if (options.bias) {
    call.check_input("bias", *options.bias, {weight.dtype});
    call.check_shape("bias", *options.bias, {shape[1]}, "[Cout]");
  }
  const Destination y = destination(
      call, "out", out, shape, weight.dtype,
      {{kX.values, x.values}, {"weight", weight}, {"bias", options.bias.value_or(weight)}});
  if (y.view.size() > 0) {
    call.run(backend::SparseConv{x.values, RulebookState::tensors_of(rulebook).forward,
                                 with_five_axes(weight, 0), packing, options.bias, y.view});
  }
  return y.result;
}

void check_apart(const Call& call, std::string_view names, const std::optional<View>& a,
                 const std::optional<View>& b) {
  if (a && b && may_overlap(*a, *b)) call.refuse(names, " must not share memory");
}

ConvGradients<Tensor> gradients(const Context& context, const ConstView& grad, const SparseView& x,
                                const Rulebook& rulebook, const ConstView& weight,
                                const ConvBackwardOptions& options,
                                const ConvGradients<View>* out) {
  Call call(context, "sparse.conv_backward");
  const Dims shape = check_layer(call, x, rulebook, weight);
  call.check_input("grad", grad, {weight.dtype});
  call.check_shape("grad", grad, shape, "[outputs, Cout]");

  const auto place = [&](std::string_view name, bool wanted, const std::optional<View>& given,
                         const Dims& its_shape, std::optional<Tensor>& result) {
    std::optional<View> view;
    if (!wanted || (out != nullptr && !given)) return view;
    const Destination found =
        destination(call, name, given ? &*given : nullptr, its_shape, grad.dtype,
                    {{"grad", grad}, {kX.values, x.values}, {"weight", weight}});
    result = found.result;
    if (found.view.size() > 0) view = found.view;
    return view;
  };
  const ConvGradients<View> given = out != nullptr ? *out : ConvGradients<View>{};
  ConvGradients<Tensor> results;
  ConvGradients<View> views{
      place("the input's out", options.input_grad, given.input, x.values.shape, results.input),
      place("the weight's out", options.weight_grad, given.weight, weight.shape, results.weight),
      place("the bias's out", options.bias_grad, given.bias, {shape[1]}, results.bias)};
  check_apart(call, "the input's and the weight's out", views.input, views.weight);
  check_apart(call, "the input's and the bias's out", views.input, views.bias);
  check_apart(call, "the weight's and the bias's out", views.weight, views.bias);

  if (views.weight) views.weight = with_five_axes(*views.weight, 0);
  if (views.input || views.weight || views.bias) {
    const backend::RulebookTensors& pairs = RulebookState::tensors_of(rulebook);
    call.run(backend::SparseConvBackward{grad, x.values, pairs.forward, pairs.backward,
                                         with_five_axes(weight, 0), views});
  }
  return results;
}

}  // namespace

const Tensor& PackedWeight::weight() const { return state_->weight; }

PackedWeight pack_weight(const Context& context, const ConstView& weight) {
  Call call(context, "sparse.pack_weight");
  call.check_input("weight", weight, kFloatTypes);
  if (weight.rank() != 4 && weight.rank() != 5) {
    call.refuse("weight must have shape [Kd, Kh, Kw, Cin, Cout] or [Kh, Kw, Cin, Cout], got ",
                weight.shape);
  }
  PackedWeightState state{call.allocate(weight.shape, weight.dtype), {}};
  if (weight.size() > 0) {
    state.packing = call.run(
        backend::PackWeight{with_five_axes(weight, 0), with_five_axes(state.weight.view(), 0)});
  }
  return std::move(state).share();
}

SparseTensor conv(const Context& context, const SparseView& x, const Rulebook& rulebook,
                  const ConstView& weight, const ConvOptions& options) {
  return on_output_sites(context, rulebook,
                         convolve(context, x, rulebook, weight, nullptr, options, nullptr));
}

void conv(const Context& context, const SparseView& x, const Rulebook& rulebook,
          const ConstView& weight, const ConvOptions& options, const View& out) {
  convolve(context, x, rulebook, weight, nullptr, options, &out);
}

SparseTensor conv(const Context& context, const SparseView& x, const Rulebook& rulebook,
                  const PackedWeight& weight, const ConvOptions& options) {
  return on_output_sites(context, rulebook,
                         convolve(context, x, rulebook, weight.weight(),
                                  PackedWeightState::packing_of(weight), options, nullptr));
}

void conv(const Context& context, const SparseView& x, const Rulebook& rulebook,
          const PackedWeight& weight, const ConvOptions& options, const View& out) {
  convolve(context, x, rulebook, weight.weight(), PackedWeightState::packing_of(weight), options,
           &out);
}

ConvGradients<Tensor> conv_backward(const Context& context, const ConstView& grad,
                                    const SparseView& x, const Rulebook& rulebook,
                                    const ConstView& weight, const ConvBackwardOptions& options) {
  return gradients(context, grad, x, rulebook, weight, options, nullptr);
}

void conv_backward(const Context& context, const ConstView& grad, const SparseView& x,
                   const Rulebook& rulebook, const ConstView& weight,
                   const ConvBackwardOptions& options, const ConvGradients<View>& out) {
  gradients(context, grad, x, rulebook, weight, options, &out);
}

}  // namespace foveal::sparse
