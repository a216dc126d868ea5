import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import paddle
from paddle import Tensor

import foveal as fv
from foveal._types import Sizes
from foveal.paddle._bridge import WithGradient, detached, eager, execution_context, small_data


def _ragged(caller: str, boxes: Tensor, boxes_num: Any) -> fv.Ragged[Tensor]:
    try:
        return fv.Ragged.from_lengths(boxes, small_data(boxes_num))
    except (TypeError, ValueError) as error:
        reason = str(error).removeprefix("Ragged: ")
        raise type(error)(f"{caller}: boxes_num: {reason}") from None


def maps_and_rois(
    caller: str, x: Tensor, boxes: Tensor, boxes_num: Tensor
) -> tuple[Tensor, fv.Ragged[Tensor]]:
    maps = detached(caller, "x", x)
    # A copy, so that changing the boxes before the backward pass cannot change the gradient.
    rois = _ragged(caller, detached(caller, "boxes", boxes).clone(), boxes_num)
    if maps.ndim == 4 and len(rois) != maps.shape[0]:
        raise ValueError(
            f"{caller}: boxes_num must have a count for each of the {maps.shape[0]} images of x, "
            f"got {len(rois)}"
        )
    return maps, rois


@eager
def roi_align(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor,
    output_size: Sizes,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
    name: str | None = None,
) -> Tensor:
    """`paddle.vision.ops.roi_align`: averages bilinear samples over a grid of bins in each box.

    Args:
        x: Floats [N, C, H, W].
        boxes: Finite [R, 4] of (x1, y1, x2, y2), image after image. They get no gradient.
        boxes_num: [N], how many boxes each image has.
        output_size: Output bins per box, as one number or (height, width).
        spatial_scale: Converts box coordinates to pixels of `x`.
        sampling_ratio: Samples per bin along each axis. Zero or less: ceil(bin size).
        aligned: Puts pixel centres at half-integers.
        name: Has no effect.
    """
    maps, rois = maps_and_rois("roi_align", x, boxes, boxes_num)
    shape = list(x.shape)
    options: dict[str, Any] = {
        "spatial_scale": spatial_scale,
        "sampling_ratio": sampling_ratio,
        "aligned": aligned,
    }
    return WithGradient.apply(
        x,
        lambda: fv.roi_align(maps, rois, output_size, **options),
        lambda grad: fv.roi_align_backward(grad, rois, shape, channels_last=False, **options),
    )


class RoIAlign(paddle.nn.Layer):
    """`paddle.vision.ops.RoIAlign`: `roi_align` as a layer."""

    def __init__(self, output_size: Sizes, spatial_scale: float = 1.0) -> None:
        super().__init__()
        self._output_size = output_size
        self._spatial_scale = spatial_scale

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor, aligned: bool = True) -> Tensor:
        return roi_align(x, boxes, boxes_num, self._output_size, self._spatial_scale, -1, aligned)


@eager
def yolo_box(
    x: Tensor,
    img_size: Tensor,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Tensor, Tensor]:
    """`paddle.vision.ops.yolo_box`: the boxes and scores of one head. See `foveal.yolo_box`.

    As in Paddle, they have no gradient.
    """
    logits = detached("yolo_box", "x", x)
    with execution_context(logits):
        return fv.yolo_box(
            logits,
            small_data(img_size),
            anchors,
            class_num,
            conf_thresh,
            downsample_ratio,
            clip_bbox=clip_bbox,
            scale_x_y=scale_x_y,
            iou_aware=iou_aware,
            iou_aware_factor=iou_aware_factor,
        )


