from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, Generic, Literal, TypeVar

from foveal import _core, _interop
from foveal._types import Array, ArrayT

__all__ = ["Tensor", "coalesce"]

OtherT = TypeVar("OtherT")


class Tensor(Generic[ArrayT]):
    """A sparse tensor in coordinate form: a row of features for each occupied cell, or site.

    Nothing is copied. Sites may come in any order. Operators, rather than this class, reject a
    duplicate site or one outside the grid; `coalesce` merges duplicates.

    Args:
        coords: Integers: [nnz, 4] as (n, z, y, x), or [nnz, 3] as (n, y, x) on a 2D grid.
            Types other than int32 and int64 are converted in each call.
        values: Floats [nnz, C].
        shape: (N, D, H, W) or (N, H, W), without the channels.
    """

    # The extension reads the first three. A result's `_coords` start as its rulebook's own memory,
    # which operators need not compare. So that nobody writes to that, `coords` swaps in a copy.
    __slots__ = ("_coords", "_features", "_shape", "_shares_coords")

    def __init__(self, coords: Array, values: ArrayT, shape: Sequence[int]) -> None:
        try:
            self._shape = tuple(operator.index(extent) for extent in shape)
        except TypeError:
            raise TypeError(f"sparse.Tensor: shape must be integers, got {shape!r}") from None
        if len(self._shape) not in (3, 4) or min(self._shape) < 0:
            raise ValueError(f"sparse.Tensor: shape must be (N, D, H, W) or (N, H, W), got {shape}")
        self._coords: Array = _interop.as_array("sparse.Tensor", "coords", coords)
        self._shares_coords = False
        self._features: Array = _interop.as_array("sparse.Tensor", "values", values)
        sites, features = list(self._coords.shape), list(self._features.shape)
        if sites[1:] != [len(self._shape)]:
            raise ValueError(
                f"sparse.Tensor: coords must have shape [nnz, {len(self._shape)}], a column for "
                f"each axis of {self._shape}, got {sites}"
            )
        if len(features) != 2 or features[0] != sites[0]:
            raise ValueError(
                f"sparse.Tensor: values must have shape [{sites[0]}, C], one row per site, "
                f"got {features}"
            )

    @property
    def coords(self) -> Array:
        """[nnz, 4] or [nnz, 3]. If you modify them, build a new rulebook."""
        if self._shares_coords:
            self._coords, self._shares_coords = _core.copy_of(self._coords), False
        return self._coords

    @property
    def values(self) -> ArrayT:
        """[nnz, C]."""
        values: ArrayT = self._features
        return values

    @property
    def shape(self) -> tuple[int, ...]:
        """(N, D, H, W) or (N, H, W)."""
        return self._shape

    @property
    def nnz(self) -> int:
        """The number of sites."""
        return int(self._coords.shape[0])

    def with_values(self, values: OtherT) -> Tensor[OtherT]:
        """The same sites with other features [nnz, any C], such as after an activation."""
        shares_coords = self._shares_coords  # First, as another thread may be reading `coords`.
        tensor = Tensor(self._coords, values, self._shape)
        tensor._shares_coords = shares_coords
        return tensor

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return type(self), (self.coords, self._features, self._shape)

    def __repr__(self) -> str:
        channels = self._features.shape[1]
        return f"sparse.Tensor(shape={self._shape}, nnz={self.nnz}, channels={channels})"


def trusted_tensor(
    coords: Array, values: ArrayT, shape: tuple[int, ...], shares_coords: bool = False
) -> Tensor[ArrayT]:
    """Skips the checks, which would cost more than a small operator."""
    tensor: Tensor[ArrayT] = object.__new__(Tensor)
    tensor._coords = coords
    tensor._features = values
    tensor._shape = shape
    tensor._shares_coords = shares_coords
    return tensor


def coalesce(
    x: Tensor[ArrayT],
    reduce: Literal["sum", "mean", "max"] = "sum",
    *,
    backend: str | None = None,
) -> Tensor[ArrayT]:
    """Merges the rows that share a site, and sorts the sites by (n, z, y, x).

    Args:
        reduce: How a site's rows combine, channel by channel. A maximum propagates NaN.
    """
    return trusted_tensor(*_core.sparse_coalesce(x, reduce, backend))
