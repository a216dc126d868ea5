"""Decoding of one YOLO head, without a preset."""

from collections.abc import Sequence
from typing import Any, Literal, overload

from foveal import _core
from foveal._types import Array, ArrayT

__all__ = ["yolo_box", "yolo_decode"]


@overload
def yolo_decode(
    x: ArrayT,
    grid: Array,
    stride: Array,
    anchor_grid: Array,
    *,
    offset: float = 0.0,
    logits: bool = False,
    return_max: Literal[False] = False,
    out: ArrayT | None = None,
    backend: str | None = None,
) -> ArrayT: ...
@overload
def yolo_decode(
    x: ArrayT,
    grid: Array,
    stride: Array,
    anchor_grid: Array,
    *,
    offset: float = 0.0,
    logits: bool = False,
    return_max: Literal[True],
    out: ArrayT | None = None,
    backend: str | None = None,
) -> tuple[ArrayT, ArrayT]: ...
def yolo_decode(
    x: Any,
    grid: Array,
    stride: Array,
    anchor_grid: Array,
    *,
    offset: float = 0.0,
    logits: bool = False,
    return_max: bool = False,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """The fused YOLOv5 decode, to (cx, cy, w, h, objectness, classes...).

        out[..., 0:2] = (2 * x[..., 0:2] - offset + grid) * stride
        out[..., 2:4] = (2 * x[..., 2:4]) ** 2 * anchor_grid
        out[..., 4:] = x[..., 4:]

    Args:
        x: Floats [..., F] with F >= 4, usually [N, A, H, W, 5 + classes].
        grid: Each cell's (column, row). It broadcasts against [..., 2], as do the next two.
        stride: Input pixels per cell.
        anchor_grid: Each anchor's (width, height) in input pixels.
        offset: 0.5 for an integer grid, or 0 for one that already includes the -0.5.
        logits: Applies the sigmoid to all of `x` first.
        return_max: Also returns max(abs(out)) from the same pass, as a 0-d float32 array
            (float64 for float64).
        out: An array for the result. It may be `x`.

    Returns:
        An array like `x`, or that and the maximum.
    """
    pair = _core.yolo_decode(x, grid, stride, anchor_grid, offset, logits, return_max, out, backend)
    return pair[0] if pair[1] is None else pair


def yolo_box(
    x: ArrayT,
    img_size: Array,
    anchors: Sequence[float] | Sequence[Sequence[float]],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    *,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
    out: tuple[ArrayT, ArrayT] | None = None,
    backend: str | None = None,
) -> tuple[ArrayT, ArrayT]:
    """Decodes one head of YOLOv3 or PP-YOLO, as `paddle.vision.ops.yolo_box` does.

    Args:
        x: Logits [N, A * (5 + C), H, W]: for each anchor, (tx, ty, tw, th, objectness, classes).
        img_size: [N, 2], rows of (height, width).
        anchors: The (width, height) of each of the A anchors in input pixels, flat or nested.
        class_num: C.
        conf_thresh: A row whose confidence is below this is all zeros.
        downsample_ratio: The head's stride.
        clip_bbox: Keeps x1, y1 >= 0, x2 <= width - 1 and y2 <= height - 1. NaN stays NaN.
        scale_x_y: Scales a box centre's offset from the centre of its cell.
        iou_aware: Whether `x` starts with A more channels, of IoU logits.
        iou_aware_factor: f in confidence = objectness ** (1 - f) * iou ** f.
        out: A pair of arrays for the boxes and the scores.

    Returns:
        Boxes [N, A * H * W, 4], as (x1, y1, x2, y2) in the images' pixels, and scores
        [N, A * H * W, C], both of the type of `x`. Rows run over anchors, then y, then x.
    """
    options = (clip_bbox, scale_x_y, iou_aware, iou_aware_factor, out, backend)
    return _core.yolo_box(x, img_size, anchors, class_num, conf_thresh, downsample_ratio, *options)
