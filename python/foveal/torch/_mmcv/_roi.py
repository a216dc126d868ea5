"""The layers that pool upright RoIs."""

import math
import sys
from typing import Any

import torch
from torch import Tensor

import foveal as fv
from foveal._types import Sizes
from foveal.torch._arguments import ArgumentValueError, RoisError, check_floats, integers
from foveal.torch._bridge import adopt_array, resizable_result, sum_of
from foveal.torch._deformable import deformable_attention
from foveal.torch._eager import is_plain_eager
from foveal.torch._mmcv._registry import call, extension, wrapper
from foveal.torch._roi_align import as_rois, sampling_options

_MAX = 0  # mmcv's `pool_mode`.
_MAX_SAMPLES = 1024  # Per bin and axis, as in `roi_align`.


class _RoIAlign(torch.autograd.Function):
    """mmcv's own zeroes its results first, and does not keep the map for the maxima's backward."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, rois: Tensor, bins: list[int], options: dict[str, Any]
    ) -> Tensor:
        out = resizable_result(x, (len(rois), x.shape[1], *bins))
        call(fv.roi_align, x, rois, bins, out=out, **options)
        # A copy, since mmcv lets the map change before the backward pass.
        needs_map = options["mode"] == "max" and ctx.needs_input_grad[0]
        ctx.save_for_backward(rois, x.clone() if needs_map else None)
        ctx.shape, ctx.options = x.shape, options
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rois, x = ctx.saved_tensors
        out = resizable_result(grad, ctx.shape)
        call(fv.roi_align_backward, grad, rois, list(ctx.shape), out=out, x=x, **ctx.options)
        return out, None, None, None


@wrapper("roi_align", "roi_align")
def roi_align(
    input: Tensor,
    rois: Tensor,
    output_size: Sizes,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    pool_mode: str = "avg",
    aligned: bool = True,
) -> Any:
    # Tracers and exporters know mmcv's own class, which also has the errors for bad arguments.
    if torch.compiler.is_compiling() or not is_plain_eager([input]):
        return NotImplemented
    if pool_mode not in ("avg", "max") or input.dim() != 4 or rois.shape[1:] != (5,):
        return NotImplemented
    bins = integers("roi_align", "output_size", output_size, 2, minimum=1)
    options = sampling_options(spatial_scale, sampling_ratio, bool(aligned)) | {"mode": pool_mode}
    return _RoIAlign.apply(input, rois, bins, options)


def _is_compiled() -> bool:
    return hasattr(sys.modules["mmcv._ext"], "__file__")


@extension
def roi_align_forward(
    input: Tensor,
    rois: Tensor,
    output: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> Any:
    if pool_mode == _MAX and input.requires_grad:
        if _is_compiled():
            return NotImplemented  # Its backward, which may follow `undo`, needs real positions.
        argmax_y.data = input.clone()  # foveal's backward finds the maxima in the map again.
    options = sampling_options(spatial_scale, sampling_ratio, bool(aligned))
    mode = "max" if pool_mode == _MAX else "avg"
    call(
        fv.roi_align, input, rois, (aligned_height, aligned_width), out=output, mode=mode, **options
    )
    return None


@extension
def roi_align_backward(
    grad_output: Tensor,
    rois: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    grad_input: Tensor,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> Any:
    options = sampling_options(spatial_scale, sampling_ratio, bool(aligned))
    if pool_mode == _MAX:
        if _is_compiled():
            return NotImplemented
        options |= {"mode": "max", "x": argmax_y}
    call(
        fv.roi_align_backward, grad_output, rois, list(grad_input.shape), out=grad_input, **options
    )
    return None


def _pixel_ranges(first: Tensor, last: Tensor, scale: float, bins: int, side: int) -> Tensor:
    """[2, R, bins]: the first and last pixel of each bin along an axis, or -1 if it has none."""
    start = first[:, None] * scale
    step = ((last[:, None] + 1) * scale - start) / bins
    edges = torch.arange(bins + 1, device="cpu") * step + start
    low, high = edges[:, :-1].floor().clamp(0, side), edges[:, 1:].ceil().clamp(0, side)
    return torch.stack([low, high - 1]).where((step > 0) & (low < high), -1)


@extension
def roi_pool_forward(
    input: Tensor,
    rois: Tensor,
    output: Tensor,
    argmax: Tensor,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
) -> None:
    """mmcv rounds the edges of bins and not of boxes, so each bin is pooled as a box."""
    image, x1, y1, x2, y2 = rois.to(torch.promote_types(rois.dtype, torch.float32)).unbind(1)
    top, bottom = _pixel_ranges(y1, y2, spatial_scale, pooled_height, input.shape[2])[..., None]
    left, right = _pixel_ranges(x1, x2, spatial_scale, pooled_width, input.shape[3])[:, :, None]
    bins = torch.stack(torch.broadcast_tensors(image[:, None, None], left, top, right, bottom), -1)
    results = call(fv.roi_pool_with_argmax, input, bins.view(-1, 5), 1)
    for target, result in zip((output, argmax), results, strict=True):
        by_bin = target.permute(0, 2, 3, 1)
        by_bin.copy_(adopt_array(result).view(by_bin.shape))


@extension
def roi_pool_backward(
    grad_output: Tensor,
    rois: Tensor,
    argmax: Tensor,
    grad_input: Tensor,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
) -> None:
    images = torch.constant_pad_nd(rois[:, :1], (0, 4))  # The corners need not be finite.
    call(fv.roi_pool_backward, grad_output, images, argmax, list(grad_input.shape), out=grad_input)


def _mean_of_samples(x: Tensor, starts: Tensor, steps: Tensor, across: int, down: int) -> Tensor:
    """[R, bins, C] of one image [C, H, W], for bins at `starts` [R, bins, 2] of size `steps`."""
    channels, height, width = x.shape
    sides = starts.new_tensor([width, height])
    grid = torch.cartesian_prod(
        *((torch.arange(n, dtype=starts.dtype, device="cpu") + 0.5) / n for n in (across, down))
    )
    samples = starts[:, :, None] + grid * steps[:, None, None]
    # As in RoIAlign, the map's edge reaches one pixel beyond it.
    weights = ((samples >= -1) & (samples <= sides)).all(-1).to(starts.dtype) / len(grid)
    locations = (samples.clamp(torch.zeros_like(sides), sides - 1) + 0.5) / sides
    value = x.permute(1, 2, 0).reshape(1, height * width, 1, channels)
    shape = (1, -1, 1, 1, len(grid))
    means = deformable_attention(
        value, [(height, width)], locations.reshape(*shape, 2), weights.reshape(shape)
    )
    return means.view(*starts.shape[:2], channels)


def _deform_roi_pool(
    input: Tensor,
    rois: Tensor,
    offset: Tensor,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    gamma: float,
) -> Tensor:
    """RoIAlign with each bin moved. Deformable attention has the gradient for the moves."""
    name = "deform_roi_pool"
    check_floats(name, "input", input, rank=4)
    rois = as_rois(name, rois, input).to(torch.promote_types(input.dtype, torch.float32))
    height, width = integers(name, "output_size", (pooled_height, pooled_width), 2, minimum=1)
    if not offset.numel():
        options = sampling_options(spatial_scale, sampling_ratio, True) | {"mode": "avg"}
        return _RoIAlign.apply(input, rois, [height, width], options)
    if not math.isfinite(sum_of(rois)) or not ((rois[:, 0] >= 0) & (rois[:, 0] < len(input))).all():
        raise RoisError(f"{name}: rois must be finite, with the index of an image first")
    corners = rois[:, 1:] * spatial_scale - 0.5
    sizes = corners[:, 2:] - corners[:, :2]
    steps = sizes / sizes.new_tensor([width, height])
    counts = torch.full_like(steps, sampling_ratio) if sampling_ratio > 0 else steps.ceil()
    if (counts > _MAX_SAMPLES).any():
        raise ArgumentValueError(f"{name}: a bin would have over {_MAX_SAMPLES} samples an axis")
    cells = torch.cartesian_prod(*(torch.arange(n, device="cpu") for n in (height, width))).flip(1)
    moves = gamma * sizes[:, None] * offset.reshape(len(rois), 2, -1).mT.to(rois.dtype)
    starts = corners[:, None, :2] + moves + cells * steps[:, None]
    kinds, kind_of = torch.cat([rois[:, :1], counts], 1).long().unique(dim=0, return_inverse=True)
    maps = input.contiguous(memory_format=torch.channels_last)
    out = input.new_zeros(len(rois), input.shape[1], height * width)
    for kind, (image, across, down) in enumerate(kinds.tolist()):
        if across > 0 and down > 0:
            rows = kind_of == kind
            out[rows] = _mean_of_samples(maps[image], starts[rows], steps[rows], across, down).mT
    return out.unflatten(2, (height, width))


@extension
def deform_roi_pool_forward(
    input: Tensor, rois: Tensor, offset: Tensor, output: Tensor, **options: Any
) -> None:
    """Not a wrapper, since a trace of that would keep its first RoIs' images and sizes."""
    output.copy_(_deform_roi_pool(input, rois, offset, **options))


@extension
def deform_roi_pool_backward(
    grad_output: Tensor,
    input: Tensor,
    rois: Tensor,
    offset: Tensor,
    grad_input: Tensor,
    grad_offset: Tensor,
    **options: Any,
) -> None:
    input, offset = (each.detach().requires_grad_() for each in (input, offset))
    input.grad, offset.grad = grad_input, grad_offset  # Autograd adds to these zeros in place.
    with torch.enable_grad():
        pooled = _deform_roi_pool(input, rois.detach(), offset, **options)
    if pooled.requires_grad:  # Or no RoI has a sample.
        pooled.backward(grad_output)
