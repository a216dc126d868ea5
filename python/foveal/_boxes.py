"""Box arithmetic. Integer boxes are treated as float64.

A result has the first array's type. It is computed in float64 if either array of boxes is float64,
and otherwise in float32.
"""

from collections.abc import Sequence
from numbers import Real
from typing import Any, cast

from foveal import _core
from foveal._ragged import Ragged, with_values
from foveal._types import Array, ArrayT, BoxFormat, Overlap

__all__ = ["box_clip", "box_convert", "box_decode", "box_encode", "box_iou"]


def _like(first: ArrayT, result: Array) -> ArrayT:
    """Wraps the result in a Ragged if `first` is one, unless it is a Ragged `out` already."""
    is_bare = isinstance(first, Ragged) and not isinstance(result, Ragged)
    return cast("ArrayT", with_values(cast("Any", first), result) if is_bare else result)


def _split_variances(operator: str, variances: Any) -> tuple[Sequence[float], Array | None]:
    """The four constant variances, and the per-prior array that overrides them, if any."""
    if (
        isinstance(variances, list | tuple)
        and [isinstance(v, Real) for v in variances] == [True] * 4
    ):
        return variances, None
    if variances is None:
        raise TypeError(f"{operator}: variances must be four numbers or an array, got None")
    return (1.0, 1.0, 1.0, 1.0), variances


def box_clip(
    boxes: ArrayT,
    im_info: Array,
    *,
    inclusive: bool = True,
    out: Array | None = None,
    backend: str | None = None,
) -> ArrayT:
    """Clips (x1, y1, x2, y2) boxes to their images. NaN stays NaN.

    Args:
        boxes: Floats or integers [R, 4], [R, K, 4] or [R, 4K]: a Ragged, or one image's array.
        im_info: One row per image: (height, width, scale) or (height, width). The image measures
            round(height / scale) by round(width / scale), with ties away from zero.
        inclusive: Clips to size - 1, as Paddle does. False clips to the size, like torchvision.
        out: An array for the result. It may be `boxes`.

    Returns:
        The clipped boxes in their own type, as a Ragged if `boxes` is one.
    """
    clipped = _core.box_clip(boxes, im_info, inclusive, out, backend)
    return _like(boxes, clipped) if isinstance(boxes, Ragged) else clipped


def box_iou(
    boxes1: ArrayT,
    boxes2: Array,
    *,
    box_format: BoxFormat = "xyxy",
    overlap: Overlap = "iou",
    paired: bool = False,
    out: ArrayT | None = None,
    backend: str | None = None,
) -> ArrayT:
    """The overlap of every pair of boxes.

    Args:
        boxes1: Floats or integers [M, 4].
        boxes2: Floats or integers [K, 4].
        overlap: The intersection is divided by the union ("iou"), by the smaller area ("ios"), or
            by the area of the box from `boxes1` ("iof").
        paired: Compares `boxes1[i]` with `boxes2[i]` alone.
        box_format: "xyxy" (corners), "xywh" (corner and size) or "cxcywh" (centre and size).

    Returns:
        [M, K], or [M] if paired, of the type of `boxes1`, or float64 for integers. An empty or
        inverted box gives 0, and a non-finite one NaN.
    """
    return _core.box_iou(boxes1, boxes2, box_format, overlap, paired, out, backend)


def box_convert(
    boxes: ArrayT,
    in_fmt: BoxFormat,
    out_fmt: BoxFormat,
    *,
    out: ArrayT | None = None,
    backend: str | None = None,
) -> ArrayT:
    """Converts boxes to another format.

    Args:
        boxes: Floats [..., 4], or a Ragged of them. Integers give float64.
        in_fmt: "xyxy" (corners), "xywh" (corner and size) or "cxcywh" (centre and size).
        out_fmt: One of the same formats.
        out: An array for the result. It may be `boxes`.
    """
    return _like(boxes, _core.box_convert(boxes, in_fmt, out_fmt, out, backend))


def box_encode(
    boxes: ArrayT,
    priors: Array,
    *,
    variances: Sequence[float] | Array = (1.0, 1.0, 1.0, 1.0),
    inclusive: bool = False,
    out: ArrayT | None = None,
    backend: str | None = None,
) -> ArrayT:
    """Encodes boxes as regression deltas (dx, dy, dw, dh), relative to priors (anchors).

    dx = (centre - prior's centre) / prior's width / variances[0], and
    dw = log |width / prior's width| / variances[2].

    Args:
        boxes: Floats [..., 4] of (x1, y1, x2, y2), or a Ragged of them. Integers give float64.
        priors: [..., 4], broadcast against `boxes`. Pass `boxes[:, None]` to get every pair.
        variances: Four numbers, the reciprocals of torchvision's weights, or an array [..., 4]
            that broadcasts too.
        inclusive: Adds 1 to each side, as Paddle does with `box_normalized=False`.
        out: An array for the result. It may be `boxes`.
    """
    split = _split_variances("box_encode", variances)
    return _like(boxes, _core.box_encode(boxes, priors, *split, inclusive, out, backend))


def box_decode(
    deltas: ArrayT,
    priors: Array,
    *,
    variances: Sequence[float] | Array = (1.0, 1.0, 1.0, 1.0),
    inclusive: bool = False,
    max_log_scale: float | None = None,
    out: ArrayT | None = None,
    backend: str | None = None,
) -> ArrayT:
    """Applies deltas to priors, giving boxes (x1, y1, x2, y2): the inverse of `box_encode`.

    Args:
        deltas: Floats [..., 4] of (dx, dy, dw, dh), or a Ragged of them.
        priors: Floats or integers [..., 4] of (x1, y1, x2, y2), which broadcast against `deltas`.
        variances: As in `box_encode`.
        inclusive: As in `box_encode`. As in Paddle, a round trip then moves a box by -0.5.
        max_log_scale: Caps the scaled dw and dh before exp. torchvision uses log(1000 / 16).
        out: An array for the result. It may be `deltas`.
    """
    split = _split_variances("box_decode", variances)
    boxes = _core.box_decode(deltas, priors, *split, inclusive, max_log_scale, out, backend)
    return _like(deltas, boxes)
