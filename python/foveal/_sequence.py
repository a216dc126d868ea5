from collections.abc import Sequence

from foveal import _core
from foveal._ragged import Ragged, trusted_ragged
from foveal._types import Array, ArrayT, Sizes

__all__ = ["im2sequence", "im2sequence_backward"]


def im2sequence(
    x: ArrayT,
    kernel_size: Sizes,
    *,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    sizes: Array | None = None,
    out_stride: Sizes = 1,
    out: Ragged[ArrayT] | ArrayT | None = None,
    backend: str | None = None,
) -> Ragged[ArrayT]:
    """Cuts each image into a sequence of windows, in reading order.

    Args:
        x: [N, C, H, W], floats or integers.
        kernel_size: One number or (height, width), as are `stride`, `dilation` and `out_stride`.
        padding: Zero padding: one number, (height, width) or (top, left, bottom, right).
        sizes: [N, 2], each image's real (height, width); floats are truncated. An image is cropped
            to ceil(size / out_stride) before it is padded, and has no windows if none fits.
        out: An array for the result's values.

    Returns:
        One item per image, of shape [windows, C * kernel height * kernel width]. A window's values
        run over channel, then row, then column.
    """
    target = out.values if isinstance(out, Ragged) else out
    geometry = (kernel_size, stride, padding, dilation, sizes, out_stride)
    return trusted_ragged(*_core.im2sequence(x, *geometry, target, backend))


def im2sequence_backward(
    grad: Ragged[ArrayT] | ArrayT,
    input_shape: Sequence[int],
    kernel_size: Sizes,
    *,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    sizes: Array | None = None,
    out_stride: Sizes = 1,
    channels_last: bool = False,
    out: ArrayT | None = None,
    backend: str | None = None,
) -> ArrayT:
    """The gradient of `im2sequence` for `x`: each value is added back where it was read.

    Args:
        grad: Floats, the gradient of the sequences: a Ragged, or its values.
        input_shape: [N, C, H, W].
        kernel_size: As in `im2sequence`, as are the options up to `out_stride`.
        channels_last: The result's layout.
        out: An array for the result. It is overwritten, not accumulated into.

    Returns:
        [N, C, H, W], zero outside each image's real size.
    """
    options = (kernel_size, stride, padding, dilation, sizes, out_stride, channels_last)
    return _core.im2sequence_backward(grad, input_shape, *options, out, backend)
