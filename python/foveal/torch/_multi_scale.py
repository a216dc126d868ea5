import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

import foveal as fv
from foveal._types import Sizes
from foveal.torch._bridge import (
    as_array,
    check_floats,
    empty,
    integer,
    integers,
    is_channels_last,
    new_result,
    real,
    running_like,
)
from foveal.torch._operator import operator
from foveal.torch._roi_align import as_rois, roi_align

try:
    # torchvision's models accept no pooler but an instance of this.
    from torchvision.ops import MultiScaleRoIAlign as _Base
except (ImportError, OSError, RuntimeError):  # Absent, or built for another torch.
    _Base = nn.Module

_NAME = "MultiScaleRoIAlign"


def _keywords(scales: Sequence[float], ratio: int, side: float, level: int) -> dict[str, Any]:
    return {
        "spatial_scales": scales,
        "sampling_ratio": ratio,
        "aligned": False,
        "canonical_scale": side,
        "canonical_level": level,
    }


def _shapes_in(flat: Sequence[int]) -> list[Sequence[int]]:
    """A schema has no list of lists, so shapes travel end to end."""
    return [flat[first : first + 4] for first in range(0, len(flat), 4)]


@operator("multi_scale_roi_align")
def _pool(
    maps: Sequence[Tensor],
    rois: Tensor,
    bins: Sequence[int],
    scales: Sequence[float],
    ratio: int,
    canonical_scale: float,
    canonical_level: int,
) -> Tensor:
    first = maps[0]
    out = new_result(first, (rois.shape[0], first.shape[1], *bins), is_channels_last(first))
    options = _keywords(scales, ratio, canonical_scale, canonical_level)
    with running_like(first):
        arrays = [as_array(x) for x in maps]
        fv.multi_scale_roi_align(arrays, as_array(rois), bins, out=as_array(out), **options)
    return out


@_pool.register_fake
def _fake_pool(maps: Sequence[Tensor], rois: Tensor, bins: Sequence[int], *_options: Any) -> Tensor:
    return empty(maps[0], (rois.shape[0], maps[0].shape[1], *bins), is_channels_last(maps[0]))


@operator("multi_scale_roi_align_backward")
def _pool_backward(
    grad: Tensor,
    rois: Tensor,
    shapes: Sequence[int],
    channels_last: bool,
    scales: Sequence[float],
    ratio: int,
    canonical_scale: float,
    canonical_level: int,
) -> list[Tensor]:
    out = [new_result(grad, shape, channels_last) for shape in _shapes_in(shapes)]
    options = _keywords(scales, ratio, canonical_scale, canonical_level)
    with running_like(grad):
        arrays = [as_array(x) for x in out]
        fv.multi_scale_roi_align_backward(
            as_array(grad), as_array(rois), _shapes_in(shapes), out=arrays, **options
        )
    return out


@_pool_backward.register_fake
def _fake_backward(
    grad: Tensor, rois: Tensor, shapes: Sequence[int], channels_last: bool, *_options: Any
) -> list[Tensor]:
    return [empty(grad, shape, channels_last) for shape in _shapes_in(shapes)]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    maps, rois, _, *options = inputs
    ctx.save_for_backward(rois)
    ctx.options = ([size for x in maps for size in x.shape], is_channels_last(maps[0]), *options)


_pool.register_autograd(
    lambda ctx, grad: (_pool_backward(grad, *ctx.saved_tensors, *ctx.options), *[None] * 6),
    setup_context=_save,
)


