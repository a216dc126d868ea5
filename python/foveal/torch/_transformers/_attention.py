"""foveal's deformable attention, held to the results of the `grid_sample` code in transformers."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import index
from typing import Any, NamedTuple

import torch
from torch import Tensor

from foveal.torch._deformable import _attend_backward, deformable_attention
from foveal.torch._eager import is_plain_eager

# transformers' arithmetic overflows for locations far larger than this.
_MAX_LOCATION = 2.0**31


class _Call(NamedTuple):
    theirs: Callable[[Tensor, Tensor, Tensor], Tensor]
    shapes: list[tuple[int, int]]
    points: Sequence[int] | None
    discrete: bool


def attend(
    theirs: Callable[[Tensor, Tensor, Tensor], Tensor],
    value: Tensor,
    locations: Tensor,
    weights: Tensor,
    shapes: Any,
    points: Sequence[int] | None = None,
    method: str = "default",
) -> Tensor | None:
    """`theirs(value, locations, weights)` up to rounding, or None if it has to answer itself."""
    tensors = (value, locations, weights)
    if method not in ("default", "discrete") or not is_plain_eager(tensors):
        return None
    if method == "discrete":
        tensors = (value, locations.detach(), weights)  # A gradient of zeros would decay weights.
    elif torch.is_autocast_enabled(value.device.type):
        tensors = _as_under_autocast(*tensors)
    # In 16 bits, transformers rounds each position to a sizeable part of a pixel.
    if {each.dtype for each in tensors} not in ({torch.float32}, {torch.float64}):
        return None
    if value.is_cpu and not _are_moderate(*tensors):
        return None  # A NaN spreads there, also from a location or through a weight of zero.
    with suppress(TypeError, ValueError):
        levels = [(index(height), index(width)) for height, width in shapes]
        if min(map(min, levels)) > 0:
            return _Attention.apply(_Call(theirs, levels, points, method == "discrete"), *tensors)
    return None


def _as_under_autocast(
    value: Tensor, locations: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """`grid_sample` then runs in float32. On CUDA, it does so only if an argument is float32."""

    def widened(x: Tensor) -> Tensor:
        return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x

    if locations.is_cpu and locations.element_size() == 2:
        locations = widened(locations - 0.5) + 0.5  # Its grid, 2 * x - 1, was rounded to 16 bits.
    return widened(value), locations, widened(weights)


def _is_finite(x: Tensor) -> bool:
    return math.isfinite(x.detach().sum())


def _are_moderate(value: Tensor, locations: Tensor, weights: Tensor) -> bool:
    flat = locations.detach().reshape(-1)
    return _is_finite(value) and _is_finite(weights) and bool(flat.dot(flat) < _MAX_LOCATION**2)


def _in_their_cells(locations: Tensor, call: _Call) -> Tensor:
    """Moves locations by a rounding error, into the cells that `grid_sample` finds for them.

    A location's gradient jumps at the centre of a pixel, so rounding decides it there. That is
    where a freshly initialised encoder takes its samples.
    """
    points = call.points or [locations.shape[4]] * len(call.shapes)
    of_points = [(w, h) for (h, w), n in zip(call.shapes, points, strict=True) for _ in range(n)]
    sides = locations.new_tensor(of_points).view(locations.shape[3:])
    x = (locations - 0.5).add_(0.5)  # The rounding of (2 * x - 1) + 1.
    # torch's compiler fuses this multiply-add if it fuses that in `grid_sample`. foveal does not.
    cells_apart = torch.addcmul(x.new_tensor(-0.5), x, sides).floor_()
    cells_apart -= (x * sides).sub_(0.5).floor_()
    return x.addcmul_(x, cells_apart, value=torch.finfo(x.dtype).eps)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, value: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
        ctx.call = call
        ctx.save_for_backward(value, locations, weights)
        options: dict[str, Any] = {"points": call.points, "discrete": call.discrete}
        return deformable_attention(value, call.shapes, locations, weights, **options)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        call, needs, inputs = ctx.call, ctx.needs_input_grad[1:], ctx.saved_tensors
        is_usual = not torch.is_grad_enabled() and is_plain_eager([grad])
        if not is_usual or (grad.is_cpu and not _is_finite(grad)):
            return None, *_their_gradients(call, grad, inputs, needs)
        value, locations, weights = inputs
        if needs[1]:
            locations = _in_their_cells(locations, call)
        sides = [side for shape in call.shapes for side in shape]
        options = (None, sides, call.points or [], call.discrete)
        for_value, *others = _attend_backward(grad, value, locations, weights, *options)
        if call.points:
            # transformers' layout. In D-FINE this gradient goes straight on to a batch norm, whose
            # backward in torch 2.13 is wrong for one image with the strides that ours would give.
            for_value = for_value.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)
        return None, for_value, *others


def _their_gradients(
    call: _Call, grad: Tensor, inputs: Sequence[Tensor], needs: Sequence[bool]
) -> list[Tensor | None]:
    """Repeats the forward pass in transformers' code, as second derivatives require."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast(grad.device.type, enabled=False):
        # Views, or else a gradient would include the paths from one input to another.
        views = [each.view_as(each) for each in inputs]
        attended = call.theirs(*views)
    wanted = [view for view, need in zip(views, needs, strict=True) if need]
    found = iter(torch.autograd.grad(attended, wanted, grad, create_graph=create_graph))
    return [next(found) if need else None for need in needs]
