"""Which calls of torchvision's operators foveal can take, as far as shapes and types tell."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from foveal.torch._bridge import as_array, execution_context, resizable_result
from foveal.torch._roi_align import sampling_options

# torchvision rejects other types, or rounds float16 after every step.
_SUPPORTED_TYPES = (torch.float32, torch.float64)
_MAX_SAMPLING_RATIO = 1024
#: Above this, a sum of two boxes' areas may overflow float32.
MAX_COORDINATE = 1e18


def is_supported_nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> bool:
    if boxes.dtype not in _SUPPORTED_TYPES or scores.dtype != boxes.dtype:
        return False
    if scores.device != boxes.device or scores.dim() != 1 or not 0 <= iou_threshold <= 1:
        return False
    return boxes.shape == (scores.shape[0], 4) and scores.shape[0] > 0


def is_supported_rotated_iou(boxes1: Tensor, boxes2: Tensor) -> bool:
    if boxes1.dtype not in _SUPPORTED_TYPES or boxes2.dtype != boxes1.dtype:
        return False
    return all(each.shape[1:] == (5,) and each.shape[0] > 0 for each in (boxes1, boxes2))


class Sampling(NamedTuple):
    """The arguments that RoIAlign's forward and backward share."""

    rois: Tensor
    maps_shape: Sequence[int]
    bins: tuple[int, int]
    scale: float
    ratio: int
    aligned: bool

    @property
    def pooled_shape(self) -> tuple[int, ...]:
        return self.rois.shape[0], self.maps_shape[1], *self.bins

    def is_well_formed(self, source: Tensor) -> bool:
        """Whether there is work to do, on arguments that torchvision accepts."""
        rois = self.rois
        if source.dim() != 4 or rois.shape[1:] != (5,) or rois.device != source.device:
            return False
        if rois.dtype != source.dtype or source.dtype not in (*_SUPPORTED_TYPES, torch.float16):
            return False
        return min(self.pooled_shape) > 0 and min(self.maps_shape) >= 0

    def is_supported(self, source: Tensor) -> bool:
        """For a call that is well formed."""
        has_options = 0 < self.scale < math.inf and self.ratio <= _MAX_SAMPLING_RATIO
        return has_options and source.dtype in _SUPPORTED_TYPES and 0 not in self.maps_shape

    def run(
        self, kernel: Callable[..., Any], source: Tensor, size: Sequence[int], shape: Sequence[int]
    ) -> Tensor:
        out = resizable_result(source, shape)
        options = sampling_options(self.scale, self.ratio, self.aligned)
        with execution_context(source):
            kernel(as_array(source), as_array(self.rois), size, out=as_array(out), **options)
        return out
