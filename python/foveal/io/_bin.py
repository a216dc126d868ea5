"""Sweeps of headerless little-endian float32, as KITTI and nuScenes store them."""

from pathlib import Path

import numpy as np

from foveal.io._fields import Array

# The column count is checked on a sample of this many blocks of this many numbers (64 KiB).
_BLOCK = 256
_SAMPLE_BLOCKS = 64
_MAX_COLUMNS = 64
_MAX_USUAL_COLUMNS = 16  # Up to here, a count is considered even if the file's size rules it out.
_MAX_MULTIPLE = 6  # Of the expected count. Longer periods come from lasers that fire in turn.
# No sweep has positions outside these magnitudes, in any unit; bytes of another type often do.
_MIN_MAGNITUDE, _MAX_MAGNITUDE = 1e-30, 1e9
_MIN_EVIDENCE = 30  # A chi-squared value. Noise reaches it in a few files of 100,000.


def read_bin(path: Path, columns: int | None) -> list[Array]:
    data = np.fromfile(path, np.uint8)
    width = columns or (5 if path.name.lower().endswith(".pcd.bin") else 4)
    numbers = data[: data.size // 4 * 4].view("<f4")
    if columns is None:
        _check_contents(numbers, width)
    if data.size % (4 * width):
        raise ValueError(
            f"its {data.size} bytes are not a whole number of points of {width} float32 columns: "
            "it is truncated, or has another number of columns"
        )
    return [numbers.reshape(-1, width)]


def _check_contents(numbers: Array, width: int) -> None:
    start = numbers[:_BLOCK].tobytes()
    if len(start) >= 64 and not start.translate(None, bytes(range(32, 127)) + b"\t\r\n"):
        raise ValueError("it is text, not little-endian float32: name it .xyz, .pcd or .ply")
    indices = _sample(numbers)
    values = numbers[indices]
    values = np.where(np.isfinite(values), values, np.float32(0))
    # A missing return is a point of zeros or NaN, and may be every other one.
    points = indices // width
    is_return = np.isin(points, points[values != 0])
    indices, values = indices[is_return], values[is_return]
    likely = _likely_width(values, indices, numbers.size, width)
    if likely > width and likely % width == 0 and _varies_smoothly(values, indices, width):
        likely = width
    sizes = np.abs(values[indices % likely < 3])
    is_implausible = (sizes > _MAX_MAGNITUDE) | ((sizes > 0) & (sizes < _MIN_MAGNITUDE))
    if 50 * np.count_nonzero(is_implausible) > sizes.size:
        raise ValueError(
            "its numbers are not little-endian float32 positions: if they are float64 or of "
            "another type, save them as .npy"
        )
    if likely != width:
        raise ValueError(
            f"its name means {width} columns, but its numbers repeat every {likely}: "
            "say how many it has with columns=N"
        )


def _sample(numbers: Array) -> Array:
    """Indices spread over the file, skipping runs of a repeated value, which are padding."""
    bits = numbers.view(np.uint32)
    starts = np.arange(0, bits.size, _BLOCK)
    starts = starts[np.minimum.reduceat(bits, starts) != np.maximum.reduceat(bits, starts)]
    starts = starts[:: max(-(-starts.size // _SAMPLE_BLOCKS), 1)]
    indices = (starts[:, None] + np.arange(_BLOCK)).ravel()
    indices = indices[indices < bits.size]
    runs = np.cumsum(np.diff(bits[indices], prepend=0) != 0)
    return np.extract(np.bincount(runs)[runs] < _MAX_COLUMNS, indices)


def _varies_smoothly(values: Array, indices: Array, width: int) -> bool:
    """Whether some axis changes little from point to point, as in a lattice or a scan.

    Such points may repeat in groups. If the true width were a multiple, the axis would jump.
    """
    for axis in range(3):
        column = values[indices % width == axis].astype(np.float64)
        if column.size > 1:
            low, high = np.quantile(column, [0.25, 0.75])
            if np.quantile(np.abs(np.diff(column)), 0.9) < (high - low) / 2:
                return True
    return False


def _likely_width(values: Array, indices: Array, total: int, width: int) -> int:
    """Columns differ in magnitude, in sign and in being integers, so their count is the period."""
    features = [np.log(np.abs(values) + 1e-3), values < 0, values == np.rint(values)]
    features = [(t - t.mean()) / t.std() for t in features if t.size and t.min() != t.max()]
    periods = [
        period
        for period in range(3, min(_MAX_COLUMNS, values.size // 3) + 1)
        if period <= _MAX_USUAL_COLUMNS or total % period == 0
        if period % width
        or period == width
        or period <= min(_MAX_MULTIPLE * width, values.size // 16)
    ]
    if not features or width not in periods:
        return width
    evidence = {period: _evidence(features, indices, period) for period in periods}
    best = max(evidence.values())
    if best < max(evidence[width], 0) + _MIN_EVIDENCE or best < 1.5 * evidence[width]:
        return width
    # A multiple of the true count explains as much, or with alternating lasers a little more.
    likely = max(periods, key=evidence.__getitem__)
    return min(p for p in periods if likely % p == 0 and evidence[p] > 0.8 * best)


def _evidence(features: list[Array], indices: Array, period: int) -> float:
    """The chi-squared of the column means at this period, minus 1.5 times its value for noise."""
    columns = indices % period
    counts = np.maximum(np.bincount(columns), 1)
    sums = np.array([np.bincount(columns, feature) for feature in features])
    return float((sums**2 / counts).sum()) - 1.5 * len(features) * period
