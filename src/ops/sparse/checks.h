#pragma once

// What the front ends of the sparse operators share.

#include "foveal/backend/sparse/rulebook.h"
#include "foveal/sparse/rulebook.h"
#include "ops/operator.h"

namespace foveal::sparse {

struct RulebookState {
  static const backend::RulebookTensors& tensors_of(const Rulebook& rulebook) {
    return rulebook.state_->tensors;
  }

  Rulebook share() && { return Rulebook(std::make_shared<const RulebookState>(std::move(*this))); }

  Dims kernel_size;
  Dims input_shape;
  Dims output_shape;
  backend::RulebookTensors tensors;
  void* stream;  ///< That made the tensors.
};

/// An argument of an operator, such as "x", with its parts' names for messages.
struct SparseName {
  std::string_view coords;
  std::string_view values;
  std::string_view shape;
};
inline constexpr SparseName kX{"x.coords", "x.values", "x.shape"};
inline constexpr SparseName kY{"y.coords", "y.values", "y.shape"};

/// The extents (N, D, H, W) of a checked shape.
backend::Site checked_grid(const Call& call, std::string_view name, const Dims& shape);

/// These check types and shapes, and not the coordinates' values.
backend::SiteList checked_sites(Call& call, const SparseName& name, const SparseSites& x);
backend::SiteList checked_tensor(Call& call, const SparseName& name, const SparseView& x);

/// Throws for a bad site that a kernel found, unless the context has turned value checks off.
void report(Call& call, const SparseName& name, const SparseSites& x,
            const std::optional<backend::SiteFault>& fault);

/// Checks that the sites are inside the grid and distinct.
void check_site_values(Call& call, const SparseName& name, const SparseSites& x);

/// Checks a tensor, and that its sites are the rulebook's, row for row.
void check_rulebook_input(Call& call, const SparseView& x, const Rulebook& rulebook);
void check_rulebook_output(Call& call, const SparseView& y, const Rulebook& rulebook);

/// Gives an array of a 2D grid the depth axis that kernels expect, at position `axis`.
template <class Memory>
BasicView<Memory> with_five_axes(const BasicView<Memory>& view, int axis) {
  if (view.rank() == 5) return view;
  BasicView<Memory> result = view;
  result.shape = result.strides = {};
  for (int i = 0; i < view.rank(); ++i) {
    if (i == axis) {
      result.shape.push_back(1);
      result.strides.push_back(0);
    }
    result.shape.push_back(view.shape[i]);
    result.strides.push_back(view.strides[i]);
  }
  return result;
}

inline int64_t output_rows(const Rulebook& rulebook) { return rulebook.output_coords().shape()[0]; }

/// Declares the first three outputs as a sparse tensor's coordinates, values and shape.
inline void sparse_output(Call& call, const Dims& shape, DType index_type, int64_t channels,
                          DType dtype) {
  call.deferred_output({kAnySize, shape.size()}, index_type);
  call.deferred_output({kAnySize, channels}, dtype);
  call.shape_output(shape);
}

inline SparseTensor sparse_result(const ops::Outputs& outputs) {
  return {outputs.list[0].tensor.value(), outputs.list[1].tensor.value(), outputs.list[2].shape};
}

/// The allocating call of an operator that has a `rulebook`, and gives values for its output sites.
template <class Operator>
SparseTensor run_on_output_sites(const Context& context, const Operator& op) {
  Tensor values = ops::run(context, op).take();
  // A write to shared coordinates would change the rulebook, and escape check_same_sites.
  const Tensor& own = op.rulebook->output_coords();
  return {own.device().is_host() ? to(context, own, Device{}) : own, std::move(values),
          op.rulebook->output_shape()};
}

}  // namespace foveal::sparse
