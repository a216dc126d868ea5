from foveal import _core
from foveal._nms import NmsOverlap, kept_indices
from foveal._types import Array, ArrayT

__all__ = ["iou", "nms"]


def iou(
    a: ArrayT,
    b: Array,
    *,
    bev: bool = False,
    paired: bool = False,
    out: ArrayT | None = None,
    backend: str | None = None,
) -> ArrayT:
    """The intersection over union of every pair of 3D boxes.

    Args:
        a: Floats or integers [M, 7].
        b: Floats or integers [K, 7].
        bev: Compares the footprints in a bird's-eye view, in place of the volumes.
        paired: Compares `a[i]` with `b[i]` alone.

    Returns:
        [M, K], or [M] if paired, of the type of `a`, or float64 for integers. A box with a side
        that is not positive gives 0, and a non-finite one NaN.
    """
    return _core.boxes3d_iou(a, b, bev, paired, out, backend)


def nms(
    boxes: ArrayT,
    scores: Array,
    iou_threshold: float,
    *,
    bev: bool = True,
    classes: Array | None = None,
    score_threshold: float | None = None,
    max_detections: int | None = None,
    overlap: NmsOverlap = "iou",
    backend: str | None = None,
) -> ArrayT:
    """`foveal.nms` of 3D boxes: [R, 7], or a Ragged of them with one item per sweep.

    With `bev`, it compares the footprints in a bird's-eye view, and else the volumes.
    """
    options = (iou_threshold, bev, classes, score_threshold, max_detections, overlap)
    return kept_indices(*_core.boxes3d_nms(boxes, scores, *options, backend))
