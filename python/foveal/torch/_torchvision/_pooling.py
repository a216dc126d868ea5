"""RoI pooling under torchvision's schemas, by the rules of _cpu.py.

The results are torchvision's even where that is wrong: its bins are found in floats, and its
`ps_roi_pool` skips the map's last row and column, but only in the forward pass.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

import foveal as fv
from foveal._types import Array
from foveal.torch._bridge import as_array, execution_context, resizable_result, sum_of
from foveal.torch._torchvision._calls import Sampling
from foveal.torch._torchvision._cpu import is_worth_summing

# torchvision holds corners, sides and indices in int32.
_MAX_CORNER = 2**29
# Its maximum starts here, in float64 too.
_LOWEST = float(np.finfo(np.float32).min)


def _sampling(
    source: Tensor, rois: Tensor, shape: Sequence[int], scale: float, *bins: int, ratio: int = 0
) -> Sampling | None:
    """None unless the shapes, types and boxes are such that both libraries agree."""
    sampling = Sampling(rois, shape, (bins[0], bins[1]), scale, ratio, True)
    if not (sampling.is_well_formed(source) and sampling.is_supported(source)):
        return None
    return sampling if abs(as_array(rois)[:, 1:]).max() * scale < _MAX_CORNER else None


def _run(kernel: Callable[..., Any], out: Any, *arguments: Any, **options: Any) -> Any:
    """Fills a tensor or a pair of them. None if foveal refuses the arguments."""
    arrays = tuple(map(as_array, out)) if isinstance(out, tuple) else as_array(out)
    with suppress(ValueError), execution_context(out[0] if isinstance(out, tuple) else out):
        kernel(*arguments, out=arrays, **options)
        return out
    return None


@np.errstate(all="ignore")
def roi_pool(x: Tensor, rois: Tensor, scale: float, *bins: int) -> tuple[Tensor, Tensor] | None:
    sampling = _sampling(x, rois, x.shape, scale, *bins)
    if sampling is None:
        return None
    shape = sampling.pooled_shape
    out = resizable_result(x, shape), resizable_result(x, shape, torch.int32)
    arguments = as_array(x), as_array(rois), bins
    if not _run(fv.roi_pool_with_argmax, out, *arguments, spatial_scale=scale, rounding="float"):
        return None
    return out if as_array(min(x, out[0], key=Tensor.numel)).min() > _LOWEST else None


@np.errstate(all="ignore")
def roi_pool_backward(
    grad: Tensor, rois: Tensor, argmax: Tensor, scale: float, rows: int, columns: int, *shape: int
) -> Tensor | None:
    if argmax.dtype != torch.int32 or not argmax.is_cpu or not argmax.is_contiguous():
        return None
    if grad.shape[2:] != (rows, columns) or not _sampling(grad, rois, shape, scale, rows, columns):
        return None
    arrays = map(as_array, (grad, rois, argmax))
    return _run(fv.roi_pool_backward, resizable_result(grad, shape), *arrays, shape)


def _channel_mapping(shape: Sequence[int]) -> Array:
    """The map's channel for each element of one box's result."""
    return np.arange(math.prod(shape[1:]), dtype=np.int32).reshape(shape[1:])


def _position_sensitive(
    kernel: Callable[..., Any], x: Array, sampling: Sampling, **options: Any
) -> tuple[Tensor, Tensor] | None:
    rois, bins = sampling.rois, sampling.bins
    shape = (len(rois), x.shape[1] // math.prod(bins), *bins)
    out = resizable_result(rois, shape)
    if _run(kernel, out, x, as_array(rois), bins, spatial_scale=sampling.scale, **options) is None:
        return None
    mapping = resizable_result(rois, shape, torch.int32)
    as_array(mapping)[...] = _channel_mapping(shape)
    return out, mapping


def _is_usual(mapping: Tensor, grad: Tensor, bins: Sequence[int]) -> bool:
    if mapping.dtype != torch.int32 or not mapping.is_cpu or not mapping.is_contiguous():
        return False
    if mapping.shape != grad.shape or grad.shape[2:] != bins:
        return False
    return bool((as_array(mapping) == _channel_mapping(grad.shape)).all())


@np.errstate(all="ignore")
def ps_roi_pool(x: Tensor, rois: Tensor, scale: float, *bins: int) -> tuple[Tensor, Tensor] | None:
    sampling = _sampling(x, rois, x.shape, scale, *bins)
    if sampling is None:
        return None
    inner = as_array(x)[:, :, :-1, :-1]
    return _position_sensitive(fv.ps_roi_pool, inner, sampling, rounding="float")


@np.errstate(all="ignore")
def ps_roi_pool_backward(
    grad: Tensor, rois: Tensor, mapping: Tensor, scale: float, rows: int, columns: int, *shape: int
) -> Tensor | None:
    bins = rows, columns
    if not (_sampling(grad, rois, shape, scale, *bins) and _is_usual(mapping, grad, bins)):
        return None
    scaled = as_array(rois).copy()
    scaled[:, 1:] = (scaled[:, 1:] * scale).astype(np.float32)  # Here it rounds float64 twice.
    out = resizable_result(grad, shape)
    return _run(fv.ps_roi_pool_backward, out, as_array(grad), scaled, shape, rounding="float")


def _has_plain_samples(sampling: Sampling, source: Tensor) -> bool:
    """torchvision divides by a count of zero, and multiplies infinities by weights of zero."""
    corners = as_array(sampling.rois)[:, 1:] * sampling.scale - 0.5
    has_samples = sampling.ratio > 0 or (corners[:, 2:] > corners[:, :2]).all()
    return bool(has_samples) and math.isfinite(sum_of(source))


@np.errstate(all="ignore")
def ps_roi_align(
    x: Tensor, rois: Tensor, scale: float, rows: int, columns: int, ratio: int
) -> tuple[Tensor, Tensor] | None:
    sampling = _sampling(x, rois, x.shape, scale, rows, columns, ratio=ratio)
    if sampling is None or not is_worth_summing(
        x, as_array(rois), scale, rows * columns, ratio, is_position_sensitive=True
    ):
        return None
    if not _has_plain_samples(sampling, x):
        return None
    return _position_sensitive(fv.ps_roi_align, as_array(x), sampling, sampling_ratio=ratio)


@np.errstate(all="ignore")
def ps_roi_align_backward(
    grad: Tensor, rois: Tensor, mapping: Tensor, scale: float, *numbers: int
) -> Tensor | None:
    bins, ratio, shape = numbers[:2], numbers[2], numbers[3:]
    sampling = _sampling(grad, rois, shape, scale, *bins, ratio=ratio)
    if not (sampling and _is_usual(mapping, grad, bins) and _has_plain_samples(sampling, grad)):
        return None
    arguments = resizable_result(grad, shape), as_array(grad), as_array(rois), shape
    return _run(fv.ps_roi_align_backward, *arguments, spatial_scale=scale, sampling_ratio=ratio)
