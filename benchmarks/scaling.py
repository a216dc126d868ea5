"""Prints how time and memory grow from a usual size to ten times that, on one thread.

    PYTHONPATH=python python benchmarks/scaling.py [WORD...]

It needs Linux, and the `cli` extra's readers. Words pick the rows whose names have one of them.
"""

import ctypes
import re
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import laspy
import numpy as np
from PIL import Image

import foveal as fv
from foveal import sparse, yolo
from foveal.cli._photos import read_photo
from foveal.points import ball_query, nearest

Call = Callable[[], object]
M_MMAP_THRESHOLD = -3

rng = np.random.default_rng(0)


def floats(*shape: int) -> Any:
    return rng.random(shape, np.float32)


def boxes(count: int, side: float) -> Any:
    corners = floats(count, 2) * side
    return np.hstack([corners, corners + 8 + 24 * floats(count, 2)])


def pooling(count: int = 500, side: int = 200, ratio: int = 2, backward: bool = False) -> Call:
    x, rois = floats(1, 64, side, side), [boxes(count, side - 32)]
    if backward:
        return partial(fv.roi_align_backward, floats(count, 64, 7, 7), rois, x.shape)
    return partial(fv.roi_align, x, rois, 7, sampling_ratio=ratio)


def windows(width: int = 320, kernel: int = 3, backward: bool = False) -> Call:
    x, size = floats(8, 32, 16, width), (3, kernel)
    if backward:
        return partial(fv.im2sequence_backward, fv.im2sequence(x, size), x.shape, size)
    return partial(fv.im2sequence, x, size)


def detector_rows(count: int) -> Any:
    rows = floats(1, count, 85)
    rows[0, :, :4] = fv.box_convert(boxes(count, 4 * count**0.5), "xyxy", "cxcywh")
    rows[0, :, 4] **= 50
    return rows


def sweep(scale: int) -> Any:
    """Rough ground, whose area grows with the points."""
    side = 32 * scale**0.5
    return floats(100_000 * scale, 4) * np.array([side, side, 0.4, 1], np.float32)


def searching(operator: Callable[..., object], scale: int, *options: float) -> Call:
    points = sweep(scale)[:, :3]
    return partial(operator, points, points[::10], *options)


def boxed(operator: Callable[..., object], scale: int, *options: int) -> Call:
    """A car for each 1,000 points. With options, the operator pools 16 channels."""
    points = sweep(scale)
    cars = np.c_[points[::1000, :3], floats(100 * scale, 4) + np.array([3.5, 1.5, 1.4, 0], "f4")]
    values = [floats(len(points), 16)] if options else []
    return partial(operator, *values, points, cars, *options)


def linked(scale: int, *shape: int) -> tuple[Any, Any]:
    """Features of 100,000 points, and for each, indices of this shape."""
    count = 100_000 * scale
    return floats(count, 16), rng.integers(count, size=(count, *shape))


def voxelizing(scale: int) -> Call:
    return partial(sparse.voxelize, sweep(scale), (0.1, 0.1, 0.2), (0, 0, -2, 102.4, 102.4, 2))


def sites(scale: int) -> Any:
    voxels: Any = voxelizing(scale)()
    return voxels.tensor.with_values(floats(voxels.tensor.nnz, 16))


def layer(operator: Callable[..., object], scale: int = 1, kernel: int = 3) -> Call:
    x = sites(scale)
    book = sparse.rulebook(x, (3, 3, kernel), submanifold=True)
    if operator is sparse.max_pool:
        return partial(operator, x, book)
    gradient = [x.values] if operator is sparse.conv_backward else []
    return partial(operator, *gradient, x, book, floats(3, 3, kernel, 16, 16))


def photo(scale: int) -> Any:
    return rng.integers(256, size=(int(1080 * scale**0.5), int(1920 * scale**0.5), 3), dtype="u1")


