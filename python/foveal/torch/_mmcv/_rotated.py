"""Overlaps and NMS of rotated boxes and of 3D boxes' footprints, and rotated RoIAlign."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

import foveal as fv
from foveal.torch import _boxes
from foveal.torch._mmcv._nms import _inclusive
from foveal.torch._mmcv._registry import call, extension
from foveal.torch._roi_align import sampling_options
from foveal.torch._rotated_boxes import rotated_iou, rotated_nms

_FOOTPRINT = [0, 1, 3, 4, 6]
# Two rectangles meet in at most an octagon, and the first vertex is listed twice.
_POLYGON_LENGTH = 9


def _outlines(boxes: Tensor) -> Tensor:
    """mmcv reads five columns, and takes two negative sides for a half turn."""
    sides = boxes[:, 2:4]
    sides = sides.where((sides >= 0).any(1, keepdim=True), -sides)
    return torch.cat([boxes[:, :2], sides, boxes[:, 4:5]], dim=1)


def _kept_in_order(nms: Any, boxes: Tensor, threshold: float) -> Tensor:
    """For sorted boxes. mmcv keeps a non-finite one, as foveal does an empty one."""
    finite = boxes.where(boxes.isfinite().all(1, keepdim=True), 0)
    if threshold < 0:  # Even disjoint boxes exceed it.
        return torch.arange(min(len(boxes), 1), device="cpu")
    return nms(finite, boxes.new_zeros(len(boxes), dtype=torch.float32), min(threshold, 1))


@extension
def box_iou_rotated(
    boxes1: Tensor, boxes2: Tensor, ious: Tensor, mode_flag: int, aligned: bool
) -> None:
    if ious.numel():
        target = ious if aligned else ious.view(len(boxes1), len(boxes2))
        options = {"overlap": "iof" if mode_flag else "iou", "paired": bool(aligned)}
        call(fv.rotated.iou, _outlines(boxes1), _outlines(boxes2), out=target, **options)


@extension
def nms_rotated(
    dets: Tensor,
    scores: Tensor,
    order: Tensor,
    dets_sorted: Tensor,
    labels: Tensor,
    iou_threshold: float,
    multi_label: bool,
) -> Tensor:
    """mmcv's kernels ignore the labels, and on a CPU also suppress at the threshold itself."""
    threshold = _inclusive(float(np.float32(iou_threshold)), dets.dtype == torch.float64)
    return order[_kept_in_order(rotated_nms, _outlines(dets_sorted), threshold)]


@extension
def iou3d_boxes_overlap_bev_forward(boxes_a: Tensor, boxes_b: Tensor, ans_overlap: Tensor) -> None:
    """The areas of the intersections."""
    a, b = _outlines(boxes_a[:, _FOOTPRINT]), _outlines(boxes_b[:, _FOOTPRINT])
    iou = rotated_iou(a, b)
    areas = a[:, 2:4].prod(1, keepdim=True) + b[:, 2:4].prod(1)
    ans_overlap.copy_(areas * iou / (1 + iou))


def _report(kept: Tensor, keep: Tensor, keep_num: Tensor) -> None:
    keep[: len(kept)] = kept
    keep_num.fill_(len(kept))


@extension
def iou3d_nms3d_forward(
    boxes: Tensor, keep: Tensor, keep_num: Tensor, nms_overlap_thresh: float
) -> None:
    footprints = _outlines(boxes[:, _FOOTPRINT])
    _report(_kept_in_order(rotated_nms, footprints, nms_overlap_thresh), keep, keep_num)


@extension
def iou3d_nms3d_normal_forward(
    boxes: Tensor, keep: Tensor, keep_num: Tensor, nms_overlap_thresh: float
) -> None:
    """As if every yaw were 0."""
    centres, halves = boxes[:, :2], boxes[:, 3:5] / 2
    corners = torch.cat([centres - halves, centres + halves], dim=1)
    _report(_kept_in_order(_boxes.nms, corners, nms_overlap_thresh), keep, keep_num)


@extension
def diff_iou_rotated_sort_vertices_forward(
    vertices: Tensor, mask: Tensor, num_valid: Tensor
) -> Tensor:
    """Each polygon's valid vertices in order about the origin, padded with its first.

    Repeats add nothing to the shoelace formula, so they stay. Nearly equal boxes have so many that
    the result is longer than mmcv's nine.
    """
    length = max(_POLYGON_LENGTH, int(num_valid.max()) + 1 if num_valid.numel() else 0)
    angles = torch.atan2(vertices[..., 1], vertices[..., 0]).remainder(math.tau)
    order = angles.masked_fill(~mask, math.inf).argsort(dim=-1, stable=True)
    places = torch.arange(length, device="cpu")
    return order.gather(-1, places.where(places < num_valid[..., None], 0)).int()


def _rois(rois: Tensor, scale: float, aligned: bool, clockwise: bool) -> Tensor:
    """Unaligned, mmcv widens a box to one pixel about its centre."""
    sides = rois[:, 3:5] if aligned else rois[:, 3:5].clamp(min=1 / scale)
    return torch.cat([rois[:, :3], sides, rois[:, 5:] if clockwise else -rois[:, 5:]], dim=1)


@extension
def roi_align_rotated_forward(
    input: Tensor,
    rois: Tensor,
    output: Tensor,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    clockwise: bool,
) -> None:
    boxes = _rois(rois, spatial_scale, aligned, clockwise)
    options = sampling_options(spatial_scale, sampling_ratio, bool(aligned))
    call(fv.rotated.roi_align, input, boxes, (pooled_height, pooled_width), out=output, **options)


@extension
def roi_align_rotated_backward(
    grad_output: Tensor,
    rois: Tensor,
    grad_input: Tensor,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    clockwise: bool,
) -> None:
    boxes = _rois(rois, spatial_scale, aligned, clockwise)
    options = sampling_options(spatial_scale, sampling_ratio, bool(aligned))
    grad = grad_output.to(grad_input.dtype)  # mmcv gives that the type of the RoIs.
    call(fv.rotated.roi_align_backward, grad, boxes, grad_input.shape, out=grad_input, **options)
