"""mmcv's copy of spconv 1, which Cylinder3D always uses, and all of mmdet3d without spconv 2.

Its layers only pass their table of index pairs from one function to the next, so what defines a
rulebook can take its place.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from foveal._types import Sizes
from foveal.torch import _sparse_ops
from foveal.torch._arguments import integers
from foveal.torch._mmcv._registry import wrapper
from foveal.torch._sparse_ops import INVERSE, REGULAR, SUBMANIFOLD, TRANSPOSED


@dataclass(frozen=True, eq=False)
class _Pairs:
    inputs: Tensor
    outputs: Tensor
    grid: tuple[int, ...]  # With the batch size first.
    window: tuple[int, ...]
    kind: str

    @property
    def kernel_size(self) -> tuple[int, ...]:
        return self.window[: len(self.grid) - 1]

    @property
    def shape(self) -> tuple[int, ...]:
        """That of mmcv's table."""
        return math.prod(self.kernel_size), 2, len(self.inputs)

    def to(self, _device: Any) -> "_Pairs":
        return self


@wrapper("sparse_ops", "get_indice_pairs")
def _get_indice_pairs(
    indices: Tensor,
    batch_size: int,
    spatial_shape: Sequence[int],
    ksize: Sizes = 3,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    out_padding: Sizes = 0,
    subm: bool = False,
    transpose: bool = False,
    grid: Tensor | None = None,
) -> Any:
    axes = indices.shape[1] - 1
    if axes not in (2, 3):
        return NotImplemented

    def per_axis(name: str, value: Any, minimum: int) -> list[int]:
        return integers("get_indice_pairs", name, value, axes, minimum)

    kernel, steps = per_axis("ksize", ksize, 1), per_axis("dilation", dilation, 1)
    window = kernel + per_axis("stride", 1 if subm else stride, 1)
    window += per_axis("padding", 0 if subm else padding, 0) + steps
    kind = SUBMANIFOLD if subm else TRANSPOSED if transpose else REGULAR
    if kind == TRANSPOSED:  # mmcv sizes the output's grid as if the kernel were not dilated.
        parts = zip(per_axis("out_padding", out_padding, 0), kernel, steps, strict=True)
        window += [extra - (size - 1) * (step - 1) for extra, size, step in parts]
    shape = int(batch_size), *per_axis("spatial_shape", spatial_shape, 0)
    outputs = _sparse_ops.output_sites(indices, shape, window, kind)
    pairs = _Pairs(outputs if subm else indices.clone(), outputs, shape, tuple(window), kind)
    # The caller may write to the sites. The pairs also stand in for their counts.
    return outputs.clone(), pairs, pairs


def _convolve(features: Tensor, filters: Tensor, pairs: _Pairs, inverse: bool) -> Tensor:
    # A layer takes the window stored under its key, whatever its own, and as many of its weights
    # as that has taps. Cylinder3D's checkpoints were trained so.
    taps = filters.flatten(0, -3)[: pairs.shape[0]]
    weight = taps.unflatten(0, pairs.kernel_size).movedim(-1, 0)
    sites, kind = (pairs.outputs, INVERSE) if inverse else (pairs.inputs, pairs.kind)
    rulebook = pairs.inputs, pairs.outputs, pairs.grid, pairs.window, kind
    return _sparse_ops.conv(features, weight.to(features.dtype), None, sites, *rulebook)


@wrapper("sparse_functional", "indice_conv")
@wrapper("sparse_functional", "indice_subm_conv")
def _indice_conv(features: Tensor, filters: Tensor, pairs: _Pairs, *_counts: Any) -> Tensor:
    return _convolve(features, filters, pairs, inverse=False)


@wrapper("sparse_functional", "indice_inverse_conv")
def _indice_inverse_conv(features: Tensor, filters: Tensor, pairs: _Pairs, *_counts: Any) -> Tensor:
    return _convolve(features, filters, pairs, inverse=True)


@wrapper("sparse_functional", "indice_maxpool")
def _indice_maxpool(features: Tensor, pairs: _Pairs, *_counts: Any) -> Tensor:
    """mmcv's maxima start from 0."""
    if pairs.kind != REGULAR:
        raise NotImplementedError("indice_maxpool: foveal has no submanifold pooling")
    pooled = _sparse_ops.max_pool(features, pairs.inputs, pairs.outputs, pairs.grid, pairs.window)
    return pooled.clamp(min=0)
