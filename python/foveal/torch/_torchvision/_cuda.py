"""foveal's kernels under the schemas of torchvision's operators, for CUDA tensors.

Each gives a contiguous tensor from torch's allocator, or None for a call that stays with
torchvision. RoIAlign decides that without a look at the values, since torchvision's never waits for
the device, and programs capture it in graphs.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

import foveal as fv
from foveal.torch._bridge import as_array, execution_context
from foveal.torch._torchvision._calls import MAX_COORDINATE, Sampling, is_supported_nms

# Rough estimates of the sizes below which torchvision's call is over before foveal's has passed
# through Python.
MIN_NMS_BOXES = 1000
MIN_POOLED_ELEMENTS = 1 << 21


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor | None:
    if not is_supported_nms(boxes, scores, iou_threshold) or scores.shape[0] < MIN_NMS_BOXES:
        return None
    largest, best = torch.linalg.vector_norm(boxes, math.inf), scores.max()
    if not largest.item() < MAX_COORDINATE or math.isnan(best.item()):
        return None  # torchvision keeps a non-finite box, and ranks a NaN score first.
    # Unlike its CPU kernel, torchvision's CUDA kernel rounds the threshold, for any type of box.
    threshold = float(np.float32(iou_threshold))
    with execution_context(boxes):
        kept: Tensor = fv.nms(as_array(boxes), as_array(scores), threshold)
    return kept


def _takes(sampling: Sampling, source: Tensor) -> bool:
    if not (sampling.is_well_formed(source) and sampling.is_supported(source)):
        return False
    return math.prod(sampling.pooled_shape) >= MIN_POOLED_ELEMENTS


def roi_align(
    x: Tensor, rois: Tensor, scale: float, rows: int, columns: int, ratio: int, aligned: bool
) -> Tensor | None:
    sampling = Sampling(rois, x.shape, (rows, columns), scale, ratio, aligned)
    if not _takes(sampling, x):
        return None
    return sampling.run(fv.roi_align, x, sampling.bins, sampling.pooled_shape)


def roi_align_backward(
    grad: Tensor, rois: Tensor, scale: float, rows: int, columns: int, *shape_and_options: Any
) -> Tensor | None:
    *shape, ratio, aligned = shape_and_options
    sampling = Sampling(rois, shape, (rows, columns), scale, ratio, aligned)
    if not _takes(sampling, grad) or grad.shape != sampling.pooled_shape:
        return None
    return sampling.run(fv.roi_align_backward, grad, shape, shape)
