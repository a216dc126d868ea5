#include "foveal/sparse/dense.h"

#include "foveal/backend/sparse/dense.h"
#include "ops/sparse/checks.h"

namespace foveal {
namespace ops {
namespace {

using namespace sparse;

constexpr int kDepthAxis = 2;

Dims dense_shape(const Dims& shape, int64_t channels) {
  Dims dense{shape[0], channels};
  for (int axis = 1; axis < shape.size(); ++axis) dense.push_back(shape[axis]);
  return dense;
}

void check_dense(Call& call, std::string_view name, const ConstView& dense) {
  call.check_input(name, dense, kFloatTypes);
  if (dense.rank() != 4 && dense.rank() != 5) {
    call.refuse(name, " must have shape [N, C, D, H, W] or [N, C, H, W], got ", dense.shape);
  }
  call.check_range("the number of channels", dense.shape[1], 0, kMaxExtent);
}

backend::ScatterSites plan_scatter(Call& call, const SparseName& name, const SparseView& x,
                                   Layout layout) {
  const backend::SiteList sites = checked_tensor(call, name, x);
  check_site_values(call, name, x);
  const View dense = call.output({dense_shape(x.shape, x.values.shape[1]), x.values.dtype, layout});
  return {sites, x.values, with_five_axes(dense, kDepthAxis)};
}

}  // namespace

struct SparseToDense {
  static constexpr Traits kTraits{
      .name = "sparse.to_dense", .is_exact = true, .adjoint = "sparse.to_dense_backward"};

  SparseView x;
  ToDenseOptions options;

  void parameters(const Bind& bind) { bind({{"x", &x}, {"channels_last", &options.layout}}); }

  backend::ScatterSites plan(Call& call) const { return plan_scatter(call, kX, x, options.layout); }
};
template Description describe<SparseToDense>();

struct SparseToDenseBackward {
  static constexpr Traits kTraits{.name = "sparse.to_dense_backward", .is_exact = true};

  ConstView grad;
  SparseSites x;

  void parameters(const Bind& bind) { bind({{"grad", &grad}, {"x", &x}}); }

  backend::GatherSites plan(Call& call) const {
    check_dense(call, "grad", grad);
    const backend::SiteList sites = checked_sites(call, kX, x);
    call.check_shape("grad", grad, dense_shape(x.shape, grad.shape[1]), "[N, C, ...]");
    check_site_values(call, kX, x);
    return {with_five_axes(grad, kDepthAxis), sites,
            call.output({{x.coords.shape[0], grad.shape[1]}, grad.dtype})};
  }
};
template Description describe<SparseToDenseBackward>();

struct SparseFromDense {
  static constexpr Traits kTraits{.name = "sparse.from_dense",
                                  .outputs = 3,
                                  .out_arrays = 0,
                                  .is_exact = true,
                                  .adjoint = "sparse.from_dense_backward",
                                  .output_names = "coords values shape"};

  ConstView dense;

  void parameters(const Bind& bind) { bind({{"dense", &dense}}); }

  /// Gives the grid.
  backend::Site plan(Call& call) const {
    check_dense(call, "dense", dense);
    Dims shape{dense.shape[0]};
    for (int axis = 2; axis < dense.rank(); ++axis) shape.push_back(dense.shape[axis]);
    sparse_output(call, shape, DType::Int32, dense.shape[1], dense.dtype);
    return checked_grid(call, "the shape of dense without its channels", shape);
  }

  void run(Call& call, const backend::Site& grid) const {
    const ConstView cells = with_five_axes(dense, kDepthAxis);
    const int64_t columns = dense.rank() - 1;
    const Tensor coords = dense.size() > 0 ? call.run(backend::FindSites{cells, columns})
                                           : call.allocate({0, columns}, DType::Int32);
    Tensor values = call.allocate({coords.shape()[0], dense.shape[1]}, dense.dtype);
    if (values.size() > 0) call.run(backend::GatherSites{cells, {coords, grid}, values});
    call.set_output(0, coords);
    call.set_output(1, values);
  }
};
template Description describe<SparseFromDense>();

struct SparseFromDenseBackward {
  static constexpr Traits kTraits{.name = "sparse.from_dense_backward", .is_exact = true};

  ConstView grad;
  SparseSites y;
  ToDenseOptions options;

  void parameters(const Bind& bind) {
    bind({{"grad", &grad}, {"y", &y}, {"channels_last", &options.layout}});
  }

  backend::ScatterSites plan(Call& call) const {
    const SparseName name{kY.coords, "grad", kY.shape};
    return plan_scatter(call, name, {y.coords, grad, y.shape}, options.layout);
  }
};
template Description describe<SparseFromDenseBackward>();

}  // namespace ops

namespace sparse {

Tensor to_dense(const Context& context, const SparseView& x, const ToDenseOptions& options) {
  return ops::run(context, ops::SparseToDense{x, options}).take();
}

void to_dense(const Context& context, const SparseView& x, const ToDenseOptions& options,
              const View& out) {
  ops::run(context, ops::SparseToDense{x, options}, {out});
}

Tensor to_dense_backward(const Context& context, const ConstView& grad, const SparseSites& x) {
  return ops::run(context, ops::SparseToDenseBackward{grad, x}).take();
}

void to_dense_backward(const Context& context, const ConstView& grad, const SparseSites& x,
                       const View& out) {
  ops::run(context, ops::SparseToDenseBackward{grad, x}, {out});
}

SparseTensor from_dense(const Context& context, const ConstView& dense) {
  return sparse_result(ops::run(context, ops::SparseFromDense{dense}));
}

Tensor from_dense_backward(const Context& context, const ConstView& grad, const SparseSites& y,
                           const ToDenseOptions& options) {
  return ops::run(context, ops::SparseFromDenseBackward{grad, y, options}).take();
}

void from_dense_backward(const Context& context, const ConstView& grad, const SparseSites& y,
                         const ToDenseOptions& options, const View& out) {
  ops::run(context, ops::SparseFromDenseBackward{grad, y, options}, {out});
}

}  // namespace sparse
}  // namespace foveal
