from typing import Any, overload

from foveal import _core
from foveal._ragged import Ragged, trusted_ragged
from foveal._types import Array, ArrayT, BoxFormat

__all__ = ["nms", "nms_padded"]


@overload
def nms(
    boxes: Ragged[ArrayT],
    scores: Array,
    iou_threshold: float,
    *,
    classes: Array | None = None,
    score_threshold: float | None = None,
    max_detections: int | None = None,
    box_format: BoxFormat = "xyxy",
    backend: str | None = None,
) -> Ragged[ArrayT]: ...
@overload
def nms(
    boxes: ArrayT,
    scores: Array,
    iou_threshold: float,
    *,
    classes: Array | None = None,
    score_threshold: float | None = None,
    max_detections: int | None = None,
    box_format: BoxFormat = "xyxy",
    backend: str | None = None,
) -> ArrayT: ...
def nms(
    boxes: Any,
    scores: Array,
    iou_threshold: float,
    *,
    classes: Array | None = None,
    score_threshold: float | None = None,
    max_detections: int | None = None,
    box_format: BoxFormat = "xyxy",
    backend: str | None = None,
) -> Any:
    """Greedy non-maximum suppression.

    A NaN score or a non-finite box is dropped and suppresses nothing. Inverted and empty boxes
    overlap nothing.

    Args:
        boxes: [R, 4], or a Ragged of them with one item an image. IoUs are float64 for float64
            and integer boxes, and else float32.
        scores: [R]; with ragged boxes, also a Ragged with their offsets.
        iou_threshold: A box is dropped when its IoU with a better kept box is above this.
        classes: Whole numbers, shaped like `scores`. Classes do not suppress each other.
        score_threshold: Only scores above this take part.
        max_detections: Stops after this many boxes in an image.
        box_format: "xyxy" (corners), "xywh" (corner and size) or "cxcywh" (centre and size).
        backend: Forces a backend.

    Returns:
        int64 indices by falling score, the lower index first on ties. For ragged boxes, a Ragged
        whose item `i` indexes `boxes[i]`.
    """
    kept, offsets = _core.nms(
        boxes, scores, iou_threshold, classes, score_threshold, max_detections, box_format, backend
    )
    return kept if offsets is None else trusted_ragged(kept, offsets)


def nms_padded(
    boxes: Ragged[Any] | Array,
    scores: Array,
    iou_threshold: float,
    *,
    max_detections: int,
    classes: Array | None = None,
    score_threshold: float | None = None,
    box_format: BoxFormat = "xyxy",
    out: tuple[Array, Array] | None = None,
    backend: str | None = None,
) -> tuple[Array, Array]:
    """`nms` with results of a fixed size: it does not wait for a GPU, so a graph can capture it.

    The arguments are those of `nms`, and `out` is where to write both results. Plain boxes are a
    batch of one image.

    Returns:
        Indices [N, max_detections], each image's kept boxes and then -1, and counts [N]: int64.
    """
    if out is not None and not (isinstance(out, tuple) and len(out) == 2):
        raise TypeError(f"nms_padded: out must be (indices, counts), got {type(out).__name__}")
    options = (iou_threshold, classes, score_threshold, max_detections, box_format)
    padded = _core.nms_padded(boxes, scores, *options, out, backend)
    return padded if out is None else out
