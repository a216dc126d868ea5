from collections.abc import Sequence
from numbers import Real
from typing import Any, Literal

from foveal import _core
from foveal._ragged import Ragged
from foveal._types import Array, ArrayT, Sizes

__all__ = [
    "multi_scale_roi_align",
    "multi_scale_roi_align_backward",
    "roi_align",
    "roi_align_backward",
]

Mode = Literal["avg", "max", "max_corner"]


def _is_row(item: Any, columns: int) -> bool:
    return isinstance(item, list | tuple) and len(item) == columns and isinstance(item[0], Real)


def batch_of(operator: str, boxes: Any, columns: int = 4) -> Array:
    """Joins a list with one array [k, columns] per image into a Ragged."""
    if isinstance(boxes, list | tuple) and boxes and not _is_row(boxes[0], 1 + columns):
        try:
            boxes = Ragged.from_list(boxes)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{operator}: boxes: {str(error).removeprefix('Ragged: ')}") from None
    return boxes


def roi_align(
    x: ArrayT,
    boxes: Ragged[Any] | Sequence[Array] | Array,
    output_size: Sizes,
    *,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    aligned: bool = True,
    mode: Mode = "avg",
    out: ArrayT | None = None,
    backend: str | None = None,
) -> ArrayT:
    """Averages bilinear samples of a feature map over a grid of bins in each box.

    Args:
        x: Floats [N, C, H, W]. Channels-last strides give a channels-last result.
        boxes: Finite (x1, y1, x2, y2) of any type: a Ragged or a list of [k, 4], one item per
            image, or [R, 5] with the image's index first, in a type that holds every index.
        output_size: Output bins per box, as one number or (height, width).
        spatial_scale: Converts box coordinates to pixels of `x`.
        sampling_ratio: Samples per bin along each axis, at most 1024. Zero or less: ceil(bin size).
        aligned: Puts pixel centres at half-integers. torchvision's default is False, which also
            widens boxes to at least one pixel.
        mode: "max" takes a bin's largest sample, as mmcv does. "max_corner" takes the largest of
            its samples' weighted corner terms, which is ONNX's "max". Neither runs on a GPU.

    Returns:
        [R, C, height, width], of the type of `x`.
    """
    rois = batch_of("roi_align", boxes)
    return _core.roi_align(
        x, rois, output_size, spatial_scale, sampling_ratio, aligned, mode, out, backend
    )


def roi_align_backward(
    grad: ArrayT,
    boxes: Ragged[Any] | Sequence[Array] | Array,
    input_shape: Sequence[int],
    *,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    aligned: bool = True,
    channels_last: bool | None = None,
    mode: Mode = "avg",
    x: Array | None = None,
    out: ArrayT | None = None,
    backend: str | None = None,
) -> ArrayT:
    """The gradient of `roi_align` for `x`: its exact adjoint, bit-identical on every run.

    Args:
        grad: [R, C, height, width], the gradient of the result.
        boxes: As in `roi_align`, as are `spatial_scale`, `sampling_ratio`, `aligned` and `mode`.
        input_shape: [N, C, H, W].
        channels_last: The result's layout. None: that of `grad`.
        out: An array for the result. It is overwritten, not accumulated into.
        x: The forward call's map. The maxima need it, and "avg" does not read it.

    Returns:
        [N, C, H, W], of the type of `grad`.
    """
    options = (spatial_scale, sampling_ratio, aligned, channels_last, mode, x, out, backend)
    rois = batch_of("roi_align_backward", boxes)
    return _core.roi_align_backward(grad, rois, input_shape, *options)


def _one_per_map(operator: str, name: str, items: Any) -> tuple[Any, ...]:
    if isinstance(items, list | tuple) or getattr(items, "ndim", 0) in (1, 2):
        return tuple(items)
    raise TypeError(
        f"{operator}: {name} must be a list with one item per map, got {type(items).__name__}"
    )


def multi_scale_roi_align(
    features: Sequence[ArrayT],
    boxes: Ragged[Any] | Sequence[Array] | Array,
    output_size: Sizes,
    *,
    spatial_scales: Sequence[float],
    sampling_ratio: int = 0,
    aligned: bool = True,
    canonical_scale: float = 224,
    canonical_level: int = 4,
    out: ArrayT | None = None,
    backend: str | None = None,
) -> ArrayT:
    """`roi_align` on a feature pyramid: each box is pooled from the map that suits its size.

    A map's level is round(-log2(its scale)), and a box's is
    floor(canonical_level + log2(sqrt(area) / canonical_scale) + 1e-6). A box goes to the highest
    level that is not above its own, or else to the first map.

    Args:
        features: 1 to 32 maps [N, C, H, W] with the same type, N and C, from finest to coarsest.
            The result has the layout of the first.
        boxes: As in `roi_align`, as are `output_size`, `sampling_ratio` and `aligned`.
        spatial_scales: For each map, the factor that converts box coordinates to its pixels.
        canonical_scale: The side of a square box that belongs to `canonical_level`.

    Returns:
        [R, C, height, width], in the order of `boxes`.
    """
    operator = "multi_scale_roi_align"
    maps = _one_per_map(operator, "features", features)
    scales = _one_per_map(operator, "spatial_scales", spatial_scales)
    options = (scales, sampling_ratio, aligned, canonical_scale, canonical_level, out, backend)
    rois = batch_of(operator, boxes)
    return _core.multi_scale_roi_align(maps, rois, output_size, *options)


def multi_scale_roi_align_backward(
    grad: ArrayT,
    boxes: Ragged[Any] | Sequence[Array] | Array,
    input_shapes: Sequence[Sequence[int]],
    *,
    spatial_scales: Sequence[float],
    sampling_ratio: int = 0,
    aligned: bool = True,
    canonical_scale: float = 224,
    canonical_level: int = 4,
    channels_last: bool | None = None,
    out: Sequence[ArrayT] | None = None,
    backend: str | None = None,
) -> list[ArrayT]:
    """The gradient of `multi_scale_roi_align` for each map. It is zero for a map without boxes.

    Args:
        grad: [R, C, height, width], the gradient of the result.
        boxes: As in `multi_scale_roi_align`, as are the options from `spatial_scales` to
            `canonical_level`.
        input_shapes: [N, C, H, W] for each map.
        channels_last: The results' layout. None: that of `grad`.
        out: One result array per map. They are overwritten, not accumulated into.
    """
    operator = "multi_scale_roi_align_backward"
    shapes = _one_per_map(operator, "input_shapes", input_shapes)
    scales = _one_per_map(operator, "spatial_scales", spatial_scales)
    targets = None if out is None else _one_per_map(operator, "out", out)
    options = (scales, sampling_ratio, aligned, canonical_scale, canonical_level, channels_last)
    rois = batch_of(operator, boxes)
    grads = _core.multi_scale_roi_align_backward(grad, rois, shapes, *options, targets, backend)
    return list(grads)
