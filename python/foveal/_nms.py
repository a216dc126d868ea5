from typing import Any, Literal, TypeAlias, cast

from foveal import _core
from foveal._ragged import Ragged, trusted_ragged
from foveal._types import Array, ArrayT, BoxFormat

__all__ = ["nms", "nms_padded"]

NmsOverlap: TypeAlias = Literal["iou", "ios"]


def kept_indices(kept: ArrayT, offsets: Any) -> ArrayT:
    """The result of any kind of NMS, which is ragged if it has offsets."""
    return kept if offsets is None else cast("ArrayT", trusted_ragged(kept, offsets))


def nms(
    boxes: ArrayT,
    scores: Array,
    iou_threshold: float,
    *,
    classes: Array | None = None,
    score_threshold: float | None = None,
    max_detections: int | None = None,
    box_format: BoxFormat = "xyxy",
    overlap: NmsOverlap = "iou",
    backend: str | None = None,
) -> ArrayT:
    """Greedy non-maximum suppression.

    A NaN score or a non-finite box is dropped and suppresses nothing. Inverted and empty boxes
    overlap nothing.

    Args:
        boxes: [R, 4], or a Ragged of them with one item per image. IoUs are float64 for float64
            and integer boxes, and otherwise float32.
        scores: [R]; with ragged boxes, also a Ragged with the same offsets.
        iou_threshold: A box is suppressed when its IoU with a higher-scoring kept box exceeds this.
        classes: Integers, shaped like `scores`. Classes do not suppress each other.
        score_threshold: Boxes whose score is not above this are dropped first.
        max_detections: Maximum boxes kept per image.
        box_format: "xyxy" (corners), "xywh" (corner and size) or "cxcywh" (centre and size).
        overlap: With "ios", the threshold applies to the intersection over the smaller area, which
            merges the tiles of sliced inference.

    Returns:
        int64 indices by descending score, the lower index first on ties. For ragged boxes, a
        Ragged whose item `i` indexes `boxes[i]`.
    """
    # Unpacking a tuple of options would add a tenth to a small call.
    kept, offsets = _core.nms(
        boxes, scores, iou_threshold, classes, score_threshold, max_detections, box_format, overlap,
        backend,
    )  # fmt: skip
    return kept if offsets is None else kept_indices(kept, offsets)


def nms_padded(
    boxes: Ragged[Any] | Array,
    scores: Array,
    iou_threshold: float,
    *,
    max_detections: int,
    classes: Array | None = None,
    score_threshold: float | None = None,
    box_format: BoxFormat = "xyxy",
    overlap: NmsOverlap = "iou",
    out: tuple[Array, Array] | None = None,
    backend: str | None = None,
) -> tuple[Array, Array]:
    """`nms` with fixed-size results. It does not synchronise, so a CUDA graph can capture it.

    The arguments are those of `nms`, and `out` is a pair of arrays for the results. A plain array
    of boxes is a batch of one image.

    Returns:
        int64 indices [N, max_detections], padded with -1, and int64 counts [N].
    """
    if out is not None and not (isinstance(out, tuple) and len(out) == 2):
        raise TypeError(f"nms_padded: out must be (indices, counts), got {type(out).__name__}")
    options = (iou_threshold, classes, score_threshold, max_detections, box_format, overlap)
    return _core.nms_padded(boxes, scores, *options, out, backend)
