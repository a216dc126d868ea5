from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

import foveal as fv
from foveal.torch._arguments import ArgumentTypeError, check_floats, integer
from foveal.torch._bridge import Allocator, as_array, empty, new_result
from foveal.torch._operator import fx_leaf, operator

__all__ = ["deformable_attention"]

_NAME = "deformable_attention"


def _arguments(
    value: Tensor, locations: Tensor, weights: Tensor, shapes: Tensor | None, sides: Sequence[int]
) -> tuple[Any, ...]:
    """The array API's. The levels come as a tensor, or else as their `sides` in one list."""
    levels = [sides[i : i + 2] for i in range(0, len(sides), 2)] if sides else as_array(shapes)
    return as_array(value), levels, as_array(locations), as_array(weights)


def _new_attended(new: Allocator, value: Tensor, locations: Tensor, *_: Any) -> Tensor:
    return new(value, (value.shape[0], locations.shape[1], value.shape[2] * value.shape[3]))


@operator("deformable_attention", _new_attended)
def _attend(
    out: Tensor,
    value: Tensor,
    locations: Tensor,
    weights: Tensor,
    shapes: Tensor | None,
    sides: Sequence[int],
    points: Sequence[int],
    discrete: bool,
) -> None:
    arguments = _arguments(value, locations, weights, shapes, sides)
    fv.deformable_attention(*arguments, points=points or None, discrete=discrete, out=as_array(out))


@operator("deformable_attention_backward")
def _attend_backward(
    grad: Tensor,
    value: Tensor,
    locations: Tensor,
    weights: Tensor,
    shapes: Tensor | None,
    sides: Sequence[int],
    points: Sequence[int],
    discrete: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    grads = _new_gradients(new_result, value, locations, weights)
    fv.deformable_attention_backward(
        as_array(grad),
        *_arguments(value, locations, weights, shapes, sides),
        points=points or None,
        discrete=discrete,
        out=[as_array(each) for each in grads],
    )
    return grads


def _new_gradients(
    new: Allocator, value: Tensor, locations: Tensor, weights: Tensor, *_: Any
) -> tuple[Tensor, Tensor, Tensor]:
    return new(value, value.shape), new(locations, locations.shape), new(weights, weights.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.options = inputs[4:]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return *_attend_backward(grad, *ctx.saved_tensors, *ctx.options), None, None, None, None


_attend_backward.register_fake(lambda _grad, *arguments: _new_gradients(empty, *arguments))
_attend.register_autograd(_backward, setup_context=_save)


def _listed(value: Any) -> Any:
    return value.tolist() if isinstance(value, (np.ndarray, Tensor)) else value


def _items(name: str, value: Any) -> Sequence[Any]:
    value = _listed(value)
    if not isinstance(value, (list, tuple)) or not value:
        raise ArgumentTypeError(f"{_NAME}: {name} must be a list with an item for each level")
    return value


def _sides(shape: Any) -> list[int]:
    shape = _listed(shape)
    if not isinstance(shape, (list, tuple)) or len(shape) != 2:
        raise ArgumentTypeError(f"{_NAME}: each of shapes must be (height, width), got {shape!r}")
    return [integer(_NAME, "each side in shapes", side) for side in shape]


@fx_leaf
def deformable_attention(
    value: Tensor,
    shapes: Tensor | Sequence[Sequence[int]],
    locations: Tensor,
    weights: Tensor,
    *,
    points: Sequence[int] | None = None,
    discrete: bool = False,
) -> Tensor:
    """Multi-scale deformable attention, as in Deformable DETR, with a deterministic backward.

    Args:
        value: Floats [N, S, heads, C]: the pixels of all levels, in row-major order.
        shapes: Each level's (height, width): a list, or integers [L, 2] on the host or the device.
        locations: [N, Q, heads, L, P, 2], as (x, y) from 0 to 1 across a level. They may have
            another float type than `value`, but float64 only if that is.
        weights: [N, Q, heads, L, P], with the same choice of types.
        points: The points of each level, if they differ. `locations` and `weights` then have one
            axis of all points in place of L and P.
        discrete: Takes one pixel for each sample, as D-FINE's "discrete" method does.

    Returns:
        [N, Q, heads * C], of the type of `value`.
    """
    check_floats(_NAME, "value", value, rank=4)
    check_floats(_NAME, "locations", locations, rank=6 if points is None else 5)
    check_floats(_NAME, "weights", weights, rank=5 if points is None else 4)
    counts = (
        [] if points is None else [integer(_NAME, "points", n) for n in _items("points", points)]
    )
    if isinstance(shapes, Tensor):
        return _attend(value, locations, weights, shapes, [], counts, discrete)
    sides = [side for shape in _items("shapes", shapes) for side in _sides(shape)]
    return _attend(value, locations, weights, None, sides, counts, discrete)
