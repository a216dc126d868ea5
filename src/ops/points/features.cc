#include "ops/points/row_batch.h"

namespace foveal {
namespace ops {
namespace {

using points::Reduce;

constexpr std::string_view kReductions[]{"sum", "mean", "max"};

/// What a forward call and its backward share.
struct RowPlan {
  BatchIndices indices;
  bool are_targets;      ///< Whether the indices name rows of the result, and not of the values
  backend::Links links;  ///< Without the indices
  Reduce reduce;
  Dims result_shape;
  View out{};
  std::optional<View> weights_grad{};

  backend::Links resolved_links(Call& call) const {
    backend::Links all = links;
    (are_targets ? all.targets : all.sources) = indices.resolve(call);
    return all;
  }
};

/// `inner_axes` of the indices follow the one that tells the items of a batch apart.
BatchIndices check_indices(Call& call, const RowBatch& table, const MaybeRagged& indices,
                           int inner_axes) {
  const ConstView& view = indices.values();
  call.check_input("indices", view, kIndexTypes);
  const int axes = inner_axes + (table.is_batch || indices.ragged() ? 1 : 0);
  if (view.rank() < axes) {
    call.refuse("indices must have at least ", axes, axes == 1 ? " axis" : " axes", ", got ",
                view.shape);
  }
  const int64_t count = checked_count(call, "indices", view.shape);
  const auto lists = indices.ragged() ? call.offsets_of("indices", indices) : table.offsets;
  if (!table.is_batch) return {"indices", view, even_offsets(call, 1, count), table.offsets};

  const int64_t items = indices.ragged() ? std::ssize(lists) - 1 : view.shape[0];
  if (items != table.items()) {
    call.refuse("indices must have as many items as values, got ", items, " and ", table.items());
  }
  const int64_t per_row = count / std::max<int64_t>(view.shape[0], 1);
  const std::span<int64_t> offsets = call.take<int64_t>(items + 1);
  for (int64_t i = 0; i <= items; ++i) offsets[i] = (indices.ragged() ? lists[i] : i) * per_row;
  return {"indices", view, offsets, table.offsets};
}

RowPlan check_group(Call& call, const MaybeRagged& values, const MaybeRagged& indices) {
  const RowBatch table = check_rows(call, "values", values, kFloatTypes, "N, C");
  const BatchIndices checked = check_indices(call, table, indices, 0);
  const Dims shape = joined(call, checked.view.shape, {table.columns()});
  return {checked, false, {checked.view.size()}, Reduce::Sum, shape};
}

RowPlan check_interpolate(Call& call, const MaybeRagged& values, const MaybeRagged& indices,
                          const ConstView& weights) {
  const RowBatch table = check_rows(call, "values", values, kFloatTypes, "N, C");
  const BatchIndices checked = check_indices(call, table, indices, 1);
  call.check_input("weights", weights, kFloatTypes);
  call.check_shape("weights", weights, checked.view.shape, "[..., K]");
  const Dims rows = without_last(weights.shape);
  checked_count(call, "the rows of indices", rows);
  const backend::Links links{weights.size(), {}, {}, weights.shape.back(), weights};
  return {checked, false, links, Reduce::Sum, joined(call, rows, {table.columns()})};
}

RowPlan check_scatter(Call& call, const MaybeRagged& values, const std::optional<ConstView>& index,
                      int64_t size, Reduce reduce) {
  const RowBatch table = check_rows(call, "values", values, kFloatTypes, "N, C");
  if (!index) call.fail(ErrorKind::InvalidType, "index must be an array, got None");
  call.check_input("index", *index, kIndexTypes);
  call.check_shape("index", *index, without_last(table.view.shape),
                   table.view.rank() == 2 ? "[N]" : "[B, N]");
  call.check_range("size", size, 0, kMaxExtent);
  call.check_enum("reduce", reduce, Reduce::Max);
  const Dims rows = table.is_batch ? Dims{table.items(), size} : Dims{size};
  checked_count(call, "the rows of the result", rows);
  const BatchIndices checked{"index", *index, table.offsets,
                             even_offsets(call, table.items(), size)};
  return {checked, true, {table.rows()}, reduce, joined(call, rows, {table.columns()})};
}

}  // namespace

struct RowsForward {
  MaybeRagged values;

