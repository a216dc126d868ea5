#include "foveal/sparse/pool.h"

#include "foveal/backend/sparse/pool.h"
#include "ops/sparse/checks.h"

namespace foveal {
namespace ops {
namespace {

using namespace sparse;

template <class Kernel>
struct Pool {
  SparseView x;
  const Rulebook* rulebook;

  void parameters(const Bind& bind) { bind({{"x", &x}, {"rulebook", &rulebook}}); }

  Kernel plan(Call& call) const {
    check_rulebook_input(call, x, *rulebook);
    return {x.values, RulebookState::tensors_of(*rulebook).forward,
            call.output({{output_rows(*rulebook), x.values.shape[1]}, x.values.dtype})};
  }
};

}  // namespace

struct SparseMaxPool : Pool<backend::SparseMaxPool> {
  static constexpr Traits kTraits{.name = "sparse.max_pool",
                                  .is_exact = true,
                                  .adjoint = "sparse.max_pool_backward",
                                  .output_names = "values"};
};
template Description describe<SparseMaxPool>();

struct SparseAvgPool : Pool<backend::SparseAvgPool> {
  static constexpr Traits kTraits{
      .name = "sparse.avg_pool", .adjoint = "sparse.avg_pool_backward", .output_names = "values"};
};
template Description describe<SparseAvgPool>();

struct SparseMaxPoolBackward {
  static constexpr Traits kTraits{.name = "sparse.max_pool_backward"};
  static constexpr std::array<std::string_view, 2> kTies{"all", "first"};

  ConstView grad;
  SparseView x;
  SparseView y;
  const Rulebook* rulebook;
  MaxPoolBackwardOptions options;

  void parameters(const Bind& bind) {
    bind({{"grad", &grad},
          {"x", &x},
          {"y", &y},
          {"rulebook", &rulebook},
          {"ties", Choice(&options.ties, kTies)}});
  }

  backend::SparseMaxPoolBackward plan(Call& call) const {
    check_rulebook_input(call, x, *rulebook);
    check_rulebook_output(call, y, *rulebook);
    const auto check_pooled = [&](std::string_view name, const ConstView& view) {
      call.check_input(name, view, {x.values.dtype});
      call.check_shape(name, view, {output_rows(*rulebook), x.values.shape[1]}, "[outputs, C]");
    };
    check_pooled(kY.values, y.values);
    check_pooled("grad", grad);
    call.check_enum("ties", options.ties, Ties::First);
    const backend::RulebookTensors& pairs = RulebookState::tensors_of(*rulebook);
    const View out = call.output({x.values.shape, grad.dtype});
    return {grad, x.values, y.values, pairs.forward, pairs.backward, options.ties, out};
  }
};
template Description describe<SparseMaxPoolBackward>();

struct SparseAvgPoolBackward {
  static constexpr Traits kTraits{.name = "sparse.avg_pool_backward"};

  ConstView grad;
  const Rulebook* rulebook;

  void parameters(const Bind& bind) { bind({{"grad", &grad}, {"rulebook", &rulebook}}); }

  backend::SparseAvgPoolBackward plan(Call& call) const {
    call.check_input("grad", grad, kFloatTypes);
    call.check_input("rulebook", rulebook->input_coords(), kIndexTypes);
    if (grad.rank() != 2 || grad.shape[0] != output_rows(*rulebook)) {
      call.refuse("grad must have shape [", output_rows(*rulebook),
                  ", C], one row per output, got ", grad.shape);
    }
    call.check_range("the number of channels", grad.shape[1], 0, kMaxExtent);
    const backend::RulebookTensors& pairs = RulebookState::tensors_of(*rulebook);
    return {grad, pairs.forward, pairs.backward,
            call.output({{rulebook->input_coords().shape()[0], grad.shape[1]}, grad.dtype})};
  }
};
template Description describe<SparseAvgPoolBackward>();

}  // namespace ops

namespace sparse {

SparseTensor max_pool(const Context& context, const SparseView& x, const Rulebook& rulebook) {
  return run_on_output_sites(context, ops::SparseMaxPool{{x, &rulebook}});
}

void max_pool(const Context& context, const SparseView& x, const Rulebook& rulebook,
              const View& out) {
  ops::run(context, ops::SparseMaxPool{{x, &rulebook}}, {out});
}

Tensor max_pool_backward(const Context& context, const ConstView& grad, const SparseView& x,
                         const SparseView& y, const Rulebook& rulebook,
                         const MaxPoolBackwardOptions& options) {
  return ops::run(context, ops::SparseMaxPoolBackward{grad, x, y, &rulebook, options}).take();
}

void max_pool_backward(const Context& context, const ConstView& grad, const SparseView& x,
                       const SparseView& y, const Rulebook& rulebook,
                       const MaxPoolBackwardOptions& options, const View& out) {
  ops::run(context, ops::SparseMaxPoolBackward{grad, x, y, &rulebook, options}, {out});
}

SparseTensor avg_pool(const Context& context, const SparseView& x, const Rulebook& rulebook) {
  return run_on_output_sites(context, ops::SparseAvgPool{{x, &rulebook}});
}

void avg_pool(const Context& context, const SparseView& x, const Rulebook& rulebook,
              const View& out) {
  ops::run(context, ops::SparseAvgPool{{x, &rulebook}}, {out});
}

Tensor avg_pool_backward(const Context& context, const ConstView& grad, const Rulebook& rulebook) {
  return ops::run(context, ops::SparseAvgPoolBackward{grad, &rulebook}).take();
}

void avg_pool_backward(const Context& context, const ConstView& grad, const Rulebook& rulebook,
                       const View& out) {
  ops::run(context, ops::SparseAvgPoolBackward{grad, &rulebook}, {out});
}

}  // namespace sparse
}  // namespace foveal
