from collections.abc import Sequence

from foveal import _core
from foveal._types import Array, ArrayT

__all__ = ["deformable_attention", "deformable_attention_backward"]


def deformable_attention(
    value: ArrayT,
    shapes: Array,
    locations: Array,
    weights: Array,
    *,
    points: Sequence[int] | None = None,
    discrete: bool = False,
    out: ArrayT | None = None,
    backend: str | None = None,
) -> ArrayT:
    """Multi-scale deformable attention: each query and head sums weighted samples of a pyramid.

    A sample is bilinear at (x * width - 0.5, y * height - 0.5), and zero outside its level.

    Args:
        value: Floats [N, S, heads, C]: the pixels of all levels, in row-major order.
        shapes: Integers [L, 2], each level's (height, width). Their products add up to S.
        locations: [N, Q, heads, L, P, 2], as (x, y) from 0 to 1 across a level. They may have
            another float type than `value`, but float64 only if that is.
        weights: [N, Q, heads, L, P], with the same choice of types.
        points: The points of each level, if they differ. `locations` and `weights` then have one
            axis of all points in place of L and P.
        discrete: Takes the pixel floor(x * width + 0.5), clamped to the level, and likewise in y,
            as D-FINE's "discrete" method does.

    Returns:
        [N, Q, heads * C], of the type of `value`.
    """
    return _core.deformable_attention(
        value, shapes, locations, weights, points, discrete, out, backend
    )


def deformable_attention_backward(
    grad: ArrayT,
    value: Array,
    shapes: Array,
    locations: Array,
    weights: Array,
    *,
    points: Sequence[int] | None = None,
    discrete: bool = False,
    out: Sequence[ArrayT] | None = None,
    backend: str | None = None,
) -> tuple[ArrayT, ArrayT, ArrayT]:
    """The gradients of `deformable_attention`, whose arguments it takes after `grad`.

    Args:
        grad: The gradient of the result, [N, Q, heads * C], of the type of `value`.
        out: Three arrays for the results. They are overwritten, not accumulated into.

    Returns:
        The gradients for `value`, `locations` and `weights`, each of its array's shape and type.
    """
    return _core.deformable_attention_backward(
        grad, value, shapes, locations, weights, points, discrete, out, backend
    )
