"""The calls of docs/scaling.md. Each row makes its call at a scale of 1 or 10."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import laspy
import numpy as np
from PIL import Image

import foveal as fv
from foveal import boxes3d, ocr, rotated, sparse, yolo
from foveal.cli._photos import read_photo
from foveal.points import ball_query, nearest

Call = Callable[..., Any]
Rows = dict[str, Callable[[int], Call]]

rng = np.random.default_rng(0)


def floats(*shape: int) -> Any:
    return rng.random(shape, np.float32)


def boxes(count: int, side: float) -> Any:
    corners = floats(count, 2) * side
    return np.hstack([corners, corners + 8 + 24 * floats(count, 2)])


def turned(count: int, side: float) -> Any:
    return np.c_[fv.box_convert(boxes(count, side), "xyxy", "cxcywh"), 3 * floats(count)]


def solid(count: int, side: float) -> Any:
    x, y, w, h, angle = turned(count, side).T
    return np.c_[x, y, floats(count), w, h, 2 + floats(count), angle]


def scored(operator: Call, make: Call, count: int, *options: float) -> Call:
    """Boxes at one density: 30,000 in 640 x 640."""
    return partial(operator, make(count, 640 * (count / 30_000) ** 0.5), floats(count), *options)


def pooling(
    operator: Call, count: int, side: int = 200, make: Call = boxes, **options: int
) -> Call:
    return partial(operator, floats(1, 98, side, side), [make(count, side - 32)], 7, **options)


def unpooling(operator: Call, count: int, make: Call = boxes, channels: int = 98) -> Call:
    return partial(operator, floats(count, channels, 7, 7), [make(count, 168)], (1, 98, 200, 200))


def unpooling_maxima(scale: int) -> Call:
    x, rois = floats(1, 98, 200, 200), [boxes(500 * scale, 168)]
    y, argmax = fv.roi_pool_with_argmax(x, rois, 7)
    return partial(fv.roi_pool_backward, y, rois, argmax, x.shape)


def attention(scale: int, backward: bool = False) -> Call:
    """An encoder's: each pixel of two levels looks at points near itself."""
    sides = [int(side * scale**0.5) for side in (48, 24)]
    centres = np.concatenate([np.indices((n, n))[::-1].reshape(2, -1).T / n for n in sides])
    count = len(centres)
    offsets = (floats(1, count, 8, 2, 4, 2) - 0.5) * (8 / sides[0])
    locations = centres.astype(np.float32)[:, None, None, None] + offsets
    arguments = (
        floats(1, count, 8, 32),
        [(n, n) for n in sides],
        locations,
        floats(1, count, 8, 2, 4),
    )
    if backward:
        return partial(fv.deformable_attention_backward, floats(1, count, 256), *arguments)
    return partial(fv.deformable_attention, *arguments)


def deforming(scale: int, backward: bool = False) -> Call:
    side = round(60 * scale**0.5)
    x, offset = floats(1, 64, side, side), 4 * floats(1, 18, side, side) - 2
    operator = partial(fv.deform_conv2d_backward, x) if backward else fv.deform_conv2d
    return partial(operator, x, offset, floats(64, 64, 3, 3), padding=1)


def proposing(scale: int) -> Call:
    side = round(100 * scale**0.5)
    anchors = boxes(3 * side * side, 4 * side).reshape(side, side, 3, 4)
    maps = floats(1, 3, side, side), floats(1, 12, side, side) - 0.5
    arguments = *maps, np.full((1, 2), 4 * side, np.float32), anchors, np.ones_like(anchors)
    limits: Any = {"pre_nms_top_n": 2000 * scale, "post_nms_top_n": 1000 * scale}
    return partial(fv.generate_proposals, *arguments, **limits)


def decaying(count: int, classes: int) -> Call:
    scores = floats(1, classes, count)
    arguments = boxes(count, 640)[None], scores, 0.01, 0.01, -1, 100
    return partial(fv.matrix_nms, *arguments, background_label=-1)


