from collections.abc import Sequence
from typing import Any

from foveal import _core
from foveal._ragged import Ragged
from foveal._roi import batch_of
from foveal._types import Array, ArrayT, Sizes

__all__ = ["roi_align", "roi_align_backward"]


def roi_align(
    x: ArrayT,
    boxes: Ragged[Any] | Sequence[Array] | Array,
    output_size: Sizes,
    *,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    aligned: bool = True,
    out: ArrayT | None = None,
    backend: str | None = None,
) -> ArrayT:
    """`foveal.roi_align` over rotated boxes, with the same options.

    Args:
        x: Floats [N, C, H, W]. Channels-last strides give a channels-last result.
        boxes: Finite (cx, cy, w, h, angle) of any type: a Ragged or a list of [k, 5], one item per
            image, or [R, 6] with the image's index first. The angle is not scaled.
        output_size: Output bins per box, as one number or (along h, along w).

    Returns:
        [R, C, height, width], of the type of `x`: each box turned upright.
    """
    options = (spatial_scale, sampling_ratio, aligned, out, backend)
    rois = batch_of("rotated.roi_align", boxes, 5)
    return _core.rotated_roi_align(x, rois, output_size, *options)


def roi_align_backward(
    grad: ArrayT,
    boxes: Ragged[Any] | Sequence[Array] | Array,
    input_shape: Sequence[int],
    *,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    aligned: bool = True,
    channels_last: bool | None = None,
    out: ArrayT | None = None,
    backend: str | None = None,
) -> ArrayT:
    """`foveal.roi_align_backward` over rotated boxes: the exact adjoint of `rotated.roi_align`."""
    options = (spatial_scale, sampling_ratio, aligned, channels_last, out, backend)
    rois = batch_of("rotated.roi_align_backward", boxes, 5)
    return _core.rotated_roi_align_backward(grad, rois, input_shape, *options)
