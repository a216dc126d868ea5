"""foveal's kernels under the schemas of torchvision's operators, for CPU tensors.

Each gives what torchvision's kernel would: the same indices, or floats that differ only by
rounding, in a contiguous tensor from torch's allocator. Otherwise it returns None, and torchvision
gives its own result or error.

NumPy does the checks. torch's operators would start OpenMP, which hangs after a fork.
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
from foveal.torch._arguments import ArgumentValueError
from foveal.torch._bridge import as_array, as_tensor, execution_context, resizable_result, sum_of
from foveal.torch._rotated_formats import angle_of
from foveal.torch._torchvision._calls import (
    MAX_COORDINATE,
    Sampling,
    is_supported_nms,
    is_supported_rotated_iou,
)
from foveal.torch._torchvision._deform_conv import deform_conv2d as deform_conv2d
from foveal.torch._torchvision._deform_conv import deform_conv2d_backward as deform_conv2d_backward

# Each RoIAlign call first sums the map, to find non-finite values. These rough estimates decide
# when that pass costs more than foveal saves. They are the elements summed in the time of one of
# torchvision's bilinear samples, and in the time of a call's fixed overhead.
_ELEMENTS_SUMMED_PER_SAMPLE = 16
_ELEMENTS_SUMMED_PER_CALL = 1 << 18


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor | None:
    if not is_supported_nms(boxes, scores, iou_threshold):
        return None
    corners, values = as_array(boxes), as_array(scores)
    if not abs(corners).max() < MAX_COORDINATE or math.isnan(values.max()):
        return None  # torchvision keeps a non-finite box, and ranks a NaN score first.
    with suppress(ValueError), execution_context(boxes):
        return as_tensor(fv.nms(corners, values, iou_threshold))
    return None


def qnms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor | None:
    """On the integers of quantised tensors. With 8 bits, their areas are exact in float32."""
    if boxes.dtype not in (torch.uint8, torch.int8) or scores.dtype != boxes.dtype:
        return None
    if not scores.is_cpu:
        return None
    corners, values = (np.from_dlpack(each).astype(np.float32) for each in (boxes, scores))
    return nms(torch.from_numpy(corners), torch.from_numpy(values), iou_threshold)


def box_iou_rotated(boxes1: Tensor, boxes2: Tensor) -> Tensor | None:
    """Unlike torchvision's, this is also right for nearly equal boxes and for tiny ones."""
    if not is_supported_rotated_iou(boxes1, boxes2):
        return None
    first, second = as_array(boxes1).copy(), as_array(boxes2).copy()
    for boxes in (first, second):
        if not abs(boxes).max() < MAX_COORDINATE or boxes[:, 2:4].min() < 0:
            return None  # torchvision gives 0 for a NaN centre, and two negative sides cancel.
        boxes[:, 4] = angle_of(boxes[:, 4])
    out = resizable_result(boxes1, (len(first), len(second)), torch.float32)
    with execution_context(boxes1):
        if boxes1.dtype == out.dtype:
            fv.rotated.iou(first, second, out=as_array(out))
        else:
            as_array(out)[...] = fv.rotated.iou(first, second)
    return out


def is_worth_summing(
    x: Tensor, rois: Array, scale: float, bins: int, ratio: int, is_position_sensitive: bool = False
) -> bool:
    """Whether torchvision's work on these boxes outweighs a pass over the whole of `x`."""
    if x.numel() <= _ELEMENTS_SUMMED_PER_CALL:
        return True
    samples: float = len(rois) * bins * max(ratio, 1) ** 2
    if ratio <= 0:
        samples += float(abs(((rois[:, 3:] - rois[:, 1:3]) * scale).prod(1)).sum())
    channels = x.shape[1] / bins if is_position_sensitive else x.shape[1]
    return x.numel() <= samples * channels * _ELEMENTS_SUMMED_PER_SAMPLE


def _run(
    sampling: Sampling,
    kernel: Callable[..., Any],
    source: Tensor,
    size: Sequence[int],
    shape: Sequence[int],
) -> Tensor | None:
    rois = as_array(sampling.rois)
    if not sampling.is_supported(source):
        return None
    if sampling.aligned and sampling.ratio <= 0 and (rois[:, 3:] < rois[:, 1:3]).any():
        return None  # torchvision's count of samples is then negative, which may be an error.
    if not math.isfinite(sum_of(source)):
        return None  # torchvision multiplies by weights of zero, which spreads NaN.
    with suppress(ValueError):
        return sampling.run(kernel, source, size, shape)
    return None


def _check_in_bounds(sampling: Sampling) -> None:
    """torchvision checks none of this, and would read or write outside the maps."""
    _, (images, _, height, width), _, scale, ratio, aligned = sampling
    rois = as_array(sampling.rois)
    index, sides = rois[:, 0], rois[:, 3:] * scale - rois[:, 1:3] * scale
    if aligned and ratio <= 0:
        index = index[~(sides <= 0).any(1)]  # An empty box takes no samples.
    if not ((index > -1) & (index < images)).all():  # It rounds towards zero.
        problem = f"boxes must start with an image index below {images}"
    elif height == 0 or width == 0:
        problem = f"input must have pixels, got shape {list(sampling.maps_shape)}"
    elif ratio > 0 and not (abs(sides if aligned else sides.clip(1)) < math.inf).all():
        problem = "boxes must be finite"  # Or else a sample's position is NaN.
    else:
        return
    raise ArgumentValueError(f"roi_align: {problem}")


@np.errstate(all="ignore")
def roi_align(
    x: Tensor, rois: Tensor, scale: float, rows: int, columns: int, ratio: int, aligned: bool
) -> Tensor | None:
    sampling = Sampling(rois, x.shape, (rows, columns), scale, ratio, aligned)
    if not sampling.is_well_formed(x):
        return None
    out = None
    if is_worth_summing(x, as_array(rois), scale, rows * columns, ratio):
        out = _run(sampling, fv.roi_align, x, sampling.bins, sampling.pooled_shape)
    if out is None:
        _check_in_bounds(sampling)
    return out


@np.errstate(all="ignore")
def roi_align_backward(
    grad: Tensor, rois: Tensor, scale: float, rows: int, columns: int, *shape_and_options: Any
) -> Tensor | None:
    *shape, ratio, aligned = shape_and_options
    sampling = Sampling(rois, shape, (rows, columns), scale, ratio, aligned)
    if not sampling.is_well_formed(grad) or grad.shape[2:] != sampling.bins:
        return None
    out = _run(sampling, fv.roi_align_backward, grad, shape, shape)
    if out is None:
        _check_in_bounds(sampling)
    return out
