from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from torch import Tensor

import foveal as fv
from foveal._types import Array
from foveal.points._features import Reduce
from foveal.torch._arguments import check_floats, check_tensor
from foveal.torch._bridge import Allocator, as_array, empty, new_result
from foveal.torch._operator import fx_leaf, operator
from foveal.torch._point_search import _check_clouds, _clouds, _count

__all__ = ["group_points", "interpolate_points", "scatter_points"]


def blank(like: Tensor, shape: Sequence[int]) -> Tensor:
    """Stands in for values whose elements a backward does not read, so that none are saved."""
    return like.new_empty(()).expand(shape)


def new_gradient(new: Allocator, _grad: Tensor, values: Tensor, *_: Any) -> Tensor:
    return new(values, values.shape)


def _as_rows(
    values: Tensor, lengths: Tensor | None, channels_first: bool, *others: Tensor
) -> list[Array]:
    """The clouds of `values`, and other features of the same call, with their channels last."""
    arrays = [as_array(values), *map(as_array, others)]
    if channels_first:
        axis = arrays[0].ndim - 2
        for i, array in enumerate(arrays):
            arrays[i] = _moved_last(array, axis)
    if lengths is not None:
        arrays[0] = fv.Ragged.from_lengths(arrays[0], as_array(lengths))
    return arrays


@cache
def _order_with_last(rank: int, axis: int) -> tuple[int, ...]:
    return tuple(sorted(range(rank), key=lambda each: each == axis))


def _moved_last(array: Array, axis: int) -> Array:
    """NumPy makes a view in a tenth of the time that torch takes."""
    order = _order_with_last(array.ndim, axis)
    return array.transpose(order) if isinstance(array, np.ndarray) else array.permute(order)


def _new_rows(new: Allocator, values: Tensor, rows: Sequence[int], channels_first: bool) -> Tensor:
    shape = list(rows)
    axis = values.dim() - 2 if channels_first else len(shape)
    shape.insert(axis, values.shape[-2 if channels_first else -1])
    return new(values, shape)


def _new_grouped(
    new: Allocator, values: Tensor, indices: Tensor, channels_first: bool, *_: Any
) -> Tensor:
    return _new_rows(new, values, indices.shape, channels_first)


@operator("points_group", _new_grouped)
def _group(
    out: Tensor,
    values: Tensor,
    indices: Tensor,
    channels_first: bool,
    lengths: Tensor | None,
    index_lengths: Tensor | None,
) -> None:
    clouds, rows = _as_rows(values, lengths, channels_first, out)
    fv.points.group(clouds, _clouds(indices, index_lengths), out=rows)


@operator("points_group_backward", new_gradient)
def _group_backward(
    out: Tensor,
    grad: Tensor,
    values: Tensor,
    indices: Tensor,
    channels_first: bool,
    lengths: Tensor | None,
    index_lengths: Tensor | None,
) -> None:
    clouds, grad_rows, rows = _as_rows(values, lengths, channels_first, grad, out)
    fv.points.group_backward(grad_rows, clouds, _clouds(indices, index_lengths), out=rows)


_group.register_gradient(
    lambda grad, indices, lengths, index_lengths, shape, channels_first: _group_backward(
        grad, blank(grad, shape), indices, channels_first, lengths, index_lengths
    ),
    save=lambda values, indices, channels_first, *lengths: (
        [indices, *lengths],
        [values.shape, channels_first],
    ),
)


def _new_interpolated(
    new: Allocator, values: Tensor, indices: Tensor, _weights: Tensor, channels_first: bool, *_: Any
) -> Tensor:
    return _new_rows(new, values, indices.shape[:-1], channels_first)


@operator("points_interpolate", _new_interpolated)
def _interpolate(
    out: Tensor,
    values: Tensor,
    indices: Tensor,
    weights: Tensor,
    channels_first: bool,
    lengths: Tensor | None,
    index_lengths: Tensor | None,
) -> None:
    clouds, rows = _as_rows(values, lengths, channels_first, out)
    fv.points.interpolate(clouds, _clouds(indices, index_lengths), as_array(weights), out=rows)


def _new_gradients(
    new: Allocator, weights_grad: bool, values: Tensor, _indices: Tensor, weights: Tensor, *_: Any
) -> tuple[Tensor, Tensor]:
    """An operator cannot return None, so a gradient that is not wanted is empty."""
    return new(values, values.shape), new(weights, weights.shape if weights_grad else [0])


@operator("points_interpolate_backward")
def _interpolate_backward(
    grad: Tensor,
    weights_grad: bool,
    values: Tensor,
    indices: Tensor,
    weights: Tensor,
    channels_first: bool,
    lengths: Tensor | None,
    index_lengths: Tensor | None,
) -> tuple[Tensor, Tensor]:
    grads = _new_gradients(new_result, weights_grad, values, indices, weights)
    clouds, grad_rows, for_values = _as_rows(values, lengths, channels_first, grad, grads[0])
    arguments = clouds, _clouds(indices, index_lengths), as_array(weights)
    out = for_values, as_array(grads[1] if weights_grad else None)
    fv.points.interpolate_backward(grad_rows, *arguments, weights_grad=weights_grad, out=out)
    return grads


