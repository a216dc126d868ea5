import math
from typing import Any, cast

import torch
from torch import Tensor

import foveal as fv
from foveal._types import BoxFormat
from foveal.torch._arguments import ArgumentValueError, check_tensor
from foveal.torch._boxes import BOX_FORMATS
from foveal.torch._bridge import as_array
from foveal.torch._operator import fx_leaf, operator

__all__ = ["box_convert"]


@operator("box_convert", lambda new, boxes, *_formats: new(boxes, boxes.shape))
def _convert(out: Tensor, boxes: Tensor, in_fmt: str, out_fmt: str) -> None:
    formats = cast("tuple[BoxFormat, BoxFormat]", (in_fmt, out_fmt))
    fv.box_convert(as_array(boxes), *formats, out=as_array(out))


def _convert_backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
    """The transpose of a linear map, by way of the gradients of the first corner and the size."""
    in_fmt, out_fmt = ctx.formats
    corner, size = grad[..., :2], grad[..., 2:]
    if out_fmt == "xyxy":
        corner = corner + size
    elif out_fmt == "cxcywh":
        size = size + corner / 2
    if in_fmt == "xyxy":
        corner = corner - size
    elif in_fmt == "cxcywh":
        size = size - corner / 2
    return torch.cat([corner, size], dim=-1), None, None


def _save_formats(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.formats = inputs[1:]


_convert.register_autograd(_convert_backward, setup_context=_save_formats)


def _convert_upright(boxes: Tensor, in_fmt: str, out_fmt: str) -> Tensor:
    if boxes.is_floating_point():
        return _convert(boxes, in_fmt, out_fmt)
    if "cxcywh" in (in_fmt, out_fmt):
        return _convert(boxes.to(torch.get_default_dtype()), in_fmt, out_fmt)
    corner, rest = boxes[..., :2], boxes[..., 2:]
    return torch.cat([corner, rest + corner if out_fmt == "xyxy" else rest - corner], dim=-1)


def _rotated_fields(boxes: Tensor, in_fmt: str, out_fmt: str) -> list[Tensor]:
    """One of the two formats is "xywhr", whose (x, y) is the top left corner before the turn."""
    if in_fmt == "xyxyxyxy":
        x, y, x2, y2, x3, y3 = boxes[..., :6].unbind(-1)
        right, up = x2 - x, y - y2
        degrees = torch.atan2(up, right) * 180 / math.pi
        return [x, y, torch.hypot(right, up), torch.hypot(x3 - x2, y3 - y2), degrees]
    x, y, width, height, degrees = boxes.unbind(-1)
    turn = degrees * math.pi / 180
    cos, sin = turn.cos(), turn.sin()
    if out_fmt == "xyxyxyxy":
        x2, y2, down_x, down_y = x + width * cos, y - width * sin, height * sin, height * cos
        return [x, y, x2, y2, x2 + down_x, y2 + down_y, x + down_x, y + down_y]
    half = 0.5 if out_fmt == "cxcywhr" else -0.5
    along, down = half * width, half * height
    return [x + along * cos + down * sin, y - along * sin + down * cos, width, height, degrees]


def _convert_rotated(boxes: Tensor, in_fmt: str, out_fmt: str) -> Tensor:
    dtype = boxes.dtype
    if not dtype.is_floating_point:
        boxes = boxes.to(torch.get_default_dtype())
    elif dtype != torch.float64:
        boxes = boxes.float()
    for source, target in ((in_fmt, "xywhr"), ("xywhr", out_fmt)):
        if source != target:
            boxes = torch.stack(_rotated_fields(boxes, source, target), dim=-1)
            if not dtype.is_floating_point:  # torchvision rounds after each of the steps.
                boxes = boxes.round()
    return boxes.to(dtype)


@fx_leaf
def box_convert(boxes: Tensor, in_fmt: str, out_fmt: str) -> Tensor:
    """`torchvision.ops.box_convert`: converts between upright formats, or between rotated ones.

    Args:
        boxes: [..., F], where F is 4, or for rotated boxes 5 or 8.
        in_fmt: One of the formats of `box_iou`, as is `out_fmt`.

    Returns:
        A new tensor of the same type. Integers give torch's default type if one format is "cxcywh",
        and are rounded if they are rotated.
    """
    for name, fmt in (("in_fmt", in_fmt), ("out_fmt", out_fmt)):
        if not isinstance(fmt, str) or fmt not in BOX_FORMATS:
            raise ValueError(
                f"box_convert: {name} must be one of {tuple(BOX_FORMATS)}, got {fmt!r}"
            )
    check_tensor("box_convert", "boxes", boxes)
    if in_fmt == out_fmt:
        return boxes.clone()
    fields = BOX_FORMATS[in_fmt]
    if (fields == 4) != (BOX_FORMATS[out_fmt] == 4):
        raise NotImplementedError(
            "box_convert: in_fmt and out_fmt must both be upright or both be rotated, "
            f"got {in_fmt!r} and {out_fmt!r}"
        )
    if boxes.dim() == 0 or boxes.shape[-1] != fields:
        raise ArgumentValueError(
            f"box_convert: boxes must be [..., {fields}], got {list(boxes.shape)}"
        )
    return (_convert_upright if fields == 4 else _convert_rotated)(boxes, in_fmt, out_fmt)
