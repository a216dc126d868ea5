from typing import Any

from foveal import _core
from foveal._types import ArrayT
from foveal.sparse._tensor import Tensor, trusted_tensor

__all__ = ["from_dense", "from_dense_backward", "to_dense", "to_dense_backward"]


def to_dense(
    x: Tensor[ArrayT],
    *,
    channels_last: bool = False,
    out: ArrayT | None = None,
    backend: str | None = None,
) -> ArrayT:
    """The values at their sites, and zero elsewhere: [N, C, D, H, W], or [N, C, H, W] in 2D.

    Reshaped to [N, C * D, H, W], the result is the bird's-eye-view map.

    Args:
        channels_last: The result's memory layout. Its shape stays the same.
        out: An array for the result. All of it is overwritten.
    """
    return _core.sparse_to_dense(x, channels_last, out, backend)


def to_dense_backward(
    grad: ArrayT, x: Tensor[Any], *, out: ArrayT | None = None, backend: str | None = None
) -> ArrayT:
    """The gradient of `to_dense` for the values of `x`: `grad` read at its sites, [nnz, C].

    Args:
        grad: [N, C, D, H, W] or [N, C, H, W].
        x: Only its sites are read.
    """
    return _core.sparse_to_dense_backward(grad, x, out, backend)


def from_dense(dense: ArrayT, *, backend: str | None = None) -> Tensor[ArrayT]:
    """The cells in which some channel is not zero, sorted, with int32 coordinates.

    Args:
        dense: Floats [N, C, D, H, W] or [N, C, H, W].
    """
    return trusted_tensor(*_core.sparse_from_dense(dense, backend))


def from_dense_backward(
    grad: ArrayT,
    y: Tensor[Any],
    *,
    channels_last: bool = False,
    out: ArrayT | None = None,
    backend: str | None = None,
) -> ArrayT:
    """The gradient of `from_dense` for its dense input: `grad` at the sites, and zero elsewhere.

    Args:
        grad: The gradient of the values of `y`, [nnz, C].
        y: The result of `from_dense`. Only its sites are read.
        channels_last: The result's memory layout.
        out: An array for the result. All of it is overwritten.
    """
    return _core.sparse_from_dense_backward(grad, y, channels_last, out, backend)
