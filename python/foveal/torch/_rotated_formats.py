"""From torchvision's formats of rotated boxes to foveal's."""

import math

import torch
from torch import Tensor

from foveal._types import Array


def angle_of(degrees: Array) -> Array:
    """A box's angle for foveal, which turns the other way. For tensors and NumPy arrays."""
    # Half turns change no box. Taking them off is exact, and keeps the radians' rounding small.
    return (degrees - 180 * (degrees / 180).round()) * (-math.pi / 180)


def rotated_boxes(boxes: Tensor, fmt: str) -> Tensor:
    """Floats [..., 5] or [..., 8] as (cx, cy, w, h, angle)."""
    if fmt == "cxcywhr":
        return torch.cat([boxes[..., :4], angle_of(boxes[..., 4:])], dim=-1)
    if fmt == "xywhr":
        x, y, width, height, degrees = boxes.unbind(-1)
        turn = torch.deg2rad(-degrees)
    else:
        x, y, x2, y2, x3, y3 = boxes[..., :6].unbind(-1)
        width, height = torch.hypot(x2 - x, y2 - y), torch.hypot(x3 - x2, y3 - y2)
        turn = torch.atan2(y2 - y, x2 - x)
    # (x, y) is the corner that is top left before the turn.
    cos, sin = turn.cos(), turn.sin()
    centre = x + (width * cos - height * sin) / 2, y + (width * sin + height * cos) / 2
    return torch.stack([*centre, width, height, turn], dim=-1)
