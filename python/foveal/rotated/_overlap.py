from typing import Literal

from foveal import _core
from foveal._nms import NmsOverlap, kept_indices
from foveal._types import Array, ArrayT

__all__ = ["iou", "nms"]


def iou(
    a: ArrayT,
    b: Array,
    *,
    overlap: Literal["iou", "ios", "iof"] = "iou",
    paired: bool = False,
    out: ArrayT | None = None,
    backend: str | None = None,
) -> ArrayT:
    """The overlap of every pair of rotated boxes.

    Args:
        a: Floats or integers [M, 5].
        b: Floats or integers [K, 5].
        overlap: The intersection is divided by the union ("iou"), by the smaller area ("ios"), or
            by the area of the box from `a` ("iof").
        paired: Compares `a[i]` with `b[i]` alone.

    Returns:
        [M, K], or [M] if paired, of the type of `a`, or float64 for integers. A box with a side
        that is not positive gives 0, and a non-finite one NaN.
    """
    return _core.rotated_iou(a, b, overlap, paired, out, backend)


def nms(
    boxes: ArrayT,
    scores: Array,
    iou_threshold: float,
    *,
    classes: Array | None = None,
    score_threshold: float | None = None,
    max_detections: int | None = None,
    overlap: NmsOverlap = "iou",
    backend: str | None = None,
) -> ArrayT:
    """`foveal.nms` of rotated boxes: [R, 5], or a Ragged of them with one item per image."""
    options = (iou_threshold, classes, score_threshold, max_detections, overlap)
    return kept_indices(*_core.rotated_nms(boxes, scores, *options, backend))
