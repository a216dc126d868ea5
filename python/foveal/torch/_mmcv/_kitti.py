"""The overlaps in mmdet3d's KITTI metric, for which it has only a `numba.cuda` kernel."""

import sys

import numpy as np

import foveal as fv
from foveal._types import Array
from foveal.torch._mmcv._registry import WRAPPERS

_MODULE = "mmdet3d.evaluation.functional.kitti_utils.eval"
_IOU, _OF_QUERIES, _OF_BOXES, _AREA = -1, 0, 1, 2  # Its `criterion`.
_FOOTPRINT = [0, 2, 3, 5, 6]  # Of a box in the camera's frame.


def _bev_box_overlap(boxes: Array, qboxes: Array, criterion: int = _IOU) -> Array:
    """Its angles turn the other way."""
    a, b = (each.astype(np.float32) * np.array([1, 1, 1, 1, -1], "f4") for each in (boxes, qboxes))
    if criterion == _IOU:
        return fv.rotated.iou(a, b)
    if criterion == _OF_QUERIES:
        return fv.rotated.iou(b, a, overlap="iof").T.copy()
    shares = fv.rotated.iou(a, b, overlap="iof")
    return shares if criterion == _OF_BOXES else shares * (a[:, 2] * a[:, 3])[:, None]


def _d3_box_overlap(boxes: Array, qboxes: Array, criterion: int = _IOU) -> Array:
    overlaps = _bev_box_overlap(boxes[:, _FOOTPRINT], qboxes[:, _FOOTPRINT], _AREA)
    sys.modules[_MODULE].d3_box_overlap_kernel(boxes, qboxes, overlaps, criterion)
    return overlaps


WRAPPERS[_MODULE].update(bev_box_overlap=_bev_box_overlap, d3_box_overlap=_d3_box_overlap)
