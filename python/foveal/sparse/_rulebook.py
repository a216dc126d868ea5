from __future__ import annotations

from copy import copy
from functools import partial
from typing import Any

from foveal import _core
from foveal._types import Array, ArrayT, Sizes
from foveal.sparse._tensor import Tensor, trusted_tensor

__all__ = ["Rulebook", "rulebook", "rulebook_from_pairs"]


class Rulebook:
    """Which input row feeds which output row through which tap (position in the kernel).

    Made by `rulebook` or `rulebook_from_pairs`. It is immutable, and can be pickled.
    """

    # The extension reads `_native_rulebook`. The coordinates are its memory, and stay private.
    __slots__ = ("_input_coords", "_native_rulebook", "_options", "_output_coords", "_output_shape")

    _native_rulebook: _core.NativeRulebook
    _input_coords: Array
    _output_coords: Array
    _output_shape: tuple[int, ...]
    # `rulebook_from_pairs` refuses duplicates, so a rulebook that allows them is pickled as its
    # options, and whether it is their inverse.
    _options: tuple[dict[str, Any], bool] | None

    def __init__(self, *_arguments: object) -> None:
        raise TypeError("a Rulebook is made by sparse.rulebook or sparse.rulebook_from_pairs")

    @property
    def kernel_size(self) -> tuple[int, ...]:
        """One number for each spatial axis."""
        return tuple(self._native_rulebook.kernel_size())

    @property
    def input_shape(self) -> tuple[int, ...]:
        """(N, D, H, W) or (N, H, W)."""
        return tuple(self._native_rulebook.input_shape())

    @property
    def output_shape(self) -> tuple[int, ...]:
        """(N, D, H, W) or (N, H, W)."""
        return self._output_shape

    @property
    def input_coords(self) -> Array:
        """A new array of the sites that an operator's input must have, in this order."""
        return _core.copy_of(self._input_coords)

    @property
    def output_coords(self) -> Array:
        """A new array of the sites of an operator's result."""
        return _core.copy_of(self._output_coords)

    @property
    def num_outputs(self) -> int:
        """The number of rows in an operator's result."""
        return int(self._output_coords.shape[0])

    @property
    def num_pairs(self) -> int:
        """M, the number of (input, output) pairs over all taps."""
        return int(self._native_rulebook.num_pairs())

    @property
    def pairs(self) -> Array:
        """A new int32 [3, M] of (tap, input row, output row), by tap then input, as in Paddle."""
        return _core.sparse_export_pairs(self, self._input_coords)[0]

    @property
    def counts(self) -> Array:
        """A new int32 [taps]: the number of pairs per tap, like Paddle's `counter`."""
        return _core.sparse_export_pairs(self, self._input_coords)[1]

    def inverse(self) -> Rulebook:
        """The same pairs with inputs and outputs swapped, at no cost.

        `conv` with it is an inverse convolution: it restores the input's sites, their order and
        its shape.
        """
        inverse = _wrap(self._native_rulebook.inverse(), self._output_coords, self._input_coords)
        if self._options is not None:
            inverse._options = (self._options[0], not self._options[1])
        return inverse

    def __reduce__(self) -> tuple[Any, tuple[Any, ...]]:
        inputs, outputs = self.input_coords, self.output_coords
        # The values are not read, and a pickle holds an object only once.
        x = Tensor(inputs, inputs, self.input_shape)
        if self._options is not None:
            options, is_inverse = self._options
            if is_inverse:
                return Rulebook.inverse, (self.inverse(),)
            return partial(rulebook, **options, allow_duplicates=True), (x, self.kernel_size)
        y = Tensor(outputs, outputs, self._output_shape)
        pairs, counts = _core.sparse_export_pairs(self, self._input_coords)
        return rulebook_from_pairs, (x, y, pairs, counts, self.kernel_size)

    def __repr__(self) -> str:
        return (
            f"sparse.Rulebook(kernel_size={self.kernel_size}, "
            f"inputs={self._input_coords.shape[0]}, outputs={self.num_outputs}, "
            f"pairs={self.num_pairs})"
        )


def _wrap(native: _core.NativeRulebook, input_coords: Array, output_coords: Array) -> Rulebook:
    wrapped = object.__new__(Rulebook)
    wrapped._native_rulebook = native
    wrapped._input_coords = input_coords
    wrapped._output_coords = output_coords
    wrapped._output_shape = native.output_shape()
    wrapped._options = None
    return wrapped


def on_output_sites(values: ArrayT, rulebook: Rulebook) -> Tensor[ArrayT]:
    return trusted_tensor(rulebook._output_coords, values, rulebook._output_shape, True)


def rulebook(
    x: Tensor[Any],
    kernel_size: Sizes,
    *,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    submanifold: bool = False,
    transposed: bool = False,
    output_padding: Sizes = 0,
    allow_duplicates: bool = False,
    backend: str | None = None,
) -> Rulebook:
    """Finds the output sites of a kernel on `x`, and the inputs that feed each.

    Along each axis, input q feeds output o through tap k when
    q = o * stride - padding + k * dilation. An output exists where any input feeds it, and outputs
    are sorted by (n, z, y, x). Time and memory depend on the sites, not on the grid's size.

    Args:
        x: Only its sites are read. One outside the grid is rejected, as is a duplicate by default.
        kernel_size: One number, (z, y, x), or (y, x) on a 2D grid, as are the next three.
        padding: On both sides of an axis.
        submanifold: The outputs are the sites of `x`, in their order. The kernel must be odd and
            the stride 1. The window is centred, whatever `padding` says.
        transposed: Input q feeds output q * stride - padding + k * dilation, on the grid of a dense
            transposed convolution. Only on the host.
        output_padding: Cells added to the end of that grid's axes, or, if negative, cut.
        allow_duplicates: Every row of a duplicate site feeds its outputs. In a submanifold
            rulebook, as in spconv, each row is its own centre; a tap before the centre feeds only
            the first row of a site, and a tap after it reads only the first. Only on the host.
    """
    window = (kernel_size, stride, padding, dilation)
    built = _wrap(
        *_core.sparse_rulebook(
            x, *window, submanifold, transposed, output_padding, allow_duplicates, backend
        )
    )
    if allow_duplicates:
        sizes = {
            "stride": stride,
            "padding": padding,
            "dilation": dilation,
            "output_padding": output_padding,
        }
        options = {name: copy(value) for name, value in sizes.items()}
        built._options = (options | {"submanifold": submanifold, "transposed": transposed}, False)
    return built


def rulebook_from_pairs(
    x: Tensor[Any],
    y: Tensor[Any],
    pairs: Array,
    counts: Array,
    kernel_size: Sizes,
    *,
    backend: str | None = None,
) -> Rulebook:
    """Builds a rulebook from explicit pairs, such as Paddle's.

    Every row must exist, and none may repeat within a tap.

    Args:
        x: Has the input sites.
        y: Has the output sites.
        pairs: Integers [3, M]: tap, input row, output row; or [2, M] without the taps.
            Grouped by ascending tap, and in any order within one.
        counts: Integers [taps], the number of pairs per tap.
        kernel_size: One number, or one for each spatial axis.
    """
    return _wrap(*_core.sparse_rulebook_from_pairs(x, y, pairs, counts, kernel_size, backend))
