"""The steps between the two stages of a detector, by Paddle's rules."""

from foveal import _core
from foveal._types import Array, ArrayT

__all__ = ["distribute_fpn_proposals", "generate_proposals"]


def generate_proposals(
    scores: ArrayT,
    bbox_deltas: Array,
    img_size: Array,
    anchors: Array,
    variances: Array,
    *,
    pre_nms_top_n: int = 6000,
    post_nms_top_n: int = 1000,
    nms_thresh: float = 0.5,
    min_size: float = 0.1,
    eta: float = 1.0,
    pixel_offset: bool = False,
    backend: str | None = None,
) -> tuple[ArrayT, ArrayT, ArrayT]:
    """Decodes the best anchors of a region proposal network, clips them, and suppresses overlaps.

    A NaN score is dropped, and so is a box that decodes to NaN.

    Args:
        scores: [N, A, H, W].
        bbox_deltas: [N, 4A, H, W]: each anchor's (dx, dy, dw, dh).
        img_size: [N, 2] of (height, width).
        anchors: [H, W, A, 4] of (x1, y1, x2, y2), or any [..., 4] of that size.
        variances: Like `anchors`. They multiply the deltas.
        pre_nms_top_n: Maximum anchors decoded per image. Zero or less: all.
        post_nms_top_n: Maximum boxes that NMS keeps per image. Zero or less: all.
        nms_thresh: The IoU above which NMS suppresses. Zero or less: no NMS.
        min_size: Drops boxes with a side below this, or below 1.
        eta: Below 1, each kept box multiplies the threshold by this, as long as that exceeds 0.5.
        pixel_offset: Adds 1 to widths and heights, as for pixel indices.

    Returns:
        Boxes [K, 4] and scores [K, 1], image after image and each by descending score, and int64
        [N], each image's number of rows. An image that keeps nothing has one row of zeros. The
        floats are float64 if the scores, deltas or anchors are float64 or integers, else float32.
    """
    options = (pre_nms_top_n, post_nms_top_n, nms_thresh, min_size, eta, pixel_offset)
    return _core.generate_proposals(
        scores, bbox_deltas, img_size, anchors, variances, *options, backend
    )


def distribute_fpn_proposals(
    fpn_rois: ArrayT,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: float,
    *,
    pixel_offset: bool = False,
    rois_num: Array | None = None,
    backend: str | None = None,
) -> tuple[ArrayT, ArrayT, ArrayT]:
    """Sorts boxes by their level in a feature pyramid.

    That is floor(refer_level + log2(sqrt(area) / refer_scale + 1e-6)), clamped to `min_level` and
    `max_level`. An inverted box, or one with a NaN, has an area of 0.

    Args:
        fpn_rois: [R, 4] of (x1, y1, x2, y2), image after image. Integers give float64.
        pixel_offset: Adds 1 to widths and heights, as for pixel indices.
        rois_num: [N], how many boxes each image has. None: one image.

    Returns:
        The boxes [R, 4], level after level and each level in the given order; int64 [R, 1], each
        given box's row in those; and int64 [levels, N], the boxes per level and image.
    """
    levels = (min_level, max_level, refer_level, refer_scale)
    return _core.distribute_fpn_proposals(fpn_rois, *levels, pixel_offset, rois_num, backend)
