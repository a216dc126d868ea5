from typing import Any

import numpy as np
import paddle
from paddle import Tensor

import foveal as fv
from foveal._types import Sizes
from foveal.paddle._bridge import WithGradient, eager
from foveal.paddle._dense import maps_and_rois


@eager
def roi_pool(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor,
    output_size: Sizes,
    spatial_scale: float = 1.0,
    name: str | None = None,
) -> Tensor:
    """`paddle.vision.ops.roi_pool`, on the CPU: the largest pixel in each bin of each box.

    The arguments are as in `roi_align`. Bins are exact, where Paddle's may stray by a pixel.
    """
    maps, rois = maps_and_rois("roi_pool", x, boxes, boxes_num)
    shape, scale = list(x.shape), _as_float32(spatial_scale)
    if x.stop_gradient or not paddle.is_grad_enabled():
        return fv.roi_pool(maps, rois, output_size, spatial_scale=scale).contiguous()
    pooled, argmax = fv.roi_pool_with_argmax(maps, rois, output_size, spatial_scale=scale)
    return WithGradient.apply(
        x,
        lambda: pooled,
        lambda grad: fv.roi_pool_backward(grad, rois, argmax, shape, channels_last=False),
    )


@eager
def psroi_pool(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor,
    output_size: Sizes,
    spatial_scale: float = 1.0,
    name: str | None = None,
) -> Tensor:
    """`paddle.vision.ops.psroi_pool`, on the CPU: the mean of each bin, in channels of its own.

    `x` is [N, C * height * width, H, W], and the rest is as in `roi_align`. Unlike torchvision's,
    it rounds a box's corners before it scales them.
    """
    maps, rois = maps_and_rois("psroi_pool", x, boxes, boxes_num)
    shape = list(x.shape)
    options: dict[str, Any] = {"spatial_scale": _as_float32(spatial_scale), "rounding": "rfcn"}
    return WithGradient.apply(
        x,
        lambda: fv.ps_roi_pool(maps, rois, output_size, **options),
        lambda grad: fv.ps_roi_pool_backward(grad, rois, shape, channels_last=False, **options),
    )


def _as_float32(scale: Any) -> Any:
    """Paddle rounds the scale even for float64 boxes, and that can move a bin by a pixel."""
    return float(np.float32(scale)) if isinstance(scale, float) else scale


class _Layer(paddle.nn.Layer):
    def __init__(self, output_size: Sizes, spatial_scale: float = 1.0) -> None:
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = spatial_scale

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}, spatial_scale={self.spatial_scale}"


class RoIPool(_Layer):
    """`paddle.vision.ops.RoIPool`: `roi_pool` as a layer."""

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor) -> Tensor:
        return roi_pool(x, boxes, boxes_num, self.output_size, self.spatial_scale)


class PSRoIPool(_Layer):
    """`paddle.vision.ops.PSRoIPool`: `psroi_pool` as a layer."""

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor) -> Tensor:
        return psroi_pool(x, boxes, boxes_num, self.output_size, self.spatial_scale)
