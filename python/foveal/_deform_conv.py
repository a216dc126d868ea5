from collections.abc import Sequence

from foveal import _core
from foveal._types import Array, ArrayT, Sizes

__all__ = ["deform_conv2d", "deform_conv2d_backward"]


def deform_conv2d(
    x: ArrayT,
    offset: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    mask: Array | None = None,
    out: ArrayT | None = None,
    backend: str | None = None,
) -> ArrayT:
    """Deformable convolution: each tap of each window is moved by its own offset.

    A tap is read bilinearly, and pixels outside the map are zero. The shapes of `weight` and
    `offset` give the numbers of groups and of offset groups.

    Args:
        x: Floats [N, C, H, W].
        offset: [N, offset groups * Kh * Kw * 2, Ho, Wo]: (dy, dx) in pixels, for each tap. It may
            have another float type than `x`, but float64 only if that is.
        weight: [Cout, C / groups, Kh, Kw], of the type of `x`.
        bias: [Cout], of the type of `x`.
        stride: One number or (height, width), as is `dilation`.
        padding: Zero padding: one number, (height, width) or (top, left, bottom, right).
        mask: [N, offset groups * Kh * Kw, Ho, Wo], a factor for each sample. It has the same
            choice of types as `offset`.

    Returns:
        [N, Cout, Ho, Wo], of the type and layout of `x`.
    """
    window = (stride, padding, dilation)
    return _core.deform_conv2d(x, offset, weight, bias, *window, mask, out, backend)


def deform_conv2d_backward(
    grad: Array,
    x: Array,
    offset: Array,
    weight: Array,
    *,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    mask: Array | None = None,
    input_grad: bool = True,
    offset_grad: bool = True,
    weight_grad: bool = True,
    bias_grad: bool = True,
    mask_grad: bool = True,
    out: Sequence[Array | None] | None = None,
    backend: str | None = None,
) -> tuple[Array, Array, Array, Array, Array]:
    """The gradients of `deform_conv2d`, whose arguments but the bias it takes after `grad`.

    Args:
        grad: The gradient of the result, [N, Cout, Ho, Wo], of the type of `x`.
        input_grad: False skips that gradient, and likewise for the next four.
        out: Five arrays for the results. A None among them skips that gradient. The arrays are
            overwritten, not accumulated into.

    Returns:
        The gradients for `x`, the offset, the weight, the bias and the mask, each of its array's
        shape and type. One that was skipped is None, as is the mask's if there is no mask.
    """
    wanted = [input_grad, offset_grad, weight_grad, bias_grad, mask is not None and mask_grad]
    if out is not None:
        if not isinstance(out, tuple | list) or len(out) != len(wanted):
            raise TypeError(
                "deform_conv2d_backward: out must be a tuple (dx, doffset, dweight, dbias, dmask)"
            )
        out = [array if flag else None for array, flag in zip(out, wanted, strict=True)]
        wanted = [array is not None for array in out]
    flags = (wanted[0], wanted[1], wanted[2], wanted[3], wanted[4])
    window = (stride, padding, dilation)
    return _core.deform_conv2d_backward(
        grad, x, offset, weight, *window, mask, *flags, out, backend
    )
