import operator
import os
import stat
from pathlib import Path

import numpy as np

from foveal.io._bin import read_bin
from foveal.io._fields import Points, points_of_fields
from foveal.io._pcd import read_pcd
from foveal.io._ply import read_ply

_MOST_BYTES = 4 << 30


def read_points(path: str | os.PathLike[str], *, columns: int | None = None) -> Points:
    """Reads a point cloud as float32 [P, F]: x, y, z, then the file's other fields in its order.

    The name tells the format: KITTI's .bin (4 columns), nuScenes' .pcd.bin (5), .npy, .pcd or .ply.
    The last two need the `cli` extra. A PCD's packed colour becomes the number 0xRRGGBB.

    Args:
        columns: How many the file has. A .bin has no header, so without this its name decides, and
            it is refused if its numbers disagree.

    Raises:
        ValueError: The file is truncated or damaged, or its columns are in doubt. Or it has more
            than 4 GiB, or as text 1 GiB.
    """
    if columns is not None:
        if not hasattr(columns, "__index__"):
            raise TypeError(f"read_points: columns must be an integer, got {columns!r}")
        if not 3 <= (columns := operator.index(columns)) < 2**30:
            raise ValueError(f"read_points: columns must be from 3 to 2^30 - 1, got {columns}")
    try:
        return _read(Path(path), columns)
    except ValueError as error:
        raise ValueError(f"read_points: {path}: {error}") from error


def _read(path: Path, columns: int | None) -> Points:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it must be a file, not a folder, a pipe or a device")
    if status.st_size > _MOST_BYTES:
        raise ValueError(
            f"it must have at most {_MOST_BYTES >> 30} GiB, got {status.st_size:,} bytes"
        )
    match path.suffix.lower():
        case ".bin":
            return read_bin(path, columns)
        case ".npy":
            points = _read_npy(path, columns)
        case ".pcd":
            points = read_pcd(path)
        case ".ply":
            points = read_ply(path)
        case _:
            raise ValueError("the name must end in .bin, .npy, .pcd or .ply")
    if columns not in (None, points.shape[1]):
        raise ValueError(f"it has {points.shape[1]} columns, not the {columns} that were asked for")
    return points


def _read_npy(path: Path, columns: int | None) -> Points:
    try:
        # Mapping it checks the length before any memory is taken.
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, OverflowError) as error:
        raise ValueError(f"it is truncated, or no .npy file of numbers ({error})") from error
    if array.dtype.names:
        return points_of_fields({name: array[name] for name in array.dtype.names}, array.size)
    if array.ndim != 2 or array.shape[1] < 3 or array.dtype.kind not in "fiu":
        raise ValueError(
            f"it must hold numbers [P, F] with x, y and z first, got {array.dtype} "
            f"{list(array.shape)}"
        )
    rows, width = array.shape
    if columns is None and 3 <= rows <= 8 and width > 32:
        raise ValueError(
            f"its shape {[rows, width]} looks like [F, P]: transpose it, or pass columns={width}"
        )
    return np.array(array, np.float32, order="C")
