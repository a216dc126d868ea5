import argparse
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

import foveal as fv
from foveal._extras import require
from foveal._files import write_atomically
from foveal.cli._birds_eye import birds_eye_view
from foveal.cli._text import printable

Result = TypeVar("Result")

#: The voxel size and point range of each network's usual configuration.
PRESETS = {
    "centerpoint": ((0.075, 0.075, 0.2), (-54, -54, -5, 54, 54, 3)),
    "second": ((0.05, 0.05, 0.1), (0, -40, -3, 70.4, 40, 1)),
}


def add_command(commands: Any) -> None:
    summary = "sort a LiDAR sweep into voxels, and draw them from above"
    parser = commands.add_parser("voxelize", help=summary, description=summary)
    parser.set_defaults(run=run)
    add = parser.add_argument
    add("sweep", type=Path, help="a .bin, .npy, .pcd, .ply, .las, .laz or text file")
    add(
        "--preset",
        type=str.lower,
        choices=PRESETS,
        default="centerpoint",
        help="the grid of CenterPoint on nuScenes (the default) or of SECOND on KITTI",
    )
    add(
        "--voxel-size",
        type=float,
        nargs="+",
        metavar="SIZE",
        help="instead of the preset's: X Y Z, one size for all three, or X Y for pillars",
    )
    add(
        "--range",
        type=float,
        nargs=6,
        metavar=("X0", "Y0", "Z0", "X1", "Y1", "Z1"),
        help="the minimum corner, then the maximum (default: the preset's range, or the cloud's "
        "bounds if it lies outside that)",
    )
    add("--max-points", type=int, metavar="N", help="maximum points per voxel")
    add("--max-voxels", type=int, metavar="N", help="maximum number of voxels")
    add("--columns", type=int, metavar="N", help="columns in a .bin file")
    add("-o", "--output", type=Path, help="the picture (default: the sweep's name + .png, here)")


def _timed(work: Callable[[], Result]) -> tuple[Result, str]:
    start = time.perf_counter()
    result = work()
    return result, f"{(time.perf_counter() - start) * 1e3:.2f} ms"


def _default_range(
    positions: NDArray[Any], size: Sequence[float], preset: Sequence[float]
) -> Sequence[float]:
    """The preset's range, which surrounds the sensor, or the cloud's bounds if that is empty."""
    is_inside = ((positions >= preset[:3]) & (positions < preset[3:])).all(axis=1)
    is_valid_size = len(size) in (2, 3) and all(0 < side < math.inf for side in size)
    if is_inside.any() or len(positions) == 0 or not is_valid_size:
        return preset
    sides = np.array([*size, 1][:3])
    # Whole cells, and one to spare so that rounding drops no point.
    low = np.floor(positions.min(axis=0) / sides) - 1
    high = np.floor(positions.max(axis=0) / sides) + 2
    return [*map(float, low * sides), *map(float, high * sides)]


def run(options: argparse.Namespace) -> int:
    images = require("PIL.Image", "Drawing the voxels")
    picture = options.output or Path(f"{options.sweep.name}.png")
    picture_format = images.registered_extensions().get(picture.suffix.lower())
    if picture_format not in images.SAVE:
        raise ValueError(f"--output must name a picture, such as a .png file, got {picture}")
    if picture.exists() and picture.samefile(options.sweep):
        raise ValueError(f"--output must not be the sweep itself, got {picture}")
    preset_size, preset_range = PRESETS[options.preset]
    size = list(options.voxel_size or preset_size)
    size *= 3 if len(size) == 1 else 1
    caps = {"max_points": options.max_points, "max_voxels": options.max_voxels}

    points, read_time = _timed(lambda: fv.io.read_points(options.sweep, columns=options.columns))
    positions = points[np.isfinite(points[:, :3]).all(axis=1), :3]
    bounds = options.range or _default_range(positions, size, preset_range)
    voxels, voxelize_time = _timed(lambda: fv.sparse.voxelize(points, size, bounds, **caps))
    kept = int(voxels.counts.sum())
    is_capped = any(cap is not None for cap in caps.values())
    inside = int(fv.sparse.voxelize(points, size, bounds).counts.sum()) if is_capped else kept
    causes = {
        "outside the range": len(positions) - inside,
        "not finite": len(points) - len(positions),
        "over a cap": inside - kept,
    }
    dropped = ", ".join(f"{count:,} {cause}" for cause, count in causes.items() if count)

    drawn = images.fromarray(birds_eye_view(voxels.tensor))
    write_atomically(picture, lambda file: drawn.save(file, picture_format))

    cells = " x ".join(map(str, voxels.tensor.shape[:0:-1]))
    backend = next(info for info in fv.describe_backends() if info.available)
    print(f"points:  {len(points):,} of {points.shape[1]} columns")
    print(f"grid:    {cells} cells of {' x '.join(f'{side:g}' for side in size)}")
    corners = (", ".join(f"{value:.12g}" for value in part) for part in (bounds[:3], bounds[3:]))
    print("range:   ({}) to ({})".format(*corners))
    print(f"kept:    {kept:,}")
    print(f"dropped: {len(points) - kept:,}" + (f" ({dropped})" if dropped else ""))
    fullest = voxels.counts.max(initial=0)
    print(f"voxels:  {voxels.tensor.nnz:,}, the fullest with {fullest:,} points")
    print(f"times:   read {read_time}, voxelize {voxelize_time} ({backend.name}, {backend.detail})")
    print(f"picture: {printable(picture)}")
    return 0