def _save_interpolation(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    values, indices, weights, ctx.channels_first, *lengths = inputs
    ctx.shape = values.shape
    ctx.save_for_backward(values if weights.requires_grad else None, indices, weights, *lengths)


def _interpolation_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    saved, indices, weights, *lengths = ctx.saved_tensors
    values = blank(grad, ctx.shape) if saved is None else saved
    for_values, for_weights = _interpolate_backward(
        grad, saved is not None, values, indices, weights, ctx.channels_first, *lengths
    )
    return for_values, None, None if saved is None else for_weights, None, None, None


_interpolate_backward.register_fake(lambda _grad, *arguments: _new_gradients(empty, *arguments))
_interpolate.register_autograd(_interpolation_gradients, setup_context=_save_interpolation)


def _new_scattered(
    new: Allocator, values: Tensor, _index: Tensor, lengths: Tensor | None, size: int, _reduce: str
) -> Tensor:
    batch = values.shape[:-2] if lengths is None else lengths.shape
    return new(values, (*batch, size, values.shape[-1]))


@operator("points_scatter", _new_scattered)
def _scatter(
    out: Tensor, values: Tensor, index: Tensor, lengths: Tensor | None, size: int, reduce: str
) -> None:
    how: Any = reduce
    fv.points.scatter(_clouds(values, lengths), as_array(index), size, how, out=as_array(out))


@operator("points_scatter_backward", new_gradient)
def _scatter_backward(
    out: Tensor,
    grad: Tensor,
    values: Tensor,
    index: Tensor,
    lengths: Tensor | None,
    size: int,
    reduce: str,
) -> None:
    arguments: Any = (as_array(grad), _clouds(values, lengths), as_array(index), size, reduce)
    fv.points.scatter_backward(*arguments, out=as_array(out))


_scatter.register_gradient(
    _scatter_backward,
    save=lambda values, index, lengths, size, reduce: (
        [values if reduce == "max" else blank(values, values.shape), index, lengths],
        [size, reduce],
    ),
)


def _check_indexed(
    caller: str, values: Tensor, indices: Tensor, lengths: Tensor | None, others: Tensor | None
) -> None:
    check_floats(caller, "values", values)
    _check_clouds(caller, "values", values, lengths)
    check_tensor(caller, "indices", indices)
    if others is not None:
        check_tensor(caller, "index_lengths", others, rank=1)


@fx_leaf
def group_points(
    values: Tensor,
    indices: Tensor,
    *,
    lengths: Tensor | None = None,
    index_lengths: Tensor | None = None,
    channels_first: bool = False,
) -> Tensor:
    """`foveal.points.group`: the row of `values` for each index, or zeros for -1.

    Args:
        values: Floats [N, C] or [B, N, C], or with `lengths`, B clouds one after the other.
        indices: int32 or int64 of any shape, within each cloud. For a batch, their first axis is B,
            or `index_lengths` [B] tells how many of their rows each cloud has.
        channels_first: `values` are [C, N] or [B, C, N], and the result [C, ...] or [B, C, ...].

    Returns:
        The shape of `indices` with C after it. It is contiguous.
    """
    _check_indexed("group_points", values, indices, lengths, index_lengths)
    return _group(values, indices, channels_first, lengths, index_lengths)


@fx_leaf
def interpolate_points(
    values: Tensor,
    indices: Tensor,
    weights: Tensor,
    *,
    lengths: Tensor | None = None,
    index_lengths: Tensor | None = None,
    channels_first: bool = False,
) -> Tensor:
    """`foveal.points.interpolate`: sums of the rows `indices` [..., K] times `weights` [..., K].

    The other arguments are as in `group_points`. `values` and `weights` both get gradients.
    """
    _check_indexed("interpolate_points", values, indices, lengths, index_lengths)
    check_floats("interpolate_points", "weights", weights)
    return _interpolate(values, indices, weights, channels_first, lengths, index_lengths)


@fx_leaf
def scatter_points(
    values: Tensor,
    index: Tensor,
    size: int,
    reduce: Reduce = "sum",
    *,
    lengths: Tensor | None = None,
) -> Tensor:
    """`foveal.points.scatter`: the "sum", "mean" or "max" of the rows that share an index.

    Args:
        values: Floats [N, C] or [B, N, C], or with `lengths`, B clouds one after the other.
        index: For each row, the row of its cloud's result that it goes to, or -1 for none.

    Returns:
        [size, C] or [B, size, C], with zeros where no row goes. The gradient of a maximum goes to
        the first row that has it.
    """
    check_floats("scatter_points", "values", values)
    _check_clouds("scatter_points", "values", values, lengths)
    check_tensor("scatter_points", "index", index)
    return _scatter(values, index, lengths, _count("scatter_points", "size", size), reduce)