  RowPlan with_output(Call& call, RowPlan plan) const {
    plan.out = call.output({plan.result_shape, values.values().dtype});
    return plan;
  }

  void run(Call& call, const RowPlan& plan) const {
    call.run(
        backend::ReduceRows{values.values(), plan.resolved_links(call), plan.reduce, plan.out});
  }
};

/// Bindings read `values` after the indices, so that a ragged `out` has the offsets of `values`.
struct RowsBackward {
  MaybeRagged grad;
  MaybeRagged values;

  RowPlan with_output(Call& call, RowPlan plan) const {
    plan.out = values_gradient(call, grad.values(), plan.result_shape, values.values());
    return plan;
  }

  void run(Call& call, const RowPlan& plan) const {
    call.run(backend::ReduceRowsBackward{grad.values(), values.values(), plan.resolved_links(call),
                                         plan.reduce, plan.out, plan.weights_grad});
  }
};

struct PointsGroup : RowsForward {
  static constexpr Traits kTraits{
      .name = "points.group", .is_exact = true, .adjoint = "points.group_backward"};

  MaybeRagged indices;

  void parameters(const Bind& bind) { bind({{"values", &values}, {"indices", &indices}}); }

  RowPlan plan(Call& call) const { return with_output(call, check_group(call, values, indices)); }
};
template Description describe<PointsGroup>();

struct PointsGroupBackward : RowsBackward {
  static constexpr Traits kTraits{.name = "points.group_backward"};

  MaybeRagged indices;

  void parameters(const Bind& bind) {
    bind({{"grad", &grad}, {"indices", &indices}, {"values", &values}});
  }

  RowPlan plan(Call& call) const { return with_output(call, check_group(call, values, indices)); }
};
template Description describe<PointsGroupBackward>();

struct PointsInterpolate : RowsForward {
  static constexpr Traits kTraits{.name = "points.interpolate",
                                  .adjoint = "points.interpolate_backward"};

  MaybeRagged indices;
  ConstView weights;

  void parameters(const Bind& bind) {
    bind({{"values", &values}, {"indices", &indices}, {"weights", &weights}});
  }

  RowPlan plan(Call& call) const {
    return with_output(call, check_interpolate(call, values, indices, weights));
  }
};
template Description describe<PointsInterpolate>();

struct PointsInterpolateBackward : RowsBackward {
  static constexpr Traits kTraits{.name = "points.interpolate_backward",
                                  .outputs = 2,
                                  .out_arrays = 2,
                                  .output_names = "values weights"};

  MaybeRagged indices;
  ConstView weights;
  bool weights_grad = true;

  void parameters(const Bind& bind) {
    bind({{"grad", &grad},
          {"indices", &indices},
          {"weights", &weights},
          {"values", &values},
          {"weights_grad", &weights_grad}});
  }

  RowPlan plan(Call& call) const {
    RowPlan plan = with_output(call, check_interpolate(call, values, indices, weights));
    if (weights_grad) {
      plan.weights_grad = call.output({weights.shape, weights.dtype, Layout::Contiguous, "out[1]"});
    } else {
      call.absent_output();
    }
    return plan;
  }
};
template Description describe<PointsInterpolateBackward>();

struct PointsScatter : RowsForward {
  static constexpr Traits kTraits{.name = "points.scatter", .adjoint = "points.scatter_backward"};

  std::optional<ConstView> index;
  int64_t size = 0;
  Reduce reduce = Reduce::Sum;

  void parameters(const Bind& bind) {
    bind({{"values", &values},
          required({"index", Indices{&index}}),
          required({"size", &size}),
          {"reduce", Choice(&reduce, kReductions)}});
  }

