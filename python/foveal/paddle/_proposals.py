"""The steps between the two stages of a detector."""

from typing import Any

import numpy as np
import paddle
from numpy.typing import NDArray
from paddle import Tensor

import foveal as fv
from foveal.paddle._bridge import detached, eager, new_tensor, small_data

_INT32 = np.dtype(np.int32)


def _tensor_of(array: NDArray[Any], dtype: np.dtype[Any]) -> Tensor:
    tensor, view = new_tensor(array.shape, dtype)
    view[...] = array
    return tensor


@eager
def generate_proposals(
    scores: Tensor,
    bbox_deltas: Tensor,
    img_size: Tensor,
    anchors: Tensor,
    variances: Tensor,
    pre_nms_top_n: int = 6000,
    post_nms_top_n: int = 1000,
    nms_thresh: float = 0.5,
    min_size: float = 0.1,
    eta: float = 1.0,
    pixel_offset: bool = False,
    return_rois_num: bool = False,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """`paddle.vision.ops.generate_proposals`: see `foveal.generate_proposals`.

    Returns:
        Boxes [K, 4], scores [K, 1], and int32 [N], each image's number of rows, or None without
        `return_rois_num`. As in Paddle, there is no gradient.
    """
    rois, probabilities, rois_num = fv.generate_proposals(
        detached("generate_proposals", "scores", scores),
        detached("generate_proposals", "bbox_deltas", bbox_deltas),
        detached("generate_proposals", "img_size", img_size),
        detached("generate_proposals", "anchors", anchors),
        detached("generate_proposals", "variances", variances),
        pre_nms_top_n=pre_nms_top_n,
        post_nms_top_n=post_nms_top_n,
        nms_thresh=nms_thresh,
        min_size=min_size,
        eta=eta,
        pixel_offset=pixel_offset,
    )
    return rois, probabilities, rois_num.astype("int32") if return_rois_num else None


@eager
def distribute_fpn_proposals(
    fpn_rois: Tensor,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = False,
    rois_num: Tensor | None = None,
    name: str | None = None,
) -> tuple[list[Tensor], Tensor, list[Tensor] | None]:
    """`paddle.vision.ops.distribute_fpn_proposals`: see `foveal.distribute_fpn_proposals`.

    Returns:
        Each level's boxes; int32 [R, 1], each given box's row in their concatenation; and for each
        level int32 [N], its boxes per image, or None without `rois_num`. As in Paddle, there is no
        gradient.
    """
    given = detached("distribute_fpn_proposals", "fpn_rois", fpn_rois)
    if given.dtype not in (paddle.float32, paddle.float64):
        raise TypeError(
            f"distribute_fpn_proposals: fpn_rois must be float32 or float64, got {given.dtype}"
        )
    # Making tensors takes longer than the kernel, and is quickest by way of NumPy. On a GPU, the
    # call gives the error for a missing kernel.
    rois, restore_index, counts = fv.distribute_fpn_proposals(
        given.numpy() if given.place.is_cpu_place() else given,
        min_level,
        max_level,
        refer_level,
        refer_scale,
        pixel_offset=pixel_offset,
        rois_num=small_data(rois_num),
    )
    levels = paddle._C_ops.split(_tensor_of(rois, rois.dtype), [*map(sum, counts.tolist())], 0)
    per_level = paddle._C_ops.unbind(_tensor_of(counts, _INT32), 0)
    index = _tensor_of(restore_index, _INT32)
    return levels, index, None if rois_num is None else per_level
