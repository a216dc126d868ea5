from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

import foveal as fv
from foveal._types import Sizes
from foveal.torch._arguments import ArgumentValueError, check_floats, integer, integers, real
from foveal.torch._bridge import Allocator, as_array, is_channels_last
from foveal.torch._operator import fx_leaf, operator
from foveal.torch._pyramid_scales import pyramid_scales
from foveal.torch._roi_align import as_rois, new_pooled

__all__ = ["MultiScaleRoIAlign"]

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


def _unflatten_shapes(flat: Sequence[int]) -> list[Sequence[int]]:
    """A schema has no list of lists, so the shapes are passed flattened."""
    return [flat[first : first + 4] for first in range(0, len(flat), 4)]


@operator("multi_scale_roi_align", lambda new, maps, *others: new_pooled(new, maps[0], *others))
def _pool(
    out: Tensor,
    maps: Sequence[Tensor],
    rois: Tensor,
    bins: Sequence[int],
    scales: Sequence[float],
    ratio: int,
    canonical_scale: float,
    canonical_level: int,
) -> None:
    options = _keywords(scales, ratio, canonical_scale, canonical_level)
    arrays = [as_array(x) for x in maps]
    fv.multi_scale_roi_align(arrays, as_array(rois), bins, out=as_array(out), **options)


def _new_gradients(
    new: Allocator, grad: Tensor, _rois: Tensor, shapes: Sequence[int], channels_last: bool, *_: Any
) -> list[Tensor]:
    return [new(grad, shape, channels_last) for shape in _unflatten_shapes(shapes)]


@operator("multi_scale_roi_align_backward", _new_gradients)
def _pool_backward(
    out: list[Tensor],
    grad: Tensor,
    rois: Tensor,
    shapes: Sequence[int],
    channels_last: bool,
    scales: Sequence[float],
    ratio: int,
    canonical_scale: float,
    canonical_level: int,
) -> None:
    options = _keywords(scales, ratio, canonical_scale, canonical_level)
    arrays = [as_array(x) for x in out]
    fv.multi_scale_roi_align_backward(
        as_array(grad), as_array(rois), _unflatten_shapes(shapes), out=arrays, **options
    )


def _save(maps: Sequence[Tensor], rois: Tensor, _bins: Any, *options: Any) -> tuple[Any, Any]:
    shapes = [size for x in maps for size in x.shape]
    return [rois], [shapes, is_channels_last(maps[0]), *options]


_pool.register_gradient(_pool_backward, _save)


def _selected(x: Mapping[str, Tensor], names: Sequence[str]) -> list[Tensor]:
    maps = [feature for name, feature in x.items() if name in names]
    if not maps:
        raise ArgumentValueError(f"{_NAME}: x must have one of {names}, got {list(x)}")
    for feature in maps:
        check_floats(_NAME, "each map of x", feature, rank=4)
    return maps


@fx_leaf
def _infer_scales(
    x: Mapping[str, Tensor], names: Sequence[str], image_shapes: Sequence[Sequence[int]]
) -> list[float]:
    sizes = [feature.shape[2:] for feature in _selected(x, names)]
    image = [max([0, *[shape[axis] for shape in image_shapes]]) for axis in range(2)]
    if min(image) <= 0:
        raise ValueError(f"{_NAME}: image_shapes must have positive sizes, got {image_shapes}")
    return pyramid_scales(sizes, image)


@fx_leaf
def _pool_pyramid(
    x: Mapping[str, Tensor],
    names: Sequence[str],
    boxes: Sequence[Tensor],
    output_size: Sizes,
    scales: Sequence[float],
    sampling_ratio: int,
    canonical_scale: float,
    canonical_level: int,
) -> Tensor:
    maps = _selected(x, names)
    # Under autocast, levels may come in different types.
    maps = [feature.to(maps[0].dtype) for feature in maps]
    return _pool(
        maps,
        as_rois(_NAME, boxes, maps[0]),
        integers(_NAME, "output_size", output_size, 2, minimum=1),
        scales,
        integer(_NAME, "sampling_ratio", sampling_ratio),
        real(_NAME, "canonical_scale", canonical_scale),
        integer(_NAME, "canonical_level", canonical_level),
    )


class MultiScaleRoIAlign(_Base):
    """`torchvision.ops.MultiScaleRoIAlign`: pools each box from the level that suits its size.

    Args:
        featmap_names: The keys of the maps to use, which must come from finest to coarsest.
        output_size: Output bins per box, as one number or (height, width).
        sampling_ratio: Samples per bin along each axis. Zero or less: ceil(bin size).
        canonical_scale: The side of a square box that belongs to `canonical_level`.
    """

    _last_inferred: list[float] | None = None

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
        self.output_size = tuple(integers(_NAME, "output_size", output_size, 2, minimum=1))
        self.sampling_ratio = sampling_ratio
        self.canonical_scale = canonical_scale
        self.canonical_level = canonical_level
        self.scales = None

    @property
    def scales(self) -> list[float] | None:
        """The scales from box coordinates to each map's pixels. Inferred per call unless set."""
        return self._given_scales or self._last_inferred

    @scales.setter
    def scales(self, scales: list[float] | None) -> None:
        self._given_scales = scales

    def __setstate__(self, state: dict[str, Any]) -> None:
        state.setdefault("_given_scales", state.pop("scales", None))  # Its name in older pickles.
        super().__setstate__(state)

    def forward(
        self,
        x: Mapping[str, Tensor],
        boxes: Sequence[Tensor],
        image_shapes: Sequence[Sequence[int]],
    ) -> Tensor:
        """Takes the maps by name, and for each image its [k, 4] boxes and (height, width)."""
        scales = self._given_scales
        if scales is None:
            scales = _infer_scales(x, self.featmap_names, image_shapes)
            if not torch.compiler.is_compiling() and not isinstance(scales, torch.fx.Proxy):
                self._last_inferred = scales
        options = (self.sampling_ratio, self.canonical_scale, self.canonical_level)
        return _pool_pyramid(x, self.featmap_names, boxes, self.output_size, scales, *options)

    def extra_repr(self) -> str:
        names = ("featmap_names", "output_size", "sampling_ratio")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)
