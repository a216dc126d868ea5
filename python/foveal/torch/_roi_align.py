from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

import foveal as fv
from foveal._types import Sizes
from foveal.torch._arguments import RoisError, check_floats, check_tensor, integer, integers, real
from foveal.torch._boxes import geometry_type
from foveal.torch._bridge import Allocator, as_array, is_channels_last
from foveal.torch._operator import Operator, fx_leaf, operator

__all__ = ["RoIAlign", "RotatedRoIAlign", "roi_align", "rotated_roi_align"]


def sampling_options(scale: float, ratio: int, aligned: bool) -> dict[str, Any]:
    return {"spatial_scale": scale, "sampling_ratio": ratio, "aligned": aligned}


def new_pooled(new: Allocator, x: Tensor, rois: Tensor, bins: Sequence[int], *_: Any) -> Tensor:
    return new(x, (rois.shape[0], x.shape[1], *bins), is_channels_last(x))


def new_gradient(
    new: Allocator, grad: Tensor, _rois: Tensor, shape: Sequence[int], channels_last: bool, *_: Any
) -> Tensor:
    return new(grad, shape, channels_last)


def register_adjoints(forward: Operator, backward: Operator) -> None:
    """Each is linear, and the other's adjoint, so there are derivatives of every order."""
    forward.register_gradient(
        backward,
        save=lambda x, rois, _bins, *sampling: ([rois], [x.shape, is_channels_last(x), *sampling]),
    )
    backward.register_gradient(
        forward,
        save=lambda grad, rois, _shape, _layout, *sampling: ([rois], [grad.shape[2:], *sampling]),
    )


def register_linear(
    name: str,
    pool: Callable[..., Any],
    spread: Callable[..., Any],
    allocate: Callable[..., Tensor] = new_pooled,
) -> tuple[Operator, Operator]:
    """The operators `name` and `name`_backward, over these functions of the array API."""

    @operator(name, allocate)
    def forward(
        out: Tensor,
        x: Tensor,
        rois: Tensor,
        bins: Sequence[int],
        scale: float,
        ratio: int,
        aligned: bool,
    ) -> None:
        options = sampling_options(scale, ratio, aligned)
        pool(as_array(x), as_array(rois), bins, out=as_array(out), **options)

    @operator(f"{name}_backward", new_gradient)
    def backward(
        out: Tensor,
        grad: Tensor,
        rois: Tensor,
        shape: Sequence[int],
        channels_last: bool,
        scale: float,
        ratio: int,
        aligned: bool,
    ) -> None:
        options = sampling_options(scale, ratio, aligned)
        spread(as_array(grad), as_array(rois), shape, out=as_array(out), **options)

    register_adjoints(forward, backward)
    return forward, backward


_roi_align, _roi_align_backward = register_linear("roi_align", fv.roi_align, fv.roi_align_backward)
_rotated_roi_align, _ = register_linear(
    "rotated_roi_align", fv.rotated.roi_align, fv.rotated.roi_align_backward
)


def _check_rows(caller: str, name: str, boxes: Any, columns: int) -> None:
    check_tensor(caller, name, boxes)
    if boxes.dim() != 2 or boxes.shape[1] != columns:
        raise RoisError(f"{caller}: {name} must be [k, {columns}], got {list(boxes.shape)}")


def as_rois(
    caller: str, boxes: Tensor | Sequence[Tensor], like: Tensor, columns: int = 4
) -> Tensor:
    """Rows with the image's index first, from those or from one [k, columns] per image."""
    if not isinstance(boxes, (list, tuple)):
        _check_rows(caller, "boxes", boxes, 1 + columns)
        return torch.detach(boxes)
    rows = []
    for image, corners in enumerate(boxes):
        _check_rows(caller, f"boxes[{image}]", corners, columns)
        # float16 and bfloat16 would round a large image index.
        wide = corners.to(geometry_type(corners))
        rows.append(torch.constant_pad_nd(wide.detach(), (1, 0), image))
    if len(rows) == 1:
        return rows[0]
    return torch.cat(rows) if rows else like.new_zeros((0, 1 + columns), dtype=torch.float32)


def checked_arguments(
    caller: str, columns: int, input: Tensor, boxes: Any, output_size: Any, scale: Any, ratio: Any
) -> tuple[Any, ...]:
    check_floats(caller, "input", input, rank=4)
    return (
        input,
        as_rois(caller, boxes, input, columns),
        integers(caller, "output_size", output_size, 2, minimum=1),
        real(caller, "spatial_scale", scale),
        integer(caller, "sampling_ratio", ratio),
    )


@fx_leaf
def roi_align(
    input: Tensor,
    boxes: Tensor | Sequence[Tensor],
    output_size: Sizes,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """`torchvision.ops.roi_align`: averages bilinear samples over a grid of bins in each box.

    Args:
        input: Floats [N, C, H, W]. Channels-last gives a channels-last result.
        boxes: Finite (x1, y1, x2, y2) of any float type: [R, 5] with the image's index first, or
            a list with one [k, 4] per image. They get no gradient.
        output_size: Output bins per box, as one number or (height, width).
        spatial_scale: Converts box coordinates to pixels of `input`.
        sampling_ratio: Samples per bin along each axis. Zero or less: ceil(bin size).
        aligned: Puts pixel centres at half-integers.

    Returns:
        [R, C, height, width], of the type of `input`.
    """
    arguments = (input, boxes, output_size, spatial_scale, sampling_ratio)
    return _roi_align(*checked_arguments("roi_align", 4, *arguments), aligned)


@fx_leaf
def rotated_roi_align(
    input: Tensor,
    boxes: Tensor | Sequence[Tensor],
    output_size: Sizes,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    aligned: bool = True,
) -> Tensor:
    """`roi_align` over rotated boxes, on the CPU. It is mmcv's with `clockwise=True`.

    Args:
        boxes: Finite (cx, cy, w, h, angle): [R, 6] with the image's index first, or a list with one
            [k, 5] per image. The angle is in radians, and a positive one turns +x towards +y. They
            get no gradient.
    """
    arguments = (input, boxes, output_size, spatial_scale, sampling_ratio)
    return _rotated_roi_align(*checked_arguments("rotated_roi_align", 5, *arguments), aligned)


class _Layer(nn.Module):
    def __init__(
        self, output_size: Sizes, spatial_scale: float, sampling_ratio: int, aligned: bool = False
    ) -> None:
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = spatial_scale
        self.sampling_ratio = sampling_ratio
        self.aligned = aligned

    def extra_repr(self) -> str:
        names = ("output_size", "spatial_scale", "sampling_ratio", "aligned")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


class RoIAlign(_Layer):
    """`torchvision.ops.RoIAlign`: `roi_align` as a module."""

    def forward(self, input: Tensor, rois: Tensor | Sequence[Tensor]) -> Tensor:
        sampling = (self.spatial_scale, self.sampling_ratio, self.aligned)
        return roi_align(input, rois, self.output_size, *sampling)


class RotatedRoIAlign(_Layer):
    """`rotated_roi_align` as a module. It is mmcv's with `clockwise=True`."""

    def __init__(
        self,
        output_size: Sizes,
        spatial_scale: float,
        sampling_ratio: int = 0,
        aligned: bool = True,
    ) -> None:
        super().__init__(output_size, spatial_scale, sampling_ratio, aligned)

    def forward(self, input: Tensor, rois: Tensor | Sequence[Tensor]) -> Tensor:
        sampling = (self.spatial_scale, self.sampling_ratio, self.aligned)
        return rotated_roi_align(input, rois, self.output_size, *sampling)
