"""NMS of every kind on upright boxes, and their overlaps."""

import math

import numpy as np
import torch
from torch import Tensor

import foveal as fv
from foveal.torch import _boxes
from foveal.torch._bridge import as_tensor, sum_of
from foveal.torch._mmcv._registry import call, extension

_NAIVE, _LINEAR = 0, 1
# Rows of the IoU matrix held at once, which keeps memory linear in the boxes.
_MATCH_BLOCK = 256


def _corners(boxes: Tensor, offset: int) -> Tensor:
    """With an offset of 1, a box includes its last row and column."""
    return boxes + boxes.new_tensor([0, 0, offset, offset]) if offset else boxes


def _comparable(boxes: Tensor, offset: int) -> Tensor:
    """mmcv keeps a non-finite box, which overlaps nothing. foveal does that for an empty one."""
    corners = _corners(boxes, offset)
    if math.isfinite(sum_of(corners)):
        return corners
    return corners.where(corners.isfinite().all(1, keepdim=True), 0)


def _inclusive(threshold: float, wide: bool) -> float:
    """The number that a float exceeds exactly if it is at least `threshold`."""
    kind = np.float64 if wide else np.float32
    return float(np.nextafter(kind(threshold), kind(-np.inf)))


def _is_wide(boxes: Tensor) -> bool:
    return _boxes.geometry_type(boxes) == torch.float64


def _ranks(scores: Tensor) -> Tensor:
    """torch sorts NaN first."""
    if math.isnan(sum_of(scores)):
        return scores.nan_to_num(math.inf, math.inf, -math.inf)
    return scores


@extension
def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    threshold = iou_threshold if _is_wide(boxes) else float(np.float32(iou_threshold))
    return _boxes.nms(_comparable(boxes, offset), _ranks(scores), threshold)


@extension
def nms_match(dets: Tensor, iou_threshold: float) -> list[list[int]]:
    """Each kept box, followed by those that it suppresses."""
    boxes, scores = _comparable(dets[:, :4], 0), _ranks(dets[:, 4])
    threshold = _inclusive(iou_threshold, _is_wide(boxes))
    boxes = boxes.to(_boxes.geometry_type(boxes))
    kept = _boxes.nms(boxes, scores, threshold)
    order = scores.argsort(descending=True, stable=True)
    groups, leaders = [[index] for index in kept.tolist()], boxes[kept]
    for block in order[~torch.isin(order, kept)].split(_MATCH_BLOCK):
        firsts = (call(fv.box_iou, boxes[block], leaders) > threshold).argmax(1)
        for index, first in zip(block.tolist(), firsts.tolist(), strict=True):
            groups[first].append(index)
    return groups


def _zero_overlapping(
    boxes: Tensor, scores: Tensor, threshold: float, min_score: float
) -> tuple[Tensor, Tensor]:
    """Soft-NMS's "naive" method, in which a suppressed box scores 0."""
    kept = _boxes.nms(boxes, scores, threshold)
    lowered = torch.zeros_like(scores).index_copy_(0, kept, scores[kept])
    lowered, order = lowered.sort(descending=True, stable=True)
    passes = lowered >= min_score
    return order[passes], lowered[passes]


@extension
def softnms(
    boxes: Tensor,
    scores: Tensor,
    dets: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    corners = _comparable(boxes, offset)
    if method == _NAIVE:
        threshold = _inclusive(iou_threshold, _is_wide(boxes))
        kept, lowered = _zero_overlapping(corners, scores, threshold, min_score)
    else:
        wide = _is_wide(boxes) or _is_wide(scores)
        results = call(
            fv.soft_nms,
            corners,
            scores,
            method="linear" if method == _LINEAR else "gaussian",
            sigma=1.0 if method == _LINEAR else sigma,
            iou_threshold=min(max(_inclusive(iou_threshold, wide), 0), 1),
            score_threshold=_inclusive(min_score, wide),
        )
        kept, lowered = map(as_tensor, results)
    if len(scores) and not len(kept):  # mmcv keeps the best box, whatever its score.
        lowered, kept = scores.topk(1)
    dets[: len(kept), :4] = boxes[kept]
    dets[: len(kept), 4] = lowered
    return kept


@extension
def bbox_overlaps(
    bboxes1: Tensor, bboxes2: Tensor, ious: Tensor, mode: int, aligned: bool, offset: int
) -> None:
    pair = _corners(bboxes1, offset), _corners(bboxes2, offset)
    options = {"overlap": "iof" if mode else "iou", "paired": bool(aligned)}
    if ious.is_floating_point():
        call(fv.box_iou, *pair, out=ious, **options)
    else:
        ious.copy_(as_tensor(call(fv.box_iou, *pair, **options)))
