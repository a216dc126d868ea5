import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

import foveal as fv
from foveal._extras import require
from foveal._files import write_whole
from foveal.cli._birds_eye import birds_eye_view

Result = TypeVar("Result")

#: The voxel size and point range of each network's usual configuration.
PRESETS = {
    "centerpoint": ((0.075, 0.075, 0.2), (-54, -54, -5, 54, 54, 3)),
    "second": ((0.05, 0.05, 0.1), (0, -40, -3, 70.4, 40, 1)),
}


def add_command(commands: Any) -> None:
    summary = "sort a LiDAR sweep into voxels, and draw them from above"
    parser = commands.add_parser("voxelize", help=summary, description=summary)
    parser.add_argument("sweep", type=Path, help="a .bin, .npy, .pcd or .ply file")
    parser.add_argument(
        "--preset",
        type=str.lower,
        choices=PRESETS,
        default="centerpoint",
        help="the grid of CenterPoint on nuScenes (the default) or of SECOND on KITTI",
    )
    parser.add_argument(
        "--voxel-size",
        type=float,
        nargs="+",
        metavar="SIZE",
        help="instead of the preset's: X Y Z, one size for all three, or X Y for pillars",
    )
    parser.add_argument(
        "--range",
        type=float,
        nargs=6,
        metavar=("X0", "Y0", "Z0", "X1", "Y1", "Z1"),
        help="instead of the preset's: the least corner, then the greatest",
    )
    parser.add_argument("--max-points", type=int, metavar="N", help="the most that a voxel keeps")
    parser.add_argument("--max-voxels", type=int, metavar="N", help="the most that are kept")
    parser.add_argument("--columns", type=int, metavar="N", help="how many a .bin file has")
    parser.add_argument(
        "-o", "--output", type=Path, help="the picture (default: the sweep's name + .png, here)"
    )
    parser.set_defaults(run=run)


def _timed(work: Callable[[], Result]) -> tuple[Result, str]:
    start = time.perf_counter()
    result = work()
    return result, f"{(time.perf_counter() - start) * 1e3:.2f} ms"


def run(options: argparse.Namespace) -> int:
    images = require("PIL.Image", "Drawing the voxels")
    picture = options.output or Path(f"{options.sweep.name}.png")
    picture_format = images.registered_extensions().get(picture.suffix.lower())
    if picture_format not in images.SAVE:
        raise ValueError(f"--output must name a picture, such as a .png file, got {picture}")
    preset_size, preset_range = PRESETS[options.preset]
    size = list(options.voxel_size or preset_size)
    size *= 3 if len(size) == 1 else 1
    bounds = options.range or preset_range
    caps = {"max_points": options.max_points, "max_voxels": options.max_voxels}

    points, read_time = _timed(lambda: fv.io.read_points(options.sweep, columns=options.columns))
    voxels, voxelize_time = _timed(lambda: fv.sparse.voxelize(points, size, bounds, **caps))
    kept = int(voxels.counts.sum())
    is_capped = any(cap is not None for cap in caps.values())
    inside = int(fv.sparse.voxelize(points, size, bounds).counts.sum()) if is_capped else kept
    finite = int(np.isfinite(points[:, :3]).all(axis=1).sum())
    causes = {
        "outside the range": finite - inside,
        "not finite": len(points) - finite,
        "over a cap": inside - kept,
    }
    dropped = ", ".join(f"{count:,} {cause}" for cause, count in causes.items() if count)

    drawn = images.fromarray(birds_eye_view(voxels.tensor))
    write_whole(picture, lambda file: drawn.save(file, picture_format))

    cells = " x ".join(map(str, voxels.tensor.shape[:0:-1]))
    backend = next(info for info in fv.describe_backends() if info.available)
    print(f"points:  {len(points):,} of {points.shape[1]} columns")
    print(f"grid:    {cells} cells of {' x '.join(f'{side:g}' for side in size)}")
    print(f"kept:    {kept:,}")
    print(f"dropped: {len(points) - kept:,}" + (f" ({dropped})" if dropped else ""))
    print(
        f"voxels:  {voxels.tensor.nnz:,}, the fullest with {voxels.counts.max(initial=0):,} points"
    )
    print(f"times:   read {read_time}, voxelize {voxelize_time} ({backend.name}, {backend.detail})")
    print(f"picture: {picture}")
    return 0
