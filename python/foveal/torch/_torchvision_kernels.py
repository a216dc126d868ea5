"""foveal's kernels under the schemas of torchvision's operators.

Each gives what torchvision's kernel would: the same indices, or floats that differ only by
rounding, in a contiguous tensor from torch's allocator. Otherwise it returns None, and torchvision
gives its own result or error.

On the host, NumPy does the checks. torch's operators would start OpenMP, which hangs after a fork.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import foveal as fv
from foveal._types import Array
from foveal.torch._arguments import ArgumentValueError
from foveal.torch._bridge import as_array, as_tensor, execution_context, resizable_result, sum_of
from foveal.torch._roi_align import sampling_options

# torchvision rejects other types, or rounds float16 after every step.
_SUPPORTED_TYPES = (torch.float32, torch.float64)
# Above this, a sum of two boxes' areas may overflow float32.
_MAX_COORDINATE = 1e18
# Each RoIAlign call first sums the map, to find non-finite values. These rough estimates decide
# when that pass costs more than foveal saves. They are the elements summed in the time of one of
# torchvision's bilinear samples, and in the time of a call's fixed overhead.
_ELEMENTS_SUMMED_PER_SAMPLE = 16
_ELEMENTS_SUMMED_PER_CALL = 1 << 18


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor | None:
    if boxes.dtype not in _SUPPORTED_TYPES or scores.dtype != boxes.dtype:
        return None
    if scores.device != boxes.device or (boxes.dim(), scores.dim()) != (2, 1):
        return None
    if boxes.numel() == 0 or scores.numel() == 0:
        return None
    corners, values = as_array(boxes), as_array(scores)
    if not abs(corners).max() < _MAX_COORDINATE or math.isnan(values.max()):
        return None  # torchvision keeps a non-finite box, and ranks a NaN score first.
    with suppress(ValueError), execution_context(boxes):
        return as_tensor(fv.nms(corners, values, iou_threshold))
    return None


def _is_worth_summing(x: Tensor, rois: Array, scale: float, bins: int, ratio: int) -> bool:
    """Whether torchvision's work on these boxes outweighs a pass over the whole of `x`."""
    if x.numel() <= _ELEMENTS_SUMMED_PER_CALL:
        return True
    samples: float = len(rois) * bins * max(ratio, 1) ** 2
    if ratio <= 0:
        samples += float(abs(((rois[:, 3:] - rois[:, 1:3]) * scale).prod(1)).sum())
    return x.numel() <= samples * x.shape[1] * _ELEMENTS_SUMMED_PER_SAMPLE


class _Sampling(NamedTuple):
    """The arguments that RoIAlign's forward and backward share."""

    rois: Tensor
    maps_shape: Sequence[int]
    bins: tuple[int, int]
    scale: float
    ratio: int
    aligned: bool

    def is_well_formed(self, source: Tensor) -> bool:
        """Whether there is work to do, on arguments that torchvision accepts."""
        rois = self.rois
        if source.dim() != 4 or rois.shape[1:] != (5,) or rois.device != source.device:
            return False
        if rois.dtype != source.dtype or source.dtype not in (*_SUPPORTED_TYPES, torch.float16):
            return False
        return min(len(rois), self.maps_shape[1], *self.bins) > 0 and min(self.maps_shape) >= 0

    def run(
        self, kernel: Callable[..., Any], source: Tensor, size: Sequence[int], shape: Sequence[int]
    ) -> Tensor | None:
        rois = as_array(self.rois)
        if source.dtype not in _SUPPORTED_TYPES or 0 in self.maps_shape:
            return None
        if self.aligned and self.ratio <= 0 and (rois[:, 3:] < rois[:, 1:3]).any():
            return None  # torchvision's count of samples is then negative, which may be an error.
        if not math.isfinite(sum_of(source)):
            return None  # torchvision multiplies by weights of zero, which spreads NaN.
        out = resizable_result(source, shape)
        options = sampling_options(self.scale, self.ratio, self.aligned)
        with suppress(ValueError), execution_context(source):
            kernel(as_array(source), rois, size, out=as_array(out), **options)
            return out
        return None

    def check_in_bounds(self) -> None:
        """torchvision checks none of this, and would read or write outside the maps."""
        images, _, height, width = self.maps_shape
        rois = as_array(self.rois)
        index, sides = rois[:, 0], rois[:, 3:] * self.scale - rois[:, 1:3] * self.scale
        if self.aligned and self.ratio <= 0:
            index = index[~(sides <= 0).any(1)]  # An empty box takes no samples.
        if not ((index > -1) & (index < images)).all():  # It rounds towards zero.
            problem = f"boxes must start with an image index below {images}"
        elif height == 0 or width == 0:
            problem = f"input must have pixels, got shape {list(self.maps_shape)}"
        elif (
            self.ratio > 0 and not (abs(sides if self.aligned else sides.clip(1)) < math.inf).all()
        ):
            problem = "boxes must be finite"  # Or else a sample's position is NaN.
        else:
            return
        raise ArgumentValueError(f"roi_align: {problem}")


@np.errstate(all="ignore")
def roi_align(
    x: Tensor, rois: Tensor, scale: float, rows: int, columns: int, ratio: int, aligned: bool
) -> Tensor | None:
    bins = (rows, columns)
    sampling = _Sampling(rois, x.shape, bins, scale, ratio, aligned)
    if not sampling.is_well_formed(x):
        return None
    out = None
    if _is_worth_summing(x, as_array(rois), scale, rows * columns, ratio):
        out = sampling.run(fv.roi_align, x, bins, (len(rois), x.shape[1], *bins))
    if out is None:
        sampling.check_in_bounds()
    return out


@np.errstate(all="ignore")
def roi_align_backward(
    grad: Tensor, rois: Tensor, scale: float, rows: int, columns: int, *shape_and_options: Any
) -> Tensor | None:
    *shape, ratio, aligned = shape_and_options
    sampling = _Sampling(rois, shape, (rows, columns), scale, ratio, aligned)
    if not sampling.is_well_formed(grad) or grad.shape[2:] != sampling.bins:
        return None
    out = sampling.run(fv.roi_align_backward, grad, shape, shape)
    if out is None:
        sampling.check_in_bounds()
    return out


#: By the name of torchvision's operator.
KERNELS: dict[str, Callable[..., Tensor | None]] = {
    "nms": nms,
    "roi_align": roi_align,
    "_roi_align_backward": roi_align_backward,
}