def pasting(count: int, zoom: float = 1) -> Call:
    size = int(800 * zoom)
    return partial(
        fv.paste_masks, floats(count, 28, 28), boxes(count, 128) * (5 * zoom), (size, size)
    )


def assembling(count: int) -> Call:
    arguments = floats(32, 160, 160) - 0.5, floats(count, 32), boxes(count, 96) * 5
    return partial(yolo.assemble_masks, *arguments, input_size=640)


def page_of_lines(scale: int) -> Any:
    """A text detector's map, with a line of 16 x 200 pixels in each cell of 32 x 250."""
    return np.tile(np.pad(np.ones((16, 200), np.float32), [(8, 8), (25, 25)]), (30 * scale, 4))


def cropping(scale: int) -> Call:
    lines = ocr.find_lines(page_of_lines(1))[0][:12].repeat(scale, 0)
    return partial(ocr.crop_lines, photo(1), lines)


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


def in_order(points: Any) -> Any:
    """Strip by strip, as a scanner gives them."""
    return points[np.argsort(np.floor(points[:, 1] * 10) * 1000 + points[:, 0])]


def searching(operator: Call, points: Any, *options: float) -> Call:
    return partial(operator, points[:, :3], points[::10, :3], *options)


def boxed(operator: Call, scale: int, *options: int) -> Call:
    """A car for each 1,000 points. With options, the operator pools 16 channels."""
    points = sweep(scale)
    cars = np.c_[points[::1000, :3], floats(100 * scale, 4) + np.array([3.5, 1.5, 1.4, 0], "f4")]
    values = [floats(len(points), 16)] if options else []
    return partial(operator, *values, points, cars, *options)


def linked(scale: int, *shape: int, is_near: bool = False) -> tuple[Any, Any]:
    """Features of 100,000 points, and for each, indices of any of them or of the next thousand."""
    count = 100_000 * scale
    indices = rng.integers(1000 if is_near else count, size=(*shape, count)) + np.arange(count)
    return floats(count, 16), np.ascontiguousarray(indices.T % count)


def interpolating(scale: int, is_near: bool = False) -> Call:
    weights = floats(100_000 * scale, 3)
    return partial(fv.points.interpolate, *linked(scale, 3, is_near=is_near), weights)


def scattering(scale: int, is_near: bool = False) -> Call:
    return partial(fv.points.scatter, *linked(scale, is_near=is_near), 100_000 * scale, "max")


def copying(count: int) -> Call:
    return partial(np.copyto, floats(count), floats(count))


def taking(scale: int) -> Call:
    values, indices = linked(scale)
    return partial(np.take, values, indices, 0, values.copy(), "clip")


def voxelizing(scale: int) -> Call:
    return partial(sparse.voxelize, sweep(scale), (0.1, 0.1, 0.2), (0, 0, -2, 102.4, 102.4, 2))


def sites(scale: int) -> Any:
    voxels: Any = voxelizing(scale)()
    return voxels.tensor.with_values(floats(voxels.tensor.nnz, 16))


def layer(operator: Call, scale: int = 1, kernel: int = 3) -> Call:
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
    points = sweep(scale)[: (5000 if is_text else 100_000) * scale]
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
    cloud.xyz = sweep(scale)[: 50_000 * scale, :3]
    cloud.write(folder / "points.laz", laz_backend=laspy.LazBackend.Lazrs)
    return partial(fv.io.read_points, folder / "points.laz")


def yardsticks() -> Rows:
    return {
        "NumPy's copy: 4 MB": lambda k: copying(1_000_000 * k),
        "NumPy's take: 100,000 of as many rows, at random": taking,
    }


