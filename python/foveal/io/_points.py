import operator
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from foveal.io._bin import read_bin
from foveal.io._fields import MAX_FILE_BYTES, Array, stack_columns
from foveal.io._las import read_las
from foveal.io._npy import read_npy
from foveal.io._pcd import read_pcd
from foveal.io._ply import read_ply
from foveal.io._table import read_table


def read_points(
    path: str | os.PathLike[str], *, columns: int | None = None, dtype: DTypeLike | None = None
) -> NDArray[np.floating[Any]]:
    """Reads a point cloud as [P, F]: x, y, z, then the file's other numbers in its order.

    The extension selects the format: KITTI's .bin (4 columns), nuScenes' .pcd.bin (5), .npy, .pcd,
    .ply, .las, .laz, or text (.xyz, .txt, .csv, .tsv, .pts, .asc). LAS, LAZ and compressed PCD need
    the `cli` extra. A PCD's packed colour becomes the number 0xRRGGBB.

    Args:
        columns: The file's number of columns. A .bin has no header, so by default its name decides,
            and it is rejected if its contents disagree.
        dtype: float32 or float64. By default float32, unless that would move a value by more than
            0.0001, or by more than 0.00001 of its column's range, or a position in degrees by
            more than 0.1 mm. So UTM coordinates, longitudes and Unix times give float64.

    Raises:
        ValueError: The file is truncated or damaged, or its columns are ambiguous, or it exceeds
            4 GiB (1 GiB for text).
    """
    if columns is not None:
        if not hasattr(columns, "__index__"):
            raise TypeError(f"read_points: columns must be an integer, got {columns!r}")
        if not 3 <= (columns := operator.index(columns)) < 2**30:
            raise ValueError(f"read_points: columns must be from 3 to 2^30 - 1, got {columns}")
    result_type = None if dtype is None else _float_type(dtype)
    try:
        points = stack_columns(_read_columns(Path(path), columns), result_type)
        if columns not in (None, found := points.shape[1]):
            raise ValueError(f"it has {found} columns, not the {columns} that were asked for")
    except ValueError as error:
        raise ValueError(f"read_points: {path}: {error}") from error
    return points


def _float_type(dtype: DTypeLike) -> np.dtype[Any]:
    with suppress(TypeError, ValueError):
        if np.dtype(dtype) in (np.float32, np.float64):
            return np.dtype(dtype)
    raise TypeError(f"read_points: dtype must be NumPy's float32 or float64, got {dtype!r}")


def _read_columns(path: Path, columns: int | None) -> list[Array]:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it must be a file, not a folder, a pipe or a device")
    if status.st_size > MAX_FILE_BYTES:
        raise ValueError(
            f"it must have at most {MAX_FILE_BYTES >> 30} GiB, got {status.st_size:,} bytes"
        )
    match path.suffix.lower():
        case ".bin":
            return read_bin(path, columns)
        case ".npy":
            return read_npy(path, columns)
        case ".pcd":
            return read_pcd(path)
        case ".ply":
            return read_ply(path)
        case ".las" | ".laz":
            return read_las(path)
        case ".asc" | ".csv" | ".pts" | ".tsv" | ".txt" | ".xyz" | ".xyzn" | ".xyzrgb":
            return read_table(path, columns)
    raise ValueError(
        "the name must end in .bin, .npy, .pcd, .ply, .las, .laz, or for text in .xyz, .txt, .csv, "
        ".tsv, .pts or .asc"
    )
