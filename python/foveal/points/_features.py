"""Moves rows of features between points."""

from typing import Any, Literal

from foveal import _core
from foveal._boxes import _like
from foveal._types import Array, ArrayT

__all__ = [
    "group",
    "group_backward",
    "interpolate",
    "interpolate_backward",
    "scatter",
    "scatter_backward",
]

Reduce = Literal["sum", "mean", "max"]


def group(
    values: ArrayT, indices: Array, *, out: Array | None = None, backend: str | None = None
) -> ArrayT:
    """The row of `values` for each index, or zeros for an index of -1.

    Args:
        values: Floats: one cloud [N, C], a batch [B, N, C], or a Ragged [R, C].
        indices: int32 or int64 of any shape, within each cloud. For a batch, their first axis is
            B, or they are a Ragged of B items.

    Returns:
        The shape of `indices` with C after it, as a Ragged if they are one.
    """
    result: ArrayT = _like(indices, _core.points_group(values, indices, out, backend))
    return result


def group_backward(
    grad: Array,
    values: ArrayT,
    indices: Array,
    *,
    out: Array | None = None,
    backend: str | None = None,
) -> ArrayT:
    """The gradient of `group` for `values`, of which only the shape and type are used."""
    return _like(values, _core.points_group_backward(grad, indices, values, out, backend))


def interpolate(
    values: ArrayT,
    indices: Array,
    weights: Array,
    *,
    out: Array | None = None,
    backend: str | None = None,
) -> ArrayT:
    """Weighted sums of rows of `values`, as in PointNet++'s feature propagation.

    Args:
        values: As in `group`.
        indices: [..., K], as in `group`. An index of -1 adds nothing, whatever its weight.
        weights: Floats [..., K]. They are not normalised.

    Returns:
        [..., C], of the type of `values`, and a Ragged if `indices` are one.
    """
    result: ArrayT = _like(
        indices, _core.points_interpolate(values, indices, weights, out, backend)
    )
    return result


def interpolate_backward(
    grad: Array,
    values: ArrayT,
    indices: Array,
    weights: Array,
    *,
    weights_grad: bool = True,
    out: tuple[Array, Array | None] | None = None,
    backend: str | None = None,
) -> tuple[ArrayT, Any]:
    """The gradients of `interpolate` for `values`, and for `weights` or else None."""
    for_values, for_weights = _core.points_interpolate_backward(
        grad, indices, weights, values, weights_grad, out, backend
    )
    return _like(values, for_values), _like(weights, for_weights) if weights_grad else None


def scatter(
    values: ArrayT,
    index: Array,
    size: int,
    reduce: Reduce = "sum",
    *,
    out: Array | None = None,
    backend: str | None = None,
) -> ArrayT:
    """Reduces the rows of `values` that share an index, as when points are pooled into voxels.

    Args:
        values: Floats: one cloud [N, C], a batch [B, N, C], or a Ragged [R, C].
        index: For each row, the row of its cloud's result that it goes to, or -1 for none.
        size: Rows of the result per cloud.
        reduce: "sum", "mean" or "max", which propagates NaN.

    Returns:
        [size, C], or [B, size, C] for a batch or a Ragged. A row that nothing goes to is zero.
    """
    return _core.points_scatter(values, index, size, reduce, out, backend)


def scatter_backward(
    grad: Array,
    values: ArrayT,
    index: Array,
    size: int,
    reduce: Reduce = "sum",
    *,
    out: Array | None = None,
    backend: str | None = None,
) -> ArrayT:
    """The gradient of `scatter` for `values`. A maximum's goes to the first row that has it."""
    found = _core.points_scatter_backward(grad, values, index, size, reduce, out, backend)
    return _like(values, found)
