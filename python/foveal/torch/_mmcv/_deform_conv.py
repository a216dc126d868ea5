"""Deformable convolution, versions 1 and 2. The shapes give the kernel's size and the groups."""

import math

import torch
from torch import Tensor

import foveal as fv
from foveal.torch._mmcv._registry import call, extension

_Window = dict[str, tuple[int, int]]


def _window_v1(options: dict[str, int]) -> _Window:
    return {
        "stride": (options["dH"], options["dW"]),
        "padding": (options["padH"], options["padW"]),
        "dilation": (options["dilationH"], options["dilationW"]),
    }


def _window_v2(options: dict[str, int]) -> _Window:
    names = {"stride": "stride", "padding": "pad", "dilation": "dilation"}
    return {ours: (options[f"{name}_h"], options[f"{name}_w"]) for ours, name in names.items()}


def _zero_at_the_border(grad: Tensor, offset: Tensor, weight: Tensor, window: _Window) -> None:
    """A sample at exactly -1 is on a kink. foveal takes the slope inside, and mmcv that outside.

    Offsets start at zero, which puts there every sample in the first row or column of padding.
    """
    kernel, offset = weight.shape[2:], offset.to(torch.promote_types(offset.dtype, torch.float32))
    grad, offset = (each.unflatten(1, (-1, *kernel, 2)) for each in (grad, offset))
    for axis in (0, 1):
        stride, padding, dilation = (window[key][axis] for key in ("stride", "padding", "dilation"))
        taps = torch.arange(kernel[axis], device="cpu") * dilation - padding
        windows = torch.arange(grad.shape[5 + axis], device="cpu") * stride
        if axis == 0:
            taps, windows = taps[:, None], windows[:, None]
        positions = taps[..., None, None] + windows + offset.select(4, axis)
        grad.select(4, axis).masked_fill_(positions == -1, 0)


@extension
def deform_conv_forward(
    input: Tensor,
    weight: Tensor,
    offset: Tensor,
    output: Tensor,
    columns: Tensor,
    ones: Tensor,
    **options: int,
) -> None:
    call(fv.deform_conv2d, input, offset, weight, out=output, **_window_v1(options))


@extension
def deform_conv_backward_input(
    input: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_input: Tensor,
    grad_offset: Tensor,
    weight: Tensor,
    columns: Tensor,
    **options: int,
) -> None:
    window, out = _window_v1(options), (grad_input, grad_offset, None, None, None)
    call(fv.deform_conv2d_backward, grad_output, input, offset, weight, out=out, **window)
    _zero_at_the_border(grad_offset, offset, weight, window)


@extension
def deform_conv_backward_parameters(
    input: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_weight: Tensor,
    columns: Tensor,
    ones: Tensor,
    *,
    scale: float,
    **options: int,
) -> None:
    window, out = _window_v1(options), (None, None, grad_weight, None, None)
    weight = grad_weight.new_zeros(()).expand_as(grad_weight)  # Only its shape matters.
    call(fv.deform_conv2d_backward, grad_output, input, offset, weight, out=out, **window)
    grad_weight *= scale


def _as_read(maps: Tensor, output: Tensor) -> Tensor:
    """Of an offset or mask that is too large, mmcv reads the start of each image's memory.

    mmdet's DyHead passes those of a finer level, and its weights were trained that way.
    """
    shape = (*maps.shape[1:2], *output.shape[2:])
    if maps.dim() != 4 or maps.shape[1:] == shape or math.prod(maps.shape[1:]) < math.prod(shape):
        return maps
    return maps.flatten(1)[:, : math.prod(shape)].unflatten(1, shape)


def _as_written(zeros: Tensor, output: Tensor) -> Tensor:
    if zeros.shape[2:] != output.shape[2:]:  # Lays them out so that `_as_read` gives a view.
        zeros.resize_(zeros.shape, memory_format=torch.contiguous_format)
    return _as_read(zeros, output)


@extension
def modulated_deform_conv_forward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    output: Tensor,
    columns: Tensor,
    *,
    with_bias: bool,
    **options: int,
) -> None:
    arguments = (input, _as_read(offset, output), weight, bias if with_bias else None)
    window = _window_v2(options)
    call(fv.deform_conv2d, *arguments, mask=_as_read(mask, output), out=output, **window)


@extension
def modulated_deform_conv_backward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    columns: Tensor,
    grad_input: Tensor,
    grad_weight: Tensor,
    grad_bias: Tensor,
    grad_offset: Tensor,
    grad_mask: Tensor,
    grad_output: Tensor,
    *,
    with_bias: bool,
    **options: int,
) -> None:
    window = _window_v2(options)
    offset, mask = _as_read(offset, grad_output), _as_read(mask, grad_output)
    grad_offset, grad_mask = (_as_written(each, grad_output) for each in (grad_offset, grad_mask))
    for_bias = grad_bias if with_bias else None
    out = (grad_input, grad_offset, grad_weight, for_bias, grad_mask)
    call(
        fv.deform_conv2d_backward, grad_output, input, offset, weight, mask=mask, out=out, **window
    )
    _zero_at_the_border(grad_offset, offset, weight, window)
