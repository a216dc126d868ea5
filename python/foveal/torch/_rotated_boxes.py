"""IoU and NMS of rotated and 3D boxes, in the array API's conventions."""

from typing import Any, Literal

import torch
from torch import Tensor

import foveal as fv
from foveal.torch._arguments import ArgumentValueError, check_tensor, real
from foveal.torch._bridge import Allocator, as_array, as_tensor
from foveal.torch._operator import fx_leaf, operator

__all__ = ["boxes3d_iou", "boxes3d_nms", "rotated_iou", "rotated_nms"]


def _new_overlaps(new: Allocator, a: Tensor, b: Tensor, _option: Any, paired: bool) -> Tensor:
    return new(a, a.shape[:-1] if paired else (*a.shape[:-1], b.shape[-2]))


@operator("rotated_iou", _new_overlaps)
def rotated_overlaps(out: Tensor, a: Tensor, b: Tensor, overlap: str, paired: bool) -> None:
    """`a` and `b` may share a leading batch axis, for `box_iou`."""
    arrays = as_array(a), as_array(b), as_array(out)
    for first, second, target in [arrays] if a.dim() == 2 else zip(*arrays, strict=True):
        fv.rotated.iou(first, second, overlap=overlap, paired=paired, out=target)  # type: ignore[arg-type]


@operator("boxes3d_iou", _new_overlaps)
def _boxes3d_iou(out: Tensor, a: Tensor, b: Tensor, bev: bool, paired: bool) -> None:
    fv.boxes3d.iou(as_array(a), as_array(b), bev=bev, paired=paired, out=as_array(out))


@operator("rotated_nms", waits=True)
def _rotated_nms(
    boxes: Tensor, scores: Tensor, classes: Tensor | None, iou_threshold: float
) -> Tensor:
    arguments = as_array(boxes), as_array(scores), iou_threshold
    return as_tensor(fv.rotated.nms(*arguments, classes=as_array(classes)))


@operator("boxes3d_nms", waits=True)
def _boxes3d_nms(
    boxes: Tensor, scores: Tensor, classes: Tensor | None, iou_threshold: float, bev: bool
) -> Tensor:
    arguments = as_array(boxes), as_array(scores), iou_threshold
    return as_tensor(fv.boxes3d.nms(*arguments, bev=bev, classes=as_array(classes)))


def fake_kept_indices(boxes: Tensor, *_others: Any) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


_rotated_nms.register_fake(fake_kept_indices)
_boxes3d_nms.register_fake(fake_kept_indices)


def _checked_boxes(caller: str, name: str, boxes: Tensor, fields: int) -> Tensor:
    check_tensor(caller, name, boxes)
    if boxes.dim() != 2 or boxes.shape[1] != fields:
        raise ArgumentValueError(f"{caller}: {name} must be [R, {fields}], got {list(boxes.shape)}")
    return boxes.detach() if boxes.is_floating_point() else boxes.double()


def _checked_candidates(
    caller: str, fields: int, boxes: Tensor, scores: Tensor, classes: Tensor | None, threshold: Any
) -> tuple[Any, ...]:
    boxes = _checked_boxes(caller, "boxes", boxes, fields)
    check_tensor(caller, "scores", scores)
    if classes is not None:
        check_tensor(caller, "classes", classes)
    return boxes, scores.detach(), classes, real(caller, "iou_threshold", threshold)


@fx_leaf
def rotated_iou(
    a: Tensor, b: Tensor, *, overlap: Literal["iou", "ios", "iof"] = "iou", paired: bool = False
) -> Tensor:
    """`foveal.rotated.iou` of [M, 5] and [K, 5]: [M, K], or [M] if paired. It has no gradient."""
    a, b = _checked_boxes("rotated_iou", "a", a, 5), _checked_boxes("rotated_iou", "b", b, 5)
    return rotated_overlaps(a, b, overlap, paired)


@fx_leaf
def boxes3d_iou(a: Tensor, b: Tensor, *, bev: bool = False, paired: bool = False) -> Tensor:
    """`foveal.boxes3d.iou` of [M, 7] and [K, 7]: [M, K], or [M] if paired. It has no gradient."""
    a, b = _checked_boxes("boxes3d_iou", "a", a, 7), _checked_boxes("boxes3d_iou", "b", b, 7)
    return _boxes3d_iou(a, b, bev, paired)


@fx_leaf
def rotated_nms(
    boxes: Tensor, scores: Tensor, iou_threshold: float, *, classes: Tensor | None = None
) -> Tensor:
    """`foveal.rotated.nms` of [R, 5]: the int64 indices of the boxes kept, by descending score."""
    candidates = _checked_candidates("rotated_nms", 5, boxes, scores, classes, iou_threshold)
    return _rotated_nms(*candidates)


@fx_leaf
def boxes3d_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    *,
    bev: bool = True,
    classes: Tensor | None = None,
) -> Tensor:
    """`foveal.boxes3d.nms` of [R, 7]: the int64 indices of the boxes kept, by descending score."""
    candidates = _checked_candidates("boxes3d_nms", 7, boxes, scores, classes, iou_threshold)
    return _boxes3d_nms(*candidates, bev)
