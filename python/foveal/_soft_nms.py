"""The kinds of NMS that lower the scores of overlapping boxes, rather than drop them.

They compute in float64 if the boxes or the scores are float64 or integers, and else in float32.
"""

from typing import Literal

from foveal import _core
from foveal._nms import kept_indices
from foveal._types import Array, ArrayT, BoxFormat

__all__ = ["matrix_nms", "soft_nms"]


def soft_nms(
    boxes: ArrayT,
    scores: Array,
    *,
    method: Literal["gaussian", "linear"] = "gaussian",
    sigma: float = 0.5,
    iou_threshold: float = 0.3,
    score_threshold: float = 0.001,
    classes: Array | None = None,
    max_detections: int | None = None,
    box_format: BoxFormat = "xyxy",
    backend: str | None = None,
) -> tuple[ArrayT, ArrayT]:
    """Soft-NMS: keeps the best box, lowers the scores of those that overlap it, and repeats.

    A NaN score or a non-finite box is dropped. Inverted and empty boxes overlap nothing.

    Args:
        boxes: [R, 4], or a Ragged of them with one item per image.
        scores: [R]; with ragged boxes, also a Ragged with the same offsets.
        method: A score is multiplied by exp(-IoU^2 / sigma) ("gaussian"), or by 1 - IoU where the
            IoU exceeds `iou_threshold` ("linear"). A negative score stays as it is.
        score_threshold: A box is dropped once its score is not above this.
        classes: Integers, shaped like `scores`. Classes do not lower each other's scores.
        max_detections: Maximum boxes kept per image.
        box_format: "xyxy" (corners), "xywh" (corner and size) or "cxcywh" (centre and size).

    Returns:
        The int64 indices of the kept boxes by descending final score, the lower index first on
        ties, and those scores, of the type of `scores`. For ragged boxes, both are Ragged.
    """
    options = (method, sigma, iou_threshold, score_threshold, classes, max_detections, box_format)
    indices, final_scores, offsets = _core.soft_nms(boxes, scores, *options, backend)
    return kept_indices(indices, offsets), kept_indices(final_scores, offsets)


def matrix_nms(
    bboxes: ArrayT,
    scores: Array,
    score_threshold: float,
    post_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    *,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
    return_index: bool = False,
    return_rois_num: bool = True,
    backend: str | None = None,
) -> tuple[ArrayT, ArrayT | None, ArrayT | None]:
    """Paddle's matrix NMS: lowers each score once, by its worst overlap with a better box.

    A NaN score or a non-finite box is dropped. Inverted and empty boxes overlap nothing.

    Args:
        bboxes: [N, M, 4] of (x1, y1, x2, y2).
        scores: [N, C, M].
        score_threshold: Only scores above this take part.
        post_threshold: Keeps only final scores above this.
        nms_top_k: Maximum boxes that take part per class, or -1 for all.
        keep_top_k: Maximum detections per image, or -1 for all.
        use_gaussian: Lowers scores by a Gaussian of the IoU, rather than linearly.
        gaussian_sigma: Multiplies the Gaussian's exponent.
        background_label: A class to leave out, or -1 for none.
        normalized: False adds 1 to widths and heights, as for pixel indices.

    Returns:
        (out, rois_num, index). `out` is [K, 6] of (class, score, x1, y1, x2, y2), in the type
        computed in: image after image, each by descending score. `rois_num` is int64 [N], each
        image's number of rows. `index` is int64 [K, 1], image * M + box. Those two are None unless
        `return_rois_num` and `return_index` ask for them.
    """
    limits = (score_threshold, post_threshold, nms_top_k, keep_top_k)
    options = (use_gaussian, gaussian_sigma, background_label, normalized)
    out, rois_num, index = _core.matrix_nms(bboxes, scores, *limits, *options, backend)
    return out, rois_num if return_rois_num else None, index if return_index else None
