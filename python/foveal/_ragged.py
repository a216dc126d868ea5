"""Batches whose items have different numbers of rows."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from typing import Any, Generic

import numpy as np
from numpy.typing import NDArray

from foveal import _interop
from foveal._types import Array, ArrayT

Indices = NDArray[np.signedinteger[Any]]


def _indices(name: str, given: Array) -> Indices:
    array: NDArray[Any] = _interop.to_numpy("Ragged", name, given)
    if array.dtype.kind not in "iu" and array.size > 0:
        raise TypeError(f"Ragged: {name} must be integers, got {array.dtype}")
    if array.ndim != 1:
        raise ValueError(f"Ragged: {name} must have one axis, got shape {list(array.shape)}")
    return np.array(array, np.int32 if array.dtype == np.int32 else np.int64)


def _rows_of(values: Array) -> int:
    if len(values.shape) == 0:
        raise ValueError("Ragged: values must be an array with at least one axis, got none")
    return int(values.shape[0])


class Ragged(Generic[ArrayT]):
    """A batch whose items have different numbers of rows, like Paddle's LoD tensor.

    Item `i` is `values[offsets[i]:offsets[i + 1]]`. The values are not copied. The offsets start
    with 0 and end with the number of rows; they are copied into a NumPy array, on the host.
    """

    __slots__ = ("_offsets", "_values")

    def __init__(self, values: ArrayT, offsets: Array) -> None:
        self._values: Array = _interop.as_array("Ragged", "values", values)
        self._offsets = bounds = _indices("offsets", offsets)
        rows = _rows_of(self._values)
        if bounds.size == 0 or bounds[0] != 0 or bounds[-1] != rows:
            raise ValueError(f"Ragged: offsets must run from 0 to the {rows} rows, got {bounds}")
        if (bounds[1:] < bounds[:-1]).any():
            raise ValueError(f"Ragged: offsets must not decrease, got {bounds}")

    @classmethod
    def from_lengths(cls, values: ArrayT, lengths: Array) -> Ragged[ArrayT]:
        """Item `i` is the next `lengths[i]` rows of `values`."""
        values = _interop.as_array("Ragged", "values", values)
        counts = _indices("lengths", lengths)
        rows = _rows_of(values)
        if ((counts < 0) | (counts > rows)).any() or counts.sum() != rows:
            raise ValueError(
                f"Ragged: lengths must be at least 0 and add up to the {rows} rows, got {counts}"
            )
        offsets = np.zeros(len(counts) + 1, np.int64)
        np.cumsum(counts, out=offsets[1:])
        return trusted_ragged(values, offsets)

    @classmethod
    def from_list(cls, arrays: Iterable[ArrayT]) -> Ragged[ArrayT]:
        """Concatenates one array per item. If none has a row shape, the values are [0, 4]."""
        items = [_interop.as_array("Ragged", "arrays", array) for array in arrays]
        lengths = [_rows_of(item) for item in items]
        # An empty item often has an accidental shape and type, as `np.array([])` does.
        filled = [item for item, rows in zip(items, lengths, strict=True) if rows > 0]
        for item in filled:
            if tuple(item.shape[1:]) != tuple(filled[0].shape[1:]):
                raise ValueError(
                    "Ragged: arrays must differ only in their first axis, "
                    f"got shapes {list(filled[0].shape)} and {list(item.shape)}"
                )
        shaped = filled or [item for item in items if len(item.shape) > 1][:1]
        shaped = shaped or [np.empty((0, 4), np.float32)]
        return cls.from_lengths(_interop.concatenate(shaped), lengths)

    @property
    def values(self) -> ArrayT:
        """All rows, item after item."""
        values: ArrayT = self._values
        return values

    @property
    def offsets(self) -> Indices:
        """[N + 1], int32 or int64."""
        return self._offsets

    @property
    def lengths(self) -> Indices:
        """[N], the number of rows in each item."""
        return np.diff(self._offsets)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, item: int) -> ArrayT:
        index = operator.index(item)
        if not -len(self) <= index < len(self):
            raise IndexError(f"Ragged: no item {index} in a batch of {len(self)}")
        index %= len(self)
        rows: ArrayT = self._values[int(self._offsets[index]) : int(self._offsets[index + 1])]
        return rows

    def __iter__(self) -> Iterator[ArrayT]:
        return (self[item] for item in range(len(self)))

    def __reduce__(self) -> tuple[type, tuple[ArrayT, Indices]]:
        return type(self), (self._values, self._offsets)

    def __repr__(self) -> str:
        return f"Ragged(shape={list(self._values.shape)}, lengths={self.lengths})"


def trusted_ragged(values: ArrayT, offsets: Indices) -> Ragged[ArrayT]:
    """Skips the checks, which would cost more than a small operator."""
    batch: Ragged[ArrayT] = object.__new__(Ragged)
    batch._values = values
    batch._offsets = offsets
    return batch


def with_values(batch: Ragged[Any], values: ArrayT) -> Ragged[ArrayT]:
    """A batch with the same offsets and new values. The offsets are mutable, so are copied."""
    return trusted_ragged(values, batch._offsets.copy())


def values_like(operator_name: str, name: str, given: Array, offsets: Indices) -> Array:
    """An array as it is, or the values of a Ragged that has these offsets."""
    if not isinstance(given, Ragged):
        return given
    if given.offsets is not offsets and given.offsets.tolist() != offsets.tolist():
        raise ValueError(
            f"{operator_name}: {name} must have the offsets {offsets}, got {given.offsets}"
        )
    return given.values