def pool_level_by_level(
    maps: Sequence[Tensor],
    rois: Tensor,
    bins: Sequence[int],
    scales: Sequence[float],
    ratio: int,
    canonical_scale: float,
    canonical_level: int,
) -> Tensor:
    """The native operator's rule from `roi_align` alone, which is all that a GPU backend needs."""
    corners = rois[:, 1:].double()
    areas = (corners[:, 2:] - corners[:, :2]).prod(dim=1)
    levels = [round(-math.log2(scale)) for scale in scales]
    chosen = torch.zeros_like(areas, dtype=torch.int64)
    for index in range(1, len(maps)):
        if levels[index] > levels[index - 1]:
            side = canonical_scale * 2 ** (levels[index] - canonical_level - 1e-6)
            chosen = chosen.masked_fill(areas >= side * side, index)
    out = empty(maps[0], (rois.shape[0], maps[0].shape[1], *bins), is_channels_last(maps[0]))
    for index, x in enumerate(maps):
        rows = torch.nonzero(chosen == index)[:, 0]
        out[rows] = roi_align(x, rois[rows], bins, scales[index], ratio)
    return out


def _scales_of(maps: Sequence[Tensor], image_shapes: Sequence[Sequence[int]]) -> list[float]:
    """The power of two nearest to each map's height over that of the highest image."""
    height = max([0, *[shape[0] for shape in image_shapes]])
    if height <= 0:
        raise ValueError(f"{_NAME}: image_shapes must have a positive height, got {image_shapes}")
    return [2.0 ** round(math.log2(max(x.shape[2], 1) / height)) for x in maps]


def pool_pyramid(
    module: Any,
    x: Mapping[str, Tensor],
    boxes: Sequence[Tensor],
    image_shapes: Sequence[Sequence[int]],
) -> Tensor:
    """The forward pass of this module, or of torchvision's, which has the same attributes."""
    maps = [feature for name, feature in x.items() if name in module.featmap_names]
    if not maps:
        raise ValueError(f"{_NAME}: x must have one of {module.featmap_names}, got {list(x)}")
    for feature in maps:
        check_floats(_NAME, "each map of x", feature, rank=4)
    if module.scales is None:
        module.scales = _scales_of(maps, image_shapes)
    # Under autocast, levels may come in different types.
    maps = [feature.to(maps[0].dtype) for feature in maps]
    pool = _pool if maps[0].is_cpu else pool_level_by_level
    return pool(
        maps,
        as_rois(_NAME, boxes, maps[0]),
        integers(_NAME, "output_size", module.output_size, 2, least=1),
        module.scales,
        integer(_NAME, "sampling_ratio", module.sampling_ratio),
        real(_NAME, "canonical_scale", module.canonical_scale),
        integer(_NAME, "canonical_level", module.canonical_level),
    )


class MultiScaleRoIAlign(_Base):
    """`torchvision.ops.MultiScaleRoIAlign`: pools each box from the level that suits its size.

    Args:
        featmap_names: The keys of the maps to use, which must come from finest to coarsest.
        output_size: Bins a box, as one number or (height, width).
        sampling_ratio: Samples a bin and axis. Zero or less: ceil(bin size).
        canonical_scale: The side of a square box that belongs to `canonical_level`.
    """

    def __init__(
        self,
        featmap_names: list[str],
        output_size: Sizes,
        sampling_ratio: int,
        *,
        canonical_scale: int = 224,
        canonical_level: int = 4,
    ) -> None:
        nn.Module.__init__(self)
        self.featmap_names = featmap_names
        self.output_size = tuple(integers(_NAME, "output_size", output_size, 2, least=1))
        self.sampling_ratio = sampling_ratio
        self.canonical_scale = canonical_scale
        self.canonical_level = canonical_level
        #: From box coordinates to each map's pixels. The first call infers them.
        self.scales: list[float] | None = None

    def forward(
        self,
        x: Mapping[str, Tensor],
        boxes: Sequence[Tensor],
        image_shapes: Sequence[Sequence[int]],
    ) -> Tensor:
        """Takes the maps by name, and for each image its [k, 4] boxes and (height, width)."""
        return pool_pyramid(self, x, boxes, image_shapes)

    def extra_repr(self) -> str:
        names = ("featmap_names", "output_size", "sampling_ratio")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)