def photo_file(folder: Path, scale: int) -> Call:
    Image.fromarray(photo(scale) // 32).save(folder / "photo.jpg")
    return partial(read_photo, folder / "photo.jpg")


def point_file(folder: Path, suffix: str, is_text: bool, scale: int) -> Call:
    points = sweep(scale)[: (20_000 if is_text else 100_000) * scale]
    count = len(points)
    pcd = "VERSION 0.7\nFIELDS x y z i\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 1\n"
    pcd += f"WIDTH {count}\nHEIGHT 1\nPOINTS {count}\nDATA {'ascii' if is_text else 'binary'}\n"
    ply = f"ply\nformat {'ascii' if is_text else 'binary_little_endian'} 1.0\n"
    ply += f"element vertex {count}\n" + "".join(f"property float {name}\n" for name in "xyzi")
    path = folder / f"points{suffix}"
    with path.open("wb") as file:
        file.write({".pcd": pcd, ".ply": ply + "end_header\n"}.get(suffix, "").encode())
        if is_text:
            np.savetxt(file, points, "%.6f")
        else:
            file.write(points.tobytes())
    return partial(fv.io.read_points, path)


def laz_file(folder: Path, scale: int) -> Call:
    cloud = laspy.create(point_format=6)
    cloud.xyz = sweep(scale)[:, :3]
    cloud.write(folder / "points.laz", laz_backend=laspy.LazBackend.Lazrs)
    return partial(fv.io.read_points, folder / "points.laz")


def rows_in(folder: Path) -> dict[str, Callable[[int], Call]]:
    """Each makes its call at a scale of 1 or 10."""
    v5 = yolo.preset("yolov5", strides=())
    return {
        "roi_align: 500 boxes": lambda k: pooling(count=500 * k),
        "roi_align: 200 x 200 pixels, with its boxes": lambda k: pooling(
            500 * k, int(200 * k**0.5)
        ),
        "roi_align: sampling ratio 2": lambda k: pooling(ratio=2 * k),
        "roi_align: sampling ratio 100": lambda k: pooling(ratio=100 * k),
        "roi_align_backward: 500 boxes": lambda k: pooling(count=500 * k, backward=True),
        "im2sequence: width 320": lambda k: windows(width=320 * k),
        "im2sequence: 9 taps": lambda k: windows(kernel=3 * k),
        "im2sequence_backward: width 320": lambda k: windows(width=320 * k, backward=True),
        "im2sequence_backward: 9 taps": lambda k: windows(kernel=3 * k, backward=True),
        "nms: 30,000 boxes": lambda k: partial(
            fv.nms, boxes(30_000 * k, 640 * k**0.5), floats(30_000 * k), 0.5
        ),
        "box_iou: 1,000 x 1,000": lambda k: partial(
            fv.box_iou, boxes(1000 * k, 640), boxes(1000, 640)
        ),
        "yolo_decode: 25,200 rows": lambda k: partial(
            fv.yolo_decode, detector_rows(25_200 * k), 0, 8, 9
        ),
        "yolo.postprocess: 25,200 rows": lambda k: partial(
            yolo.postprocess, detector_rows(25_200 * k), v5
        ),
        "yolo.preprocess: 2 megapixels": lambda k: partial(yolo.preprocess, photo(k), v5),
        "Reading a JPEG: 2 megapixels": partial(photo_file, folder),
        "points.group: 100,000 points": lambda k: partial(fv.points.group, *linked(k, 3)),
        "points.interpolate: 100,000 points": lambda k: partial(
            fv.points.interpolate, *linked(k, 3), floats(100_000 * k, 3)
        ),
        "points.scatter: 100,000 points": lambda k: partial(
            fv.points.scatter, *linked(k), 100_000 * k, "max"
        ),
        "boxes3d.points_in_boxes: 100,000 points, with their boxes": partial(
            boxed, fv.boxes3d.points_in_boxes
        ),
        "boxes3d.roi_aware_pool: 100,000 points, with their boxes": lambda k: boxed(
            fv.boxes3d.roi_aware_pool, k, 14
        ),
        "boxes3d.roi_point_pool: 100,000 points, with their boxes": lambda k: boxed(
            fv.boxes3d.roi_point_pool, k, 512
        ),
        "points.farthest: 4,096 of 100,000 points": lambda k: partial(
            fv.points.farthest, sweep(k)[:, :3], 4096 * k
        ),
        "points.nearest: 100,000 points, with their queries": lambda k: searching(nearest, k, 16),
        "points.nearest: 16 neighbours": lambda k: searching(nearest, 1, 16 * k),
        "points.ball_query: 100,000 points, with their queries": lambda k: searching(
            ball_query, k, 0.3, 32
        ),
        "points.ball_query: radius 0.3": lambda k: searching(ball_query, 1, 0.3 * k, 32),
        "sparse.voxelize: 100,000 points": voxelizing,
        "sparse.rulebook: 79,000 sites": lambda k: partial(sparse.rulebook, sites(k), 3, stride=2),
        "sparse.rulebook: 27 taps": lambda k: partial(sparse.rulebook, sites(1), (3, 3, 3 * k)),
        "sparse.rulebook, submanifold: 79,000 sites": lambda k: partial(
            sparse.rulebook, sites(k), 3, submanifold=True
        ),
        "sparse.rulebook, submanifold: 27 taps": lambda k: partial(
            sparse.rulebook, sites(1), (3, 3, 3 * k | 1), submanifold=True
        ),
        "sparse.max_pool: 79,000 sites": lambda k: layer(sparse.max_pool, k),
        "sparse.conv: 79,000 sites": lambda k: layer(sparse.conv, k),
        "sparse.conv: 27 taps": lambda k: layer(sparse.conv, kernel=3 * k | 1),
        "sparse.conv_backward: 79,000 sites": lambda k: layer(sparse.conv_backward, k),
        "read_points, .bin: 100,000 points": partial(point_file, folder, ".bin", False),
        "read_points, binary .pcd: 100,000 points": partial(point_file, folder, ".pcd", False),
        "read_points, binary .ply: 100,000 points": partial(point_file, folder, ".ply", False),
        "read_points, text .pcd: 20,000 points": partial(point_file, folder, ".pcd", True),
        "read_points, text .ply: 20,000 points": partial(point_file, folder, ".ply", True),
        "read_points, .xyz: 20,000 points": partial(point_file, folder, ".xyz", True),
        "read_points, .laz: 100,000 points": partial(laz_file, folder),
    }


def resident_mebibytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(call: Call) -> tuple[float, float]:
    """The minimum milliseconds over several calls, and one call's peak extra memory in MiB."""
    repeats = int(np.clip(0.15 / timeit.timeit(call, number=1), 2, 30))
    seconds = min(timeit.repeat(call, number=1, repeat=repeats))
    limit = fv.get_cache_limit()
    fv.set_cache_limit(0)
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = resident_mebibytes("VmRSS")
    call()
    peak = resident_mebibytes("VmHWM") - before
    fv.set_cache_limit(limit)
    return seconds * 1e3, peak


def main(words: list[str]) -> None:
    fv.set_num_threads(1)
    # Otherwise malloc would keep the small size's memory, and fault in only the large one's.
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 1 << 17)
    print("| Operator: the size that grows | ms | Time growth | MiB | Memory growth |")
    print("|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for name, make in rows_in(Path(folder)).items():
            if words and not any(word in name for word in words):
                continue
            (time, memory), (more_time, more_memory) = measure(make(1)), measure(make(10))
            growth = f"{more_memory / memory:.1f}" if memory > 0.5 else ""
            print(f"| {name} | {time:.3g} | {more_time / time:.1f} | {memory:.1f} | {growth} |")


if __name__ == "__main__":
    main(sys.argv[1:])
