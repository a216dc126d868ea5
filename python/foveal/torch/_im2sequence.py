from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import foveal as fv
from foveal._types import Sizes
from foveal.torch._arguments import check_tensor, integers
from foveal.torch._bridge import adopt_array, as_array, as_tensor, empty, is_channels_last
from foveal.torch._operator import fx_leaf, operator

__all__ = ["im2sequence"]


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


@operator("im2sequence", waits=True)
def _im2sequence(x: Tensor, sizes: Tensor | None, window: Sequence[int]) -> tuple[Tensor, Tensor]:
    batch = fv.im2sequence(as_array(x), **_keywords(window, sizes))
    return adopt_array(batch.values), as_tensor(batch.offsets)


@_im2sequence.register_fake
def _fake_im2sequence(
    x: Tensor, sizes: Tensor | None, window: Sequence[int]
) -> tuple[Tensor, Tensor]:
    rows = x.shape[0]
    for axis in range(2):
        kernel, stride, dilation, _, before, after = window[axis::2]
        padded = x.shape[2 + axis] + before + after
        rows = rows * ((padded - dilation * (kernel - 1) - 1) // stride + 1)
    if sizes is not None:
        rows = torch.library.get_ctx().new_dynamic_size()
    offsets = torch.empty(x.shape[0] + 1, dtype=torch.int64, device="cpu")
    return empty(x, (rows, x.shape[1] * window[0] * window[1])), offsets


@operator(
    "im2sequence_backward",
    lambda new, grad, _sizes, _window, *result: new(grad, *result),
    waits=True,
)
def _im2sequence_backward(
    out: Tensor,
    grad: Tensor,
    sizes: Tensor | None,
    window: Sequence[int],
    shape: Sequence[int],
    channels_last: bool,
) -> None:
    fv.im2sequence_backward(as_array(grad), shape, out=as_array(out), **_keywords(window, sizes))


_im2sequence.register_gradient(
    _im2sequence_backward,
    save=lambda x, sizes, window: ([sizes], [window, x.shape, is_channels_last(x)]),
)
_im2sequence_backward.register_gradient(
    lambda grad, sizes, window: _im2sequence(grad, sizes, window)[0],
    save=lambda _grad, sizes, window, *_result: ([sizes], [window]),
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
