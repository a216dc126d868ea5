from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from foveal import _core
from foveal._types import Array, ArrayT
from foveal.sparse._rulebook import Rulebook, on_output_sites
from foveal.sparse._tensor import Tensor

__all__ = ["PackedWeight", "conv", "conv_backward", "pack_weight"]


class PackedWeight:
    """A copy of a convolution's weight, laid out as the kernel reads it. Made by `pack_weight`."""

    # The extension reads `_native_weight`.
    __slots__ = ("_native_weight", "_weight")

    _native_weight: _core.NativeWeight
    _weight: Array

    def __init__(self, *_arguments: object) -> None:
        raise TypeError("a PackedWeight is made by sparse.pack_weight")

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the original weight."""
        return tuple(self._weight.shape)

    def __reduce__(self) -> tuple[Any, tuple[Array]]:
        return pack_weight, (self._weight,)

    def __repr__(self) -> str:
        return f"sparse.PackedWeight(shape={self.shape})"


def pack_weight(weight: Array, *, backend: str | None = None) -> PackedWeight:
    """Repacks a weight once, which `conv` otherwise does in each call. Results are identical.

    Args:
        weight: Floats [Kd, Kh, Kw, Cin, Cout] or [Kh, Kw, Cin, Cout]. It is copied, so later
            changes to it have no effect.
    """
    packed = object.__new__(PackedWeight)
    packed._native_weight, packed._weight = _core.sparse_pack_weight(weight, backend)
    return packed


def conv(
    x: Tensor[ArrayT],
    rulebook: Rulebook,
    weight: Array | PackedWeight,
    bias: Array | None = None,
    *,
    scale: Array | None = None,
    shift: Array | None = None,
    residual: Array | None = None,
    relu: bool = False,
    out: ArrayT | None = None,
    backend: str | None = None,
) -> Tensor[ArrayT]:
    """y[output] = bias + the sum over its pairs of x[input] @ weight[tap], with no kernel flip.

    The rulebook makes it a regular or submanifold convolution, or, as `rulebook.inverse()`, an
    inverse one. For inference, the same pass can go on to `relu(y * scale + shift + residual)`,
    with any of those steps left out. `conv_backward` does not differentiate them.

    Args:
        x: Has the rulebook's input sites, and values [inputs, Cin].
        weight: [Kd, Kh, Kw, Cin, Cout], or [Kh, Kw, Cin, Cout] on a 2D grid, of the values' type.
        bias: [Cout], of the same type. It is added at the output sites only.
        scale: [Cout], of the same type, like `shift`. They can stand for a batch norm.
        residual: [outputs, Cout], of the same type.
        relu: Sets negative results to zero. NaN stays NaN.
        out: An array for the result's values, [outputs, Cout].
    """
    values = _core.sparse_conv(
        x, rulebook, weight, bias, scale, shift, residual, relu, out, backend
    )
    return on_output_sites(values, rulebook)


def conv_backward(
    grad: Array,
    x: Tensor[Any],
    rulebook: Rulebook,
    weight: Array | PackedWeight,
    *,
    input_grad: bool = True,
    weight_grad: bool = True,
    bias_grad: bool = True,
    out: Sequence[Array | None] | None = None,
    backend: str | None = None,
) -> tuple[Array, Array, Array]:
    """The gradients of `conv`.

    Args:
        grad: The gradient of the output's values, [outputs, Cout].
        input_grad: False skips that gradient, and likewise for the next two.
        out: Three arrays for the results. A None among them skips that gradient. The arrays are
            overwritten, not accumulated into.

    Returns:
        The gradients for the values of `x`, the weight and the bias, each shaped like its array,
        or None where it was skipped.
    """
    wanted = (input_grad, weight_grad, bias_grad)
    if out is not None:
        if not isinstance(out, tuple | list) or len(out) != 3:
            raise TypeError("sparse.conv_backward: out must be a tuple (dx, dweight, dbias)")
        out = [array if flag else None for array, flag in zip(out, wanted, strict=True)]
        wanted = (out[0] is not None, out[1] is not None, out[2] is not None)
    return _core.sparse_conv_backward(grad, x, rulebook, weight, *wanted, out, backend)
