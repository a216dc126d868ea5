from collections.abc import Sequence
from typing import Any, Literal

from foveal import _core
from foveal._ragged import Ragged
from foveal._roi import batch_of
from foveal._types import Array, ArrayT, Sizes

__all__ = [
    "ps_roi_align",
    "ps_roi_align_backward",
    "ps_roi_pool",
    "ps_roi_pool_backward",
    "roi_pool",
    "roi_pool_backward",
    "roi_pool_with_argmax",
]

Rounding = Literal["exact", "float", "rfcn"]


def roi_pool(
    x: ArrayT,
    boxes: Ragged[Any] | Sequence[Array] | Array,
    output_size: Sizes,
    *,
    spatial_scale: float = 1.0,
    rounding: Rounding = "exact",
    out: ArrayT | None = None,
    backend: str | None = None,
) -> ArrayT:
    """The largest pixel in each bin of each box, or 0 in an empty bin. NaN is skipped.

    Args:
        x: Floats [N, C, H, W]. Channels-last strides give a channels-last result.
        boxes: As in `roi_align`, as are `output_size` and `spatial_scale`.
        rounding: How a box becomes bins of whole pixels. "exact" scales its corners, rounds them
            and divides in integers. "float" divides in floats, as torchvision does, so an edge may
            stray by a pixel. "rfcn" rounds first and then scales, as Paddle's `psroi_pool` does.

    Returns:
        [R, C, height, width], of the type of `x`.
    """
    rois = batch_of("roi_pool", boxes)
    return _core.roi_pool(x, rois, output_size, spatial_scale, rounding, out, backend)


def roi_pool_with_argmax(
    x: ArrayT,
    boxes: Ragged[Any] | Sequence[Array] | Array,
    output_size: Sizes,
    *,
    spatial_scale: float = 1.0,
    rounding: Rounding = "exact",
    out: tuple[ArrayT, ArrayT] | None = None,
    backend: str | None = None,
) -> tuple[ArrayT, ArrayT]:
    """`roi_pool`, and what `roi_pool_backward` needs.

    Returns:
        The maxima, and int32 of the same shape: y * W + x of each bin's first largest pixel, or -1
        if it has none above -inf.
    """
    rois = batch_of("roi_pool_with_argmax", boxes)
    return _core.roi_pool_with_argmax(x, rois, output_size, spatial_scale, rounding, out, backend)


def roi_pool_backward(
    grad: ArrayT,
    boxes: Ragged[Any] | Sequence[Array] | Array,
    argmax: Array,
    input_shape: Sequence[int],
    *,
    channels_last: bool | None = None,
    out: ArrayT | None = None,
    backend: str | None = None,
) -> ArrayT:
    """The gradient of `roi_pool` for `x`: each element of `grad` goes to its bin's largest pixel.

    Args:
        argmax: From `roi_pool_with_argmax`. An index outside the map names no pixel.
        input_shape: As in `roi_align_backward`, as are the other arguments.
    """
    rois = batch_of("roi_pool_backward", boxes)
    return _core.roi_pool_backward(grad, rois, argmax, input_shape, channels_last, out, backend)


def ps_roi_pool(
    x: ArrayT,
    boxes: Ragged[Any] | Sequence[Array] | Array,
    output_size: Sizes,
    *,
    spatial_scale: float = 1.0,
    rounding: Rounding = "exact",
    out: ArrayT | None = None,
    backend: str | None = None,
) -> ArrayT:
    """Position-sensitive pooling: the mean of each bin's pixels, in channels of its own.

    Args:
        x: Floats [N, C * height * width, H, W]. Bin (i, j) of channel c reads channel
            (c * height + i) * width + j.
        boxes: As in `roi_pool`, as are the other arguments.

    Returns:
        [R, C, height, width], of the type of `x`.
    """
    rois = batch_of("ps_roi_pool", boxes)
    return _core.ps_roi_pool(x, rois, output_size, spatial_scale, rounding, out, backend)


def ps_roi_pool_backward(
    grad: ArrayT,
    boxes: Ragged[Any] | Sequence[Array] | Array,
    input_shape: Sequence[int],
    *,
    spatial_scale: float = 1.0,
    rounding: Rounding = "exact",
    channels_last: bool | None = None,
    out: ArrayT | None = None,
    backend: str | None = None,
) -> ArrayT:
    """The exact adjoint of `ps_roi_pool`. See that and `roi_align_backward` for the arguments."""
    options = (spatial_scale, rounding, channels_last, out, backend)
    rois = batch_of("ps_roi_pool_backward", boxes)
    return _core.ps_roi_pool_backward(grad, rois, input_shape, *options)


def ps_roi_align(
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
    """Position-sensitive RoIAlign: the mean of each bin's samples, in channels of its own.

    Args:
        x: As in `ps_roi_pool`, as is the result.
        boxes: As in `roi_align`, as are the other arguments.
    """
    options = (spatial_scale, sampling_ratio, aligned, out, backend)
    return _core.ps_roi_align(x, batch_of("ps_roi_align", boxes), output_size, *options)


def ps_roi_align_backward(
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
    """The exact adjoint of `ps_roi_align`. Its arguments are those of `roi_align_backward`."""
    options = (spatial_scale, sampling_ratio, aligned, channels_last, out, backend)
    rois = batch_of("ps_roi_align_backward", boxes)
    return _core.ps_roi_align_backward(grad, rois, input_shape, *options)