def on_maps() -> Rows:
    return {
        "roi_align: 500 boxes": lambda k: pooling(fv.roi_align, 500 * k, sampling_ratio=2),
        "roi_align: 200 x 200 pixels, with its boxes": lambda k: pooling(
            fv.roi_align, 500 * k, int(200 * k**0.5), sampling_ratio=2
        ),
        "roi_align: sampling ratio 2": lambda k: pooling(fv.roi_align, 500, sampling_ratio=2 * k),
        "roi_align: sampling ratio 100": lambda k: pooling(
            fv.roi_align, 500, sampling_ratio=100 * k
        ),
        "roi_align_backward: 500 boxes": lambda k: unpooling(fv.roi_align_backward, 500 * k),
        "rotated.roi_align: 500 boxes": lambda k: pooling(
            rotated.roi_align, 500 * k, make=turned, sampling_ratio=2
        ),
        "rotated.roi_align_backward: 500 boxes": lambda k: partial(
            unpooling(rotated.roi_align_backward, 500 * k, turned), sampling_ratio=2
        ),
        "roi_pool: 500 boxes": lambda k: pooling(fv.roi_pool, 500 * k),
        "roi_pool_backward: 500 boxes": unpooling_maxima,
        "ps_roi_pool: 500 boxes": lambda k: pooling(fv.ps_roi_pool, 500 * k),
        "ps_roi_pool_backward: 500 boxes": lambda k: unpooling(
            fv.ps_roi_pool_backward, 500 * k, channels=2
        ),
        "ps_roi_align: 500 boxes": lambda k: pooling(fv.ps_roi_align, 500 * k),
        "ps_roi_align_backward: 500 boxes": lambda k: unpooling(
            fv.ps_roi_align_backward, 500 * k, channels=2
        ),
        "deformable_attention: 2,880 pixels, with their queries": attention,
        "deformable_attention_backward: the same": partial(attention, backward=True),
        "deform_conv2d: 60 x 60 pixels": deforming,
        "deform_conv2d_backward: 60 x 60 pixels": partial(deforming, backward=True),
        "im2sequence: width 320": lambda k: windows(width=320 * k),
        "im2sequence: 9 taps": lambda k: windows(kernel=3 * k),
        "im2sequence_backward: width 320": lambda k: windows(width=320 * k, backward=True),
        "im2sequence_backward: 9 taps": lambda k: windows(kernel=3 * k, backward=True),
    }


def on_boxes() -> Rows:
    return {
        "box_iou: 1,000 x 1,000": lambda k: partial(
            fv.box_iou, boxes(1000 * k, 640), boxes(1000, 640)
        ),
        "rotated.iou: 1,000 x 1,000": lambda k: partial(
            rotated.iou, turned(1000 * k, 640), turned(1000, 640)
        ),
        "boxes3d.iou: 1,000 x 1,000": lambda k: partial(
            boxes3d.iou, solid(1000 * k, 640), solid(1000, 640)
        ),
        "box_decode: 100,000 boxes": lambda k: partial(
            fv.box_decode, floats(100_000 * k, 4), boxes(100_000 * k, 640)
        ),
        "rotated.from_points: 10,000 points": lambda k: partial(
            rotated.from_points, floats(10_000 * k, 2)
        ),
        "nms: 30,000 boxes": lambda k: scored(fv.nms, boxes, 30_000 * k, 0.5),
        "rotated.nms: 10,000 boxes": lambda k: scored(rotated.nms, turned, 10_000 * k, 0.3),
        "boxes3d.nms: 10,000 boxes": lambda k: scored(boxes3d.nms, solid, 10_000 * k, 0.3),
        "soft_nms: 5,000 boxes": lambda k: scored(fv.soft_nms, boxes, 5000 * k),
        "matrix_nms: 8 classes": lambda k: decaying(1000, 8 * k),
        "matrix_nms: 1,000 boxes, whose pairs grow 100 times": lambda k: decaying(1000 * k, 1),
        "generate_proposals: 30,000 anchors, with the proposals": proposing,
        "distribute_fpn_proposals: 4,000 boxes": lambda k: partial(
            fv.distribute_fpn_proposals, boxes(4000 * k, 64) * 12, 2, 5, 4, 224
        ),
    }


