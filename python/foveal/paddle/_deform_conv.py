from collections.abc import Sequence
from typing import Any

import numpy as np
import paddle
from paddle import Tensor
from paddle.vision import ops

import foveal as fv
from foveal._types import Sizes
from foveal.paddle._bridge import detached, eager, execution_context

_NAME = "deform_conv2d"
_ARGUMENTS = ("x", "offset", "weight", "bias", "mask")


def _is_on_the_rim(offset: Tensor, kernel: Sequence[int], window: dict[str, Any]) -> Tensor:
    """Where a sample's coordinate is exactly -1, as with zero offsets and a padding of 1."""
    stride, padding, dilation = (np.broadcast_to(value, 2) for value in window.values())
    taps = np.indices(kernel).reshape(2, -1).T * dilation - padding
    windows = np.indices(offset.shape[2:]) * stride[:, None, None]
    starts = paddle.to_tensor(taps[..., None, None] + windows, place=offset.place)
    wide = offset if offset.dtype == paddle.float64 else offset.astype("float32")
    groups = offset.shape[1] // taps.size
    positions = wide.reshape([offset.shape[0], groups, *starts.shape]) + starts.astype(wide.dtype)
    return (positions == -1).reshape(offset.shape)


class _DeformConv(paddle.autograd.PyLayer):
    """Takes the tensors that are present, after their names."""

    @staticmethod
    def forward(ctx: Any, window: dict[str, Any], names: list[str], *tensors: Tensor) -> Tensor:
        ctx.window, ctx.names = window, names
        ctx.wanted = {name for name, x in zip(names, tensors, strict=True) if not x.stop_gradient}
        ctx.save_for_backward(*tensors)
        arrays = {name: x.detach() for name, x in zip(names, tensors, strict=True)}
        with execution_context(tensors[0]):
            return fv.deform_conv2d(**arrays, **window).contiguous()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        arrays = {name: x.detach() for name, x in zip(ctx.names, ctx.saved_tensor(), strict=True)}
        arrays.pop("bias", None)
        flags: dict[str, Any] = {f"{name}_grad": name in ctx.wanted for name in _ARGUMENTS[1:]}
        with execution_context(grad):
            results = fv.deform_conv2d_backward(
                grad.detach(), **arrays, **ctx.window, input_grad="x" in ctx.wanted, **flags
            )
        grads = dict(zip(_ARGUMENTS, results, strict=True))
        if "offset" in ctx.wanted:
            # Of the two one-sided derivatives there, Paddle takes the outer one.
            is_flat = _is_on_the_rim(arrays["offset"], arrays["weight"].shape[2:], ctx.window)
            grads["offset"] = grads["offset"] * (~is_flat).astype(grads["offset"].dtype)
        return tuple(grads[name].contiguous() if name in ctx.wanted else None for name in ctx.names)


@eager
def deform_conv2d(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    deformable_groups: int = 1,
    groups: int = 1,
    mask: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """`paddle.vision.ops.deform_conv2d`: a convolution whose taps are each moved by an offset.

    Args:
        x: Floats [N, C, H, W].
        offset: [N, deformable_groups * Kh * Kw * 2, Ho, Wo]: (dy, dx) in pixels, for each tap.
        weight: [Cout, C / groups, Kh, Kw].
        bias: [Cout].
        stride: One number or (height, width), as are `padding` and `dilation`.
        mask: [N, deformable_groups * Kh * Kw, Ho, Wo], a factor for each sample.
        name: Has no effect.
    """
    given: dict[str, Any] = dict(zip(_ARGUMENTS, (x, offset, weight, bias, mask), strict=True))
    tensors = {key: t for key, t in given.items() if t is not None or key not in ("bias", "mask")}
    for key, tensor in tensors.items():
        if detached(_NAME, key, tensor).dtype == paddle.float16:
            tensors[key] = tensor.astype(x.dtype)  # As Paddle does on a CPU.
    if x.ndim == offset.ndim == weight.ndim == 4:
        if x.shape[1] != groups * weight.shape[1]:
            raise ValueError(
                f"{_NAME}: groups times weight's {weight.shape[1]} input channels must be the "
                f"{x.shape[1]} channels of x, got {groups}"
            )
        if offset.shape[1] != deformable_groups * 2 * weight.shape[2] * weight.shape[3]:
            raise ValueError(
                f"{_NAME}: offset must have deformable_groups * Kh * Kw * 2 channels, "
                f"got {offset.shape[1]} for {deformable_groups} groups"
            )
    if np.size(padding) > 2:
        raise ValueError(f"{_NAME}: padding must be one integer or 2, got {padding!r}")
    window = {"stride": stride, "padding": padding, "dilation": dilation}
    return _DeformConv.apply(window, list(tensors), *tensors.values())


class DeformConv2D(ops.DeformConv2D):
    """`paddle.vision.ops.DeformConv2D`, with its parameters, on foveal's `deform_conv2d`."""

    def forward(self, x: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        window = (self._stride, self._padding, self._dilation)
        groups = (self._deformable_groups, self._groups)
        return deform_conv2d(x, offset, self.weight, self.bias, *window, *groups, mask)