  RowPlan plan(Call& call) const {
    return with_output(call, check_scatter(call, values, index, size, reduce));
  }
};
template Description describe<PointsScatter>();

struct PointsScatterBackward : RowsBackward {
  static constexpr Traits kTraits{.name = "points.scatter_backward"};

  std::optional<ConstView> index;
  int64_t size = 0;
  Reduce reduce = Reduce::Sum;

  void parameters(const Bind& bind) {
    bind({{"grad", &grad},
          {"values", &values},
          required({"index", Indices{&index}}),
          required({"size", &size}),
          {"reduce", Choice(&reduce, kReductions)}});
  }

  RowPlan plan(Call& call) const {
    return with_output(call, check_scatter(call, values, index, size, reduce));
  }
};
template Description describe<PointsScatterBackward>();

}  // namespace ops

namespace points {

Tensor group(const Context& context, const MaybeRagged& values, const MaybeRagged& indices) {
  return ops::run(context, ops::PointsGroup{{values}, indices}).take();
}

void group(const Context& context, const MaybeRagged& values, const MaybeRagged& indices,
           const View& out) {
  ops::run(context, ops::PointsGroup{{values}, indices}, {out});
}

Tensor group_backward(const Context& context, const ConstView& grad, const MaybeRagged& values,
                      const MaybeRagged& indices) {
  return ops::run(context, ops::PointsGroupBackward{{grad, values}, indices}).take();
}

void group_backward(const Context& context, const ConstView& grad, const MaybeRagged& values,
                    const MaybeRagged& indices, const View& out) {
  ops::run(context, ops::PointsGroupBackward{{grad, values}, indices}, {out});
}

Tensor interpolate(const Context& context, const MaybeRagged& values, const MaybeRagged& indices,
                   const ConstView& weights) {
  return ops::run(context, ops::PointsInterpolate{{values}, indices, weights}).take();
}

void interpolate(const Context& context, const MaybeRagged& values, const MaybeRagged& indices,
                 const ConstView& weights, const View& out) {
  ops::run(context, ops::PointsInterpolate{{values}, indices, weights}, {out});
}

InterpolateGradients interpolate_backward(const Context& context, const ConstView& grad,
                                          const MaybeRagged& values, const MaybeRagged& indices,
                                          const ConstView& weights) {
  const ops::PointsInterpolateBackward op{{grad, values}, indices, weights};
  return ops::run(context, op).take_pair<InterpolateGradients>();
}

void interpolate_backward(const Context& context, const ConstView& grad, const MaybeRagged& values,
                          const MaybeRagged& indices, const ConstView& weights,
                          const View& values_grad, const std::optional<View>& weights_grad) {
  const ops::PointsInterpolateBackward op{
      {grad, values}, indices, weights, weights_grad.has_value()};
  ops::run(context, op, {values_grad, weights_grad});
}

Tensor scatter(const Context& context, const MaybeRagged& values, const ConstView& index,
               int64_t size, Reduce reduce) {
  return ops::run(context, ops::PointsScatter{{values}, index, size, reduce}).take();
}

void scatter(const Context& context, const MaybeRagged& values, const ConstView& index,
             int64_t size, Reduce reduce, const View& out) {
  ops::run(context, ops::PointsScatter{{values}, index, size, reduce}, {out});
}

Tensor scatter_backward(const Context& context, const ConstView& grad, const MaybeRagged& values,
                        const ConstView& index, int64_t size, Reduce reduce) {
  return ops::run(context, ops::PointsScatterBackward{{grad, values}, index, size, reduce}).take();
}

void scatter_backward(const Context& context, const ConstView& grad, const MaybeRagged& values,
                      const ConstView& index, int64_t size, Reduce reduce, const View& out) {
  ops::run(context, ops::PointsScatterBackward{{grad, values}, index, size, reduce}, {out});
}

}  // namespace points
}  // namespace foveal
