"""Combines a file's fields into one array of points."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

MAX_FILE_BYTES = 4 << 30

# The rounding error allowed for float32: 0.1 mm or 0.1 ms, which holds for values below 2,048. The
# second bound is relative to the column's range, for data in coarse units.
_MAX_ERROR = 1e-4
_MAX_RELATIVE_ERROR = 1e-5
_MAX_DEGREES_ERROR = 1e-9  # 0.1 mm on the ground


class Field(NamedTuple):
    name: str
    values: Array  # [P], or [P, K] for K columns


class Geographic(list[Array]):
    """Columns whose x and y the file declares to be degrees."""


def quoted(text: str) -> str:
    """A file's text for a message: short, and with its control characters escaped."""
    return repr(text if len(text) <= 80 else text[:77] + "...")


def position_first(fields: Sequence[Field]) -> list[Array]:
    """The values of x, y and z, then those of the other fields in their order."""
    names = [field.name for field in fields]
    position = []
    for axis in "xyz":
        name = axis if axis in names else axis.upper()
        if names.count(name) != 1:
            found = quoted(" ".join(names))
            raise ValueError(f"it must have the fields x, y and z, once each, got {found}")
        position.append(names.index(name))
        if fields[position[-1]].values.shape[1:] not in ((), (1,)):
            raise ValueError(f"its field {name} must hold one number per point")
    others = [index for index in range(len(fields)) if index not in position]
    return [fields[index].values for index in position + others]


def stack_columns(blocks: Sequence[Array], dtype: np.dtype[Any] | None) -> Array:
    """The blocks side by side, by default in float32 if that suffices for each."""
    tables = [block[:, None] if block.ndim == 1 else block for block in blocks]
    with np.errstate(all="ignore"):  # Signalling NaNs, and values past float32's range
        if dtype is None:
            needs_float64 = not all(map(float32_suffices, blocks)) or _degrees_need_float64(blocks)
            dtype = np.dtype(np.float64 if needs_float64 else np.float32)
        if len(tables) == 1 and tables[0].flags.writeable:
            return np.ascontiguousarray(tables[0], dtype)
        points = np.empty((len(tables[0]), sum(table.shape[1] for table in tables)), dtype)
        return np.concatenate(tables, axis=1, out=points)


def float32_suffices(block: Array) -> bool:
    """Whether rounding to float32 keeps each column within both bounds."""
    if block.size == 0 or np.can_cast(block.dtype, np.float32):
        return True
    # Column by column in memory, where NumPy reduces fastest.
    values = np.array(block, np.float64, order="F")
    values[np.isinf(values)] = np.nan
    error = np.fmax.reduce(np.abs(values.astype(np.float32) - values))
    spread = np.fmax.reduce(values) - np.fmin.reduce(values)
    is_too_coarse = (spread > 0) & (error > _MAX_RELATIVE_ERROR * spread)
    return not np.any((error > _MAX_ERROR) | is_too_coarse)


def _degrees_need_float64(blocks: Sequence[Array]) -> bool:
    """Whether x and y may be degrees, and float32 would move them too far on the ground."""
    axes = [column for block in blocks[:3] for column in np.atleast_2d(block.T)[:3]][:3]
    if all(np.can_cast(axis.dtype, np.float32) for axis in axes[:2]):
        return False
    position = np.array(axes, np.float64)
    # Zeros stand for no fix or no return.
    position = position.compress(np.isfinite(position[:2]).all(0) & position[:2].any(0), axis=1)
    if not np.any(np.abs(position[:2].astype(np.float32) - position[:2]) > _MAX_DEGREES_ERROR):
        return False
    return isinstance(blocks, Geographic) or _may_be_degrees(*position)


def _may_be_degrees(x: Array, y: Array, z: Array) -> bool:
    """A sensor is in or near its cloud. A site in degrees is far from the origin for its width."""
    low, high = np.array([x.min(), y.min()]), np.array([x.max(), y.max()])
    extent = np.maximum(-low, high)
    if extent.max() > 360 or extent.min() > 90:
        return False
    width, distance = (high - low).max(), np.hypot(*np.clip(0, low, high))
    # Heights in metres dwarf a width in degrees, if there are any.
    has_one_unit = 0 < np.fmax.reduce(z) - np.fmin.reduce(z) < 2 * width
    return bool(0 < width < distance * (0.1 if has_one_unit else 2))


def check_not_transposed(shape: Sequence[int]) -> None:
    """A few rows of very many columns are more likely the fields of many points."""
    *leading, width = shape
    if width > 32 and any(3 <= size <= 8 for size in leading):
        raise ValueError(
            f"its shape {list(shape)} looks like [F, P]: transpose it, or pass columns={width}"
        )
