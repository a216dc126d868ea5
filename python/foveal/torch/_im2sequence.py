from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import foveal as fv
from foveal._types import Sizes
from foveal.torch._arguments import check_tensor, integers
from foveal.torch._bridge import (
    adopt_array,
    as_array,
    as_tensor,
    empty,
    execution_context,
    is_channels_last,
    new_result,
)
from foveal.torch._operator import fx_leaf, operator


def _keywords(window: Sequence[int], sizes: Tensor | None) -> dict[str, Any]:
    """`window` is the kernel, stride, dilation and out_stride as pairs, then four paddings."""
    return {
        "kernel_size": window[0:2],
        "stride": window[2:4],
        "dilation": window[4:6],
        "out_stride": window[6:8],
        "padding": window[8:12],
        "sizes": as_array(sizes),
    }


@operator("im2sequence")
def _im2sequence(x: Tensor, sizes: Tensor | None, window: Sequence[int]) -> tuple[Tensor, Tensor]:
    with execution_context(x):
        batch = fv.im2sequence(as_array(x), **_keywords(window, sizes))
    return adopt_array(batch.values), as_tensor(batch.offsets)


@_im2sequence.register_fake
def _fake_im2sequence(
    x: Tensor, sizes: Tensor | None, window: Sequence[int]
) -> tuple[Tensor, Tensor]:
    rows = x.shape[0]
    for axis in range(2):
        kernel, stride, dilation, _, before, after = window[axis::2]
        rows = rows * (
            (x.shape[2 + axis] + before + after - dilation * (kernel - 1) - 1) // stride + 1
        )
    if sizes is not None:
        rows = torch.library.get_ctx().new_dynamic_size()
    offsets = torch.empty(x.shape[0] + 1, dtype=torch.int64, device="cpu")
    return empty(x, (rows, x.shape[1] * window[0] * window[1])), offsets


@operator("im2sequence_backward")
def _im2sequence_backward(
    grad: Tensor,
    sizes: Tensor | None,
    window: Sequence[int],
    shape: Sequence[int],
    channels_last: bool,
) -> Tensor:
    out = new_result(grad, shape, channels_last)
    with execution_context(grad):
        fv.im2sequence_backward(
            as_array(grad), shape, out=as_array(out), **_keywords(window, sizes)
        )
    return out


@_im2sequence_backward.register_fake
def _fake_backward(
    grad: Tensor, _sizes: Any, _window: Any, shape: Sequence[int], channels_last: bool
) -> Tensor:
    return empty(grad, shape, channels_last)


def _save_forward(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    x, sizes, window = inputs
    ctx.save_for_backward(sizes)
    ctx.options = (window, x.shape, is_channels_last(x))


def _save_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.window = inputs[2]


_im2sequence.register_autograd(
    lambda ctx, grad, _: (
        _im2sequence_backward(grad, *ctx.saved_tensors, *ctx.options),
        None,
        None,
    ),
    setup_context=_save_forward,
)
_im2sequence_backward.register_autograd(
    lambda ctx, grad: (_im2sequence(grad, *ctx.saved_tensors, ctx.window)[0], *[None] * 4),
    setup_context=_save_backward,
)


@fx_leaf
def im2sequence(
    input: Tensor,
    kernel_size: Sizes,
    *,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    sizes: Tensor | Sequence[Sequence[int]] | None = None,
    out_stride: Sizes = 1,
) -> tuple[Tensor, Tensor]:
    """`foveal.im2sequence` with a gradient: cuts each image into windows, in reading order.

    Args:
        input: [N, C, H, W].
        kernel_size: One number or (height, width), like `stride`, `dilation` and `out_stride`.
        padding: Zero padding: one number, (height, width) or (top, left, bottom, right).
        sizes: [N, 2], each image's real (height, width). An image is cropped to
            ceil(size / out_stride) before it is padded.

    Returns:
        The windows, [rows, C * kernel height * kernel width], and int64 offsets [N + 1] on the CPU.
        Image `i` has the rows from `offsets[i]` to `offsets[i + 1]`.
    """
    caller = "im2sequence"
    check_tensor(caller, "input", input, rank=4)
    has_four_sides = hasattr(padding, "__len__") and len(padding) > 2
    sides = integers(caller, "padding", padding, 4 if has_four_sides else 2, minimum=0)
    window = [
        *integers(caller, "kernel_size", kernel_size, 2, minimum=1),
        *integers(caller, "stride", stride, 2, minimum=1),
        *integers(caller, "dilation", dilation, 2, minimum=1),
        *integers(caller, "out_stride", out_stride, 2, minimum=1),
        *(sides if has_four_sides else sides * 2),
    ]
    return _im2sequence(input, None if sizes is None else torch.as_tensor(sizes).detach(), window)
