import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor

import foveal as fv
from foveal._types import BoxFormat
from foveal.torch._arguments import ArgumentValueError, check_tensor, real
from foveal.torch._bridge import Allocator, as_array, as_tensor
from foveal.torch._operator import Operator, fx_leaf, operator
from foveal.torch._rotated_boxes import fake_kept_indices, rotated_overlaps
from foveal.torch._rotated_formats import rotated_boxes

__all__ = ["batched_nms", "box_iou", "clip_boxes_to_image", "nms"]

IouFormat: TypeAlias = Literal[BoxFormat, "cxcywhr", "xywhr", "xyxyxyxy"]
#: The number of fields in each format.
BOX_FORMATS = {"xyxy": 4, "xywh": 4, "cxcywh": 4, "cxcywhr": 5, "xywhr": 5, "xyxyxyxy": 8}


def geometry_type(boxes: Tensor) -> torch.dtype:
    """The type to compute in. float32 would round large integers."""
    is_narrow = boxes.is_floating_point() and boxes.dtype != torch.float64
    return torch.float32 if is_narrow else torch.float64


@operator("nms", waits=True)
def _nms(boxes: Tensor, scores: Tensor, classes: Tensor | None, iou_threshold: float) -> Tensor:
    if iou_threshold < 0 and boxes.shape[1:] == (4,):
        # Even disjoint boxes exceed this, so make all boxes identical. Non-finite ones become NaN.
        boxes, iou_threshold = boxes * 0.0 + boxes.new_tensor([0, 0, 1, 1]), 0
    threshold = min(iou_threshold, 1)
    kept = fv.nms(as_array(boxes), as_array(scores), threshold, classes=as_array(classes))
    return as_tensor(kept)


_nms.register_fake(fake_kept_indices)


@fx_leaf
def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """`torchvision.ops.nms`: the int64 indices of the boxes kept, by descending score.

    A box is suppressed when its IoU with a higher-scoring kept box exceeds `iou_threshold`. The
    lower index wins a tie. A NaN score or a non-finite box is dropped, and suppresses nothing.

    Args:
        boxes: [R, 4] of (x1, y1, x2, y2). float64 and integer boxes are compared in float64.
        scores: Floats [R].
    """
    check_tensor("nms", "boxes", boxes)
    check_tensor("nms", "scores", scores)
    return _nms(boxes.detach(), scores.detach(), None, real("nms", "iou_threshold", iou_threshold))


@fx_leaf
def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """`torchvision.ops.batched_nms`: `nms` within each group of boxes with equal `idxs` [R]."""
    check_tensor("batched_nms", "boxes", boxes)
    if boxes.dim() != 2 and boxes.numel() == 0:  # As from torch.tensor([]).
        return boxes.new_empty(0, dtype=torch.int64)
    check_tensor("batched_nms", "scores", scores)
    check_tensor("batched_nms", "idxs", idxs)
    # A compiler may not know the counts yet. The kernel checks them in any case.
    if not torch.compiler.is_compiling() and idxs.shape != scores.shape:
        raise ArgumentValueError(
            f"batched_nms: idxs must have the shape of scores, {list(scores.shape)}, "
            f"got {list(idxs.shape)}"
        )
    if idxs.is_floating_point():
        # Use the bits as class ids. Adding zero turns -0 into +0.
        idxs = (idxs.detach().double() + 0.0).view(torch.int64)
    threshold = real("batched_nms", "iou_threshold", iou_threshold)
    return _nms(boxes.detach(), scores.detach(), idxs.long(), threshold)


@operator("clip_boxes", lambda new, boxes, *_size: new(boxes, boxes.shape))
def _clip(out: Tensor, boxes: Tensor, height: int, width: int) -> None:
    rows, target = (boxes, out) if boxes.dim() > 1 else (boxes[None], out[None])
    fv.box_clip(as_array(rows), (height, width), inclusive=False, out=as_array(target))


_clip.register_autograd(
    lambda ctx, grad: (grad.masked_fill(*ctx.saved_tensors, 0), None, None),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(inputs[0] != output),
)


@fx_leaf
def clip_boxes_to_image(boxes: Tensor, size: Sequence[int]) -> Tensor:
    """`torchvision.ops.clip_boxes_to_image`: keeps x in [0, width] and y in [0, height].

    Args:
        boxes: [..., 4] of (x1, y1, x2, y2).
        size: (height, width).
    """
    check_tensor("clip_boxes_to_image", "boxes", boxes)
    if boxes.dim() == 0 or boxes.shape[-1] % 2 != 0:
        raise ArgumentValueError(
            f"clip_boxes_to_image: boxes must be [..., 4], got {list(boxes.shape)}"
        )
    if len(size) != 2:
        raise ValueError(f"clip_boxes_to_image: size must be (height, width), got {size}")
    height, width = size
    is_integer_size = all(isinstance(side, (int, torch.SymInt)) and side > 0 for side in size)
    if is_integer_size and boxes.is_floating_point() and boxes.shape[-1] % 4 == 0:
        return _clip(boxes, height, width)
    # torchvision also takes integer boxes, points, and sizes that are tensors or fractions.
    pairs = (boxes[..., 0::2].clamp(0, width), boxes[..., 1::2].clamp(0, height))
    return torch.stack(pairs, dim=-1).flatten(-2)


