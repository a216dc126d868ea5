from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

import foveal as fv
from foveal._types import Sizes
from foveal.torch._bridge import Allocator, as_array, is_channels_last
from foveal.torch._operator import fx_leaf, operator
from foveal.torch._roi_align import (
    checked_arguments,
    new_gradient,
    new_pooled,
    register_adjoints,
    register_linear,
)

__all__ = ["PSRoIAlign", "PSRoIPool", "RoIPool", "ps_roi_align", "ps_roi_pool", "roi_pool"]


@operator("roi_pool", new_pooled)
def _roi_pool(out: Tensor, x: Tensor, rois: Tensor, bins: Sequence[int], scale: float) -> None:
    fv.roi_pool(as_array(x), as_array(rois), bins, spatial_scale=scale, out=as_array(out))


def _new_maxima(new: Allocator, x: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    values = new_pooled(new, x, *rest)
    return values, new(x.new_empty(0, dtype=torch.int32), values.shape, is_channels_last(x))


@operator("roi_pool_with_argmax", _new_maxima)
def _roi_pool_with_argmax(
    out: tuple[Tensor, Tensor], x: Tensor, rois: Tensor, bins: Sequence[int], scale: float
) -> None:
    arrays = as_array(out[0]), as_array(out[1])
    fv.roi_pool_with_argmax(as_array(x), as_array(rois), bins, spatial_scale=scale, out=arrays)


@operator("roi_pool_backward", lambda new, grad, _rois, _argmax, *result: new(grad, *result))
def _roi_pool_backward(
    out: Tensor,
    grad: Tensor,
    rois: Tensor,
    argmax: Tensor,
    shape: Sequence[int],
    channels_last: bool,
) -> None:
    fv.roi_pool_backward(as_array(grad), as_array(rois), as_array(argmax), shape, out=as_array(out))


def _save_argmax(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, rois = inputs[:2]
    ctx.result = x.shape, is_channels_last(x)
    ctx.save_for_backward(rois, output[1])
    ctx.set_materialize_grads(False)  # Or torch would fill an array with zeros for argmax.


def _from_saved_argmax(ctx: Any, grad: Tensor | None, _unused: Any) -> tuple[Any, ...]:
    spread = None if grad is None else _roi_pool_backward(grad, *ctx.saved_tensors, *ctx.result)
    return spread, None, None, None


def _from_new_argmax(grad: Tensor, x: Tensor, rois: Tensor, *options: Any) -> Tensor:
    """For a graph that was traced without gradients, and is then trained."""
    _, argmax = _roi_pool_with_argmax(x.detach(), rois, *options)
    return _roi_pool_backward(grad, rois, argmax, x.shape, is_channels_last(x))


_roi_pool_with_argmax.register_autograd(_from_saved_argmax, setup_context=_save_argmax)
_roi_pool.register_gradient(_from_new_argmax, save=lambda x, rois, *options: ([x, rois], options))


def _new_scores(new: Allocator, x: Tensor, rois: Tensor, bins: Sequence[int], *_: Any) -> Tensor:
    return new(x, (rois.shape[0], x.shape[1] // (bins[0] * bins[1]), *bins), is_channels_last(x))


_ps_roi_align, _ = register_linear(
    "ps_roi_align", fv.ps_roi_align, fv.ps_roi_align_backward, _new_scores
)


@operator("ps_roi_pool", _new_scores)
def _ps_roi_pool(out: Tensor, x: Tensor, rois: Tensor, bins: Sequence[int], scale: float) -> None:
    fv.ps_roi_pool(as_array(x), as_array(rois), bins, spatial_scale=scale, out=as_array(out))


@operator("ps_roi_pool_backward", new_gradient)
def _ps_roi_pool_backward(
    out: Tensor, grad: Tensor, rois: Tensor, shape: Sequence[int], channels_last: bool, scale: float
) -> None:
    arrays = as_array(grad), as_array(rois)
    fv.ps_roi_pool_backward(*arrays, shape, spatial_scale=scale, out=as_array(out))


register_adjoints(_ps_roi_pool, _ps_roi_pool_backward)


@fx_leaf
def roi_pool(
    input: Tensor,
    boxes: Tensor | Sequence[Tensor],
    output_size: Sizes,
    spatial_scale: float = 1.0,
) -> Tensor:
    """`torchvision.ops.roi_pool`, on the CPU: the largest pixel in each bin of each box.

    The arguments are as in `roi_align`. Bins are exact, where torchvision's may stray by a pixel.
    """
    *arguments, _ = checked_arguments("roi_pool", 4, input, boxes, output_size, spatial_scale, 0)
    if torch.is_grad_enabled() and input.requires_grad:
        return _roi_pool_with_argmax(*arguments)[0]
    return _roi_pool(*arguments)


@fx_leaf
def ps_roi_pool(
    input: Tensor,
    boxes: Tensor | Sequence[Tensor],
    output_size: Sizes,
    spatial_scale: float = 1.0,
) -> Tensor:
    """`torchvision.ops.ps_roi_pool`, on the CPU: the mean of each bin, in channels of its own.

    `input` is [N, C * height * width, H, W], and the rest is as in `roi_align`. Bins are exact, and
    reach the map's last row and column, which torchvision's forward pass leaves out.
    """
    *arguments, _ = checked_arguments("ps_roi_pool", 4, input, boxes, output_size, spatial_scale, 0)
    return _ps_roi_pool(*arguments)


@fx_leaf
def ps_roi_align(
    input: Tensor,
    boxes: Tensor | Sequence[Tensor],
    output_size: Sizes,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
) -> Tensor:
    """`torchvision.ops.ps_roi_align`, on the CPU: aligned `roi_align`, with channels for each bin.

    `input` is [N, C * height * width, H, W]. A box without samples gives 0, and not NaN.
    """
    arguments = (input, boxes, output_size, spatial_scale, sampling_ratio)
    return _ps_roi_align(*checked_arguments("ps_roi_align", 4, *arguments), True)


class _Layer(nn.Module):
    def __init__(self, output_size: Sizes, spatial_scale: float) -> None:
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = spatial_scale

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}, spatial_scale={self.spatial_scale}"


class RoIPool(_Layer):
    """`torchvision.ops.RoIPool`: `roi_pool` as a module."""

    def forward(self, input: Tensor, rois: Tensor | Sequence[Tensor]) -> Tensor:
        return roi_pool(input, rois, self.output_size, self.spatial_scale)


class PSRoIPool(_Layer):
    """`torchvision.ops.PSRoIPool`: `ps_roi_pool` as a module."""

    def forward(self, input: Tensor, rois: Tensor | Sequence[Tensor]) -> Tensor:
        return ps_roi_pool(input, rois, self.output_size, self.spatial_scale)


class PSRoIAlign(_Layer):
    """`torchvision.ops.PSRoIAlign`: `ps_roi_align` as a module."""

    def __init__(self, output_size: Sizes, spatial_scale: float, sampling_ratio: int) -> None:
        super().__init__(output_size, spatial_scale)
        self.sampling_ratio = sampling_ratio

    def forward(self, input: Tensor, rois: Tensor | Sequence[Tensor]) -> Tensor:
        return ps_roi_align(input, rois, self.output_size, self.spatial_scale, self.sampling_ratio)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, sampling_ratio={self.sampling_ratio}"