@eager
def nms(
    boxes: Tensor,
    iou_threshold: float = 0.3,
    scores: Tensor | None = None,
    category_idxs: Tensor | None = None,
    categories: Sequence[int] | None = None,
    top_k: int | None = None,
) -> Tensor:
    """`paddle.vision.ops.nms`: the int64 indices of the boxes kept, by descending score.

    Args:
        boxes: [R, 4] of (x1, y1, x2, y2). float64 and integer boxes are compared in float64.
        iou_threshold: A box is suppressed when its IoU with a higher-scoring kept box exceeds this.
        scores: Floats [R]. None: boxes rank in their given order.
        category_idxs: Integers [R]. Categories do not suppress each other.
        categories: Only boxes of these categories take part. None: all.
        top_k: Keeps at most this many.
    """
    corners = detached("nms", "boxes", boxes)
    if scores is None:  # On a tie the lower index wins.
        confidences = paddle.zeros(corners.shape[:1], "float32").to(corners.place)
    else:
        confidences = detached("nms", "scores", scores)
    classes = None if category_idxs is None else detached("nms", "category_idxs", category_idxs)
    if classes is not None and categories is not None and classes.shape == confidences.shape:
        is_listed = np.isin(classes.numpy(), small_data(categories))
        if not is_listed.all():  # A NaN score is dropped, and suppresses nothing.
            is_left_out = paddle.to_tensor(~is_listed, place=confidences.place)
            confidences = confidences.masked_fill(is_left_out, float("nan"))
    with execution_context(corners):
        return fv.nms(corners, confidences, iou_threshold, classes=classes, max_detections=top_k)


@eager
def matrix_nms(
    bboxes: Tensor,
    scores: Tensor,
    score_threshold: float,
    post_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
    return_index: bool = False,
    return_rois_num: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """`paddle.vision.ops.matrix_nms`: (out, rois_num, index). See `foveal.matrix_nms`.

    As in Paddle, the last two are int32, and there is no gradient.
    """
    corners = detached("matrix_nms", "bboxes", bboxes)
    if return_index and math.prod(corners.shape[:2]) > 2**31:
        raise ValueError(
            f"matrix_nms: bboxes {corners.shape} has too many boxes for an int32 index"
        )
    with execution_context(corners):
        out, *integers = fv.matrix_nms(
            corners,
            detached("matrix_nms", "scores", scores),
            score_threshold,
            post_threshold,
            nms_top_k,
            keep_top_k,
            use_gaussian=use_gaussian,
            gaussian_sigma=gaussian_sigma,
            background_label=background_label,
            normalized=normalized,
            return_index=return_index,
            return_rois_num=return_rois_num,
        )
    rois_num, index = (None if each is None else each.astype("int32") for each in integers)
    return out, rois_num, index


@eager
def box_clip(input: Tensor, im_info: Tensor, boxes_num: Tensor | None = None) -> Tensor:
    """Paddle's `box_clip`: keeps x in [0, width - 1] and y in [0, height - 1].

    The gradient flows only through coordinates that were not clipped.

    Args:
        input: Floats [R, 4], [R, K, 4] or [R, 4K], image after image.
        im_info: [N, 3], rows of (height, width, scale). An image measures round(height / scale) by
            round(width / scale).
        boxes_num: [N], how many rows each image has, in place of Paddle's LoD. None: one image.
    """
    boxes = detached("box_clip", "input", input)
    batch = _ragged("box_clip", boxes, boxes.shape[:1] if boxes_num is None else boxes_num)
    with execution_context(boxes):
        clipped = fv.box_clip(batch, np.atleast_2d(small_data(im_info))).values
    if input.stop_gradient:
        return clipped
    unmoved = clipped == boxes
    return paddle.where(unmoved, input, clipped)


@eager
def im2sequence(
    x: Tensor,
    kernel_size: Sizes,
    *,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    sizes: Tensor | Sequence[Sequence[int]] | None = None,
    out_stride: Sizes = 1,
) -> tuple[Tensor, Tensor]:
    """`foveal.im2sequence` with a gradient. The arguments are the same.

    Returns:
        The windows, [rows, C * kernel height * kernel width], and int64 offsets [N + 1] on the CPU,
        which are Paddle's LoD.
    """
    images, shape = detached("im2sequence", "x", x), list(x.shape)
    window: dict[str, Any] = {
        "kernel_size": kernel_size,
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "sizes": copy.deepcopy(small_data(sizes)),  # The caller may refill it before backward.
        "out_stride": out_stride,
    }
    offsets = []

    def windows() -> Tensor:
        batch = fv.im2sequence(images, **window)
        offsets.append(batch.offsets)
        return batch.values

    rows = WithGradient.apply(
        x, windows, lambda grad: fv.im2sequence_backward(grad, shape, **window)
    )
    return rows, paddle.to_tensor(offsets[0], place=paddle.CPUPlace())