def _new_matrices(new: Allocator, boxes1: Tensor, boxes2: Tensor) -> Tensor:
    return new(boxes1, (*boxes1.shape[:-1], boxes2.shape[-2]))


@operator("box_iou", _new_matrices)
def _box_iou(out: Tensor, boxes1: Tensor, boxes2: Tensor) -> None:
    """Corners [B, M, 4] and [B, K, 4] to [B, M, K]. Or all three without B."""
    arrays = as_array(boxes1), as_array(boxes2), as_array(out)
    for first, second, target in [arrays] if out.dim() == 2 else zip(*arrays, strict=True):
        fv.box_iou(first, second, out=target)


def _box_iou_backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
    boxes1, boxes2 = ctx.saved_tensors
    one, other = boxes1.unsqueeze(-2), boxes2.unsqueeze(-3)
    ends = torch.minimum(one[..., 2:], other[..., 2:])
    common = (ends - torch.maximum(one[..., :2], other[..., :2])).clamp(min=0)
    sides1, sides2 = one[..., 2:] - one[..., :2], other[..., 2:] - other[..., :2]
    overlap = common[..., :1] * common[..., 1:]
    areas = sides1[..., :1] * sides1[..., 1:] + sides2[..., :1] * sides2[..., 1:]
    # The IoU is overlap / (areas - overlap), and constant where boxes are disjoint.
    intersects = overlap > 0
    union = torch.where(intersects, areas - overlap, 1)
    factor = torch.where(intersects, grad[..., None], 0) / union**2
    grad_common = factor * areas * common.flip(-1)

    def grad_corners(own: Tensor, counterpart: Tensor, sides: Tensor) -> Tensor:
        grad_sides = -factor * overlap * sides.flip(-1)
        # 1 where this box's edge bounds the overlap, 0 where the other's does, 0.5 on a tie.
        low = (1 + torch.sign(own[..., :2] - counterpart[..., :2])) / 2
        high = (1 + torch.sign(counterpart[..., 2:] - own[..., 2:])) / 2
        return torch.cat([-grad_sides - low * grad_common, grad_sides + high * grad_common], dim=-1)

    return grad_corners(one, other, sides1).sum(-2), grad_corners(other, one, sides2).sum(-3)


_box_iou.register_autograd(
    _box_iou_backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs)
)


def _corners(boxes: Tensor, dtype: torch.dtype, fmt: str) -> Tensor:
    if boxes.dtype != dtype:
        boxes = boxes.to(dtype)
    if fmt == "xyxy":
        return boxes
    point, sides = boxes[..., :2], boxes[..., 2:]
    ends = (point, point + sides) if fmt == "xywh" else (point - sides / 2, point + sides / 2)
    return torch.cat(ends, dim=-1)


def _broadcast_iou(iou: Operator, first: Tensor, second: Tensor, *options: Any) -> Tensor:
    if first.dim() == second.dim() == 2:
        return iou(first, second, *options)
    batch = torch.broadcast_shapes(first.shape[:-2], second.shape[:-2])
    first, second = (
        boxes.expand(*batch, -1, -1).reshape(math.prod(batch), *boxes.shape[-2:])
        for boxes in (first, second)
    )
    return iou(first, second, *options).view(*batch, first.shape[1], second.shape[1])


@fx_leaf
def box_iou(boxes1: Tensor, boxes2: Tensor, fmt: IouFormat = "xyxy") -> Tensor:
    """`torchvision.ops.box_iou`: the intersection over union of every pair of boxes.

    Args:
        boxes1: [..., M, F], where F is 4, or for rotated boxes 5 or 8.
        boxes2: [..., K, F]. The leading axes broadcast.
        fmt: "xyxy" (corners), "xywh" (corner and size) or "cxcywh" (centre and size). For rotated
            boxes, "xywhr" and "cxcywhr" add an angle in degrees, counter-clockwise on a screen, and
            "xyxyxyxy" is the four corners, clockwise.

    Returns:
        [..., M, K], in float64 if either input is, in torch's default type if both are integers,
        and else in float32. Integers are compared in float64. An empty or inverted box gives 0.
        As in torchvision, rotated boxes always give float32, and have no gradient.
    """
    if not isinstance(fmt, str) or fmt not in BOX_FORMATS:
        raise ValueError(f"box_iou: fmt must be one of {tuple(BOX_FORMATS)}, got {fmt!r}")
    fields = BOX_FORMATS[fmt]
    for name, boxes in (("boxes1", boxes1), ("boxes2", boxes2)):
        check_tensor("box_iou", name, boxes)
        if boxes.dim() < 2 or boxes.shape[-1] != fields:
            raise ArgumentValueError(
                f"box_iou: {name} must be [..., R, {fields}], got {list(boxes.shape)}"
            )
    wide = geometry_type(boxes2) if geometry_type(boxes1) == torch.float32 else torch.float64
    if fields > 4:
        first, second = (rotated_boxes(each.detach().to(wide), fmt) for each in (boxes1, boxes2))
        return _broadcast_iou(rotated_overlaps, first, second, "iou", False).float()
    iou = _broadcast_iou(_box_iou, _corners(boxes1, wide, fmt), _corners(boxes2, wide, fmt))
    if wide == torch.float32 or torch.float64 in (boxes1.dtype, boxes2.dtype):
        return iou
    has_floats = boxes1.is_floating_point() or boxes2.is_floating_point()
    return iou.to(torch.float32 if has_floats else torch.get_default_dtype())
