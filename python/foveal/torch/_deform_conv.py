import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

import foveal as fv
from foveal._types import Sizes
from foveal.torch._arguments import ArgumentValueError, check_floats, integers
from foveal.torch._bridge import Allocator, as_array, empty, is_channels_last, new_result
from foveal.torch._operator import fx_leaf, operator

__all__ = ["DeformConv2d", "deform_conv2d"]

_NAME = "deform_conv2d"


def window_options(window: Sequence[int]) -> dict[str, Any]:
    """The array API's options, from the (height, width) of each in one list."""
    return {"stride": window[0:2], "padding": window[2:4], "dilation": window[4:6]}


def _new_convolved(new: Allocator, x: Tensor, offset: Tensor, weight: Tensor, *_: Any) -> Tensor:
    return new(x, (x.shape[0], weight.shape[0], *offset.shape[2:]), is_channels_last(x))


@operator("deform_conv2d", _new_convolved)
def _convolve(
    out: Tensor,
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    window: Sequence[int],
) -> None:
    arrays = map(as_array, (x, offset, weight, bias))
    fv.deform_conv2d(*arrays, mask=as_array(mask), out=as_array(out), **window_options(window))


def _new_gradients(
    new: Allocator,
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    mask: Tensor | None,
    wanted: Sequence[bool],
    *_: Any,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """An operator cannot return None, so a gradient that is not wanted is empty."""
    return (
        new(x, x.shape, is_channels_last(x)) if wanted[0] else x.new_empty(0),
        new(offset, offset.shape) if wanted[1] else x.new_empty(0),
        new(weight, weight.shape) if wanted[2] else x.new_empty(0),
        new(weight, weight.shape[:1]) if wanted[3] else x.new_empty(0),
        new(mask, mask.shape) if mask is not None and wanted[4] else x.new_empty(0),
    )


@operator("deform_conv2d_backward")
def _convolve_backward(
    grad: Tensor,
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    mask: Tensor | None,
    wanted: Sequence[bool],
    window: Sequence[int],
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    grads = _new_gradients(new_result, x, offset, weight, mask, wanted)
    fv.deform_conv2d_backward(
        *map(as_array, (grad, x, offset, weight)),
        mask=as_array(mask),
        out=[as_array(each) if flag else None for each, flag in zip(grads, wanted, strict=True)],
        **window_options(window),
    )
    return grads


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, offset, weight, _bias, mask, ctx.window = inputs
    ctx.save_for_backward(x, offset, weight, mask)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    wanted = list(ctx.needs_input_grad[:5])
    grads = _convolve_backward(grad, *ctx.saved_tensors, wanted, ctx.window)
    return *(each if flag else None for each, flag in zip(grads, wanted, strict=True)), None


_convolve_backward.register_fake(lambda _grad, *arguments: _new_gradients(empty, *arguments))
_convolve.register_autograd(_backward, setup_context=_save)


@fx_leaf
def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = (1, 1),
    padding: Sizes = (0, 0),
    dilation: Sizes = (1, 1),
    mask: Tensor | None = None,
) -> Tensor:
    """`torchvision.ops.deform_conv2d`: a convolution whose taps are each moved by an offset.

    Under autocast it computes in float32, as torchvision's does on CUDA.

    Args:
        input: Floats [N, C, H, W]. Channels-last gives a channels-last result.
        offset: [N, offset groups * Kh * Kw * 2, Ho, Wo]: (dy, dx) in pixels, for each tap.
        weight: [Cout, C / groups, Kh, Kw].
        bias: [Cout].
        stride: One number or (height, width), as are `padding` and `dilation`.
        mask: [N, offset groups * Kh * Kw, Ho, Wo], a factor for each sample.

    Returns:
        [N, Cout, Ho, Wo], of the type of `input`.
    """
    check_floats(_NAME, "input", input, rank=4)
    check_floats(_NAME, "offset", offset, rank=4)
    check_floats(_NAME, "weight", weight, rank=4)
    if bias is not None:
        check_floats(_NAME, "bias", bias, rank=1)
    if mask is not None:
        check_floats(_NAME, "mask", mask, rank=4)
    window = [
        *integers(_NAME, "stride", stride, 2, minimum=1),
        *integers(_NAME, "padding", padding, 2, minimum=0),
        *integers(_NAME, "dilation", dilation, 2, minimum=1),
    ]
    if input.is_meta or not torch.is_autocast_enabled(input.device.type):
        return _convolve(input, offset, weight, bias, mask, window)
    x, weight, bias = _widened(input), _widened(weight), None if bias is None else _widened(bias)
    return _convolve(x, offset, weight, bias, mask, window).to(input.dtype)


def _widened(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype == torch.float64 else tensor.float()


class DeformConv2d(nn.Module):
    """`torchvision.ops.DeformConv2d`: `deform_conv2d` with its parameters."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__()
        name = "DeformConv2d"
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ArgumentValueError(
                f"{name}: in_channels and out_channels must be divisible by groups, "
                f"got {in_channels}, {out_channels} and {groups}"
            )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = tuple(integers(name, "kernel_size", kernel_size, 2, minimum=1))
        self.stride = tuple(integers(name, "stride", stride, 2, minimum=1))
        self.padding = tuple(integers(name, "padding", padding, 2, minimum=0))
        self.dilation = tuple(integers(name, "dilation", dilation, 2, minimum=1))
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        self.weight = nn.Parameter(torch.empty(shape))
        self.register_parameter("bias", nn.Parameter(torch.empty(out_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Uniform within 1 / sqrt(fan-in), as in torch's convolutions."""
        bound = max(math.prod(self.weight.shape[1:]), 1) ** -0.5
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                nn.init.uniform_(parameter, -bound, bound)

    def forward(self, input: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        window = (self.stride, self.padding, self.dilation)
        return deform_conv2d(input, offset, self.weight, self.bias, *window, mask)

    def extra_repr(self) -> str:
        names = ("kernel_size", "stride", "padding", "dilation", "groups")
        options = ", ".join(f"{name}={getattr(self, name)}" for name in names)
        return f"{self.in_channels}, {self.out_channels}, {options}, bias={self.bias is not None}"