def on_photos() -> Rows:
    v5 = yolo.preset("yolov5", strides=())
    return {
        "yolo_decode: 25,200 rows": lambda k: partial(
            fv.yolo_decode, detector_rows(25_200 * k), 0, 8, 9
        ),
        "yolo.postprocess: 25,200 rows": lambda k: partial(
            yolo.postprocess, detector_rows(25_200 * k), v5
        ),
        "yolo.preprocess: 2 megapixels": lambda k: partial(yolo.preprocess, photo(k), v5),
        "yolo.assemble_masks: 30 masks": lambda k: assembling(30 * k),
        "paste_masks: 100 masks": lambda k: pasting(100 * k),
        "paste_masks: 800 x 800 pixels": lambda k: pasting(100, k**0.5),
        "Masks.rle: 100 masks": lambda k: pasting(100 * k)().rle,
        "ocr.preprocess: 2 megapixels": lambda k: partial(
            ocr.preprocess, photo(k), max_side=int(2000 * k**0.5)
        ),
        "ocr.find_lines: 1 megapixel, with its 120 lines": lambda k: partial(
            ocr.find_lines, page_of_lines(k)
        ),
        "ocr.crop_lines: 12 lines": cropping,
        "ocr.ctc_decode: 6 lines": lambda k: partial(ocr.ctc_decode, floats(6 * k, 40, 6625)),
    }


def on_points() -> Rows:
    return {
        "points.group: 100,000 points, at random": lambda k: partial(
            fv.points.group, *linked(k, 3)
        ),
        "points.interpolate: 100,000 points, at random": interpolating,
        "points.interpolate: the same, from near rows": partial(interpolating, is_near=True),
        "points.scatter: 100,000 points, at random": scattering,
        "points.scatter: the same, to near rows": partial(scattering, is_near=True),
        "boxes3d.points_in_boxes: 100,000 points, with their boxes": partial(
            boxed, boxes3d.points_in_boxes
        ),
        "boxes3d.roi_aware_pool: 100,000 points, with their boxes": lambda k: boxed(
            boxes3d.roi_aware_pool, k, 14
        ),
        "boxes3d.roi_point_pool: 100,000 points, with their boxes": lambda k: boxed(
            boxes3d.roi_point_pool, k, 512
        ),
        "points.farthest: 4,096 of 100,000 points": lambda k: partial(
            fv.points.farthest, sweep(k)[:, :3], 4096 * k
        ),
        "points.nearest: 100,000 points, with their queries": lambda k: searching(
            nearest, sweep(k), 16
        ),
        "points.nearest: the same, in a scanner's order": lambda k: searching(
            nearest, in_order(sweep(k)), 16
        ),
        "points.nearest: 16 neighbours": lambda k: searching(nearest, sweep(1), 16 * k),
        "points.ball_query: 100,000 points, with their queries": lambda k: searching(
            ball_query, sweep(k), 0.3, 32
        ),
        "points.ball_query: radius 0.3": lambda k: searching(ball_query, sweep(1), 0.3 * k, 32),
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
    }


def on_files(folder: Path) -> Rows:
    return {
        "Reading a JPEG: 2 megapixels": partial(photo_file, folder),
        "read_points, .bin: 100,000 points": partial(point_file, folder, ".bin", False),
        "read_points, binary .pcd: 100,000 points": partial(point_file, folder, ".pcd", False),
        "read_points, binary .ply: 100,000 points": partial(point_file, folder, ".ply", False),
        "read_points, text .pcd: 5,000 points": partial(point_file, folder, ".pcd", True),
        "read_points, text .ply: 5,000 points": partial(point_file, folder, ".ply", True),
        "read_points, .xyz: 5,000 points": partial(point_file, folder, ".xyz", True),
        "read_points, .laz: 50,000 points": partial(laz_file, folder),
    }


def rows_in(folder: Path) -> Rows:
    return yardsticks() | on_maps() | on_boxes() | on_photos() | on_points() | on_files(folder)
