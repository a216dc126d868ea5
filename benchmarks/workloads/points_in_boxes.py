"""The points in 3D boxes, and their pooling. mmcv pools only on a GPU, so that peer is NumPy."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import foveal as fv
from forms import count_of
from inputs import Floats, has_data, noise
from workload import MMCV, Call, Peer, Row
from workloads.point_features import SWEEP, sweep


def with_cars(points: Floats, count: int) -> tuple[Floats, Floats]:
    """Each is about a point, so that they lie where the points are dense."""
    rng = np.random.default_rng(0)
    rest = rng.uniform([3.5, 1.5, 1.4, -3], [4.8, 2, 1.8, 3], (count, 4))
    return points, np.c_[rng.choice(points, count), rest].astype(np.float32)


def street(is_shuffled: bool) -> tuple[Floats, Floats]:
    points, boxes = with_cars(sweep(), 100)
    return np.random.default_rng(0).permutation(points) if is_shuffled else points, boxes


def ground(points: int, boxes: int, side: float) -> tuple[Floats, Floats]:
    cloud = np.random.default_rng(0).random((points, 3)) * (side, side, 1)
    return with_cars(cloud.astype(np.float32), boxes)


def held_points(points: Floats, boxes: Floats) -> Iterator[tuple[Any, Any]]:
    """For each box: the points in it, and for those near it, a mask and local coordinates."""
    x, y, z = np.ascontiguousarray(points.T)
    for cx, cy, cz, dx, dy, dz, yaw in boxes:
        r = np.hypot(dx, dy) / 2
        near = np.flatnonzero((x > cx - r) & (x < cx + r) & (y > cy - r) & (y < cy + r))
        u, v, cosine, sine = x[near] - cx, y[near] - cy, np.cos(yaw), np.sin(yaw)
        u, v, w = u * cosine + v * sine, v * cosine - u * sine, z[near] - cz
        inside = (abs(u) < dx / 2) & (abs(v) < dy / 2) & (abs(w) <= dz / 2)
        yield near[inside], (inside, u, v, w)


def points_in_boxes_row(case: str, scene: Call, has_mmcv: bool = False) -> Row:
    def in_numpy(points: Floats, boxes: Floats) -> Any:
        first = np.full(len(points), -1)
        for from_end, (held, _) in enumerate(held_points(points, boxes[::-1]), 1):
            first[held] = len(boxes) - from_end
        return first

    def in_mmcv() -> Call:
        import torch
        from mmcv.ops import points_in_boxes_cpu

        points, boxes = scene()
        boxes[:, 2] -= boxes[:, 5] / 2
        return partial(points_in_boxes_cpu, *(torch.from_numpy(x)[None] for x in (points, boxes)))

    def first_box(mask: Any) -> Any:
        return np.where(mask[0].any(1), mask[0].argmax(1), -1)

    mmcv = [Peer("mmcv", in_mmcv, first_box, helper=MMCV)] if has_mmcv else []
    return Row(
        f"boxes3d.points_in_boxes, {case}",
        lambda: partial(fv.boxes3d.points_in_boxes, *scene()),
        [Peer("NumPy", lambda: partial(in_numpy, *scene())), *mmcv],
        read_bytes=lambda: 12 * len(scene()[0]),
        written_bytes=lambda: 8 * len(scene()[0]),
        check=np.testing.assert_array_equal,
    )


def voxels_in_numpy(values: Floats, points: Floats, boxes: Floats, side: int) -> Any:
    pooled = np.zeros((len(boxes), side, side, side, values.shape[1]), np.float32)
    for voxels, box, found in zip(pooled, boxes, held_points(points, boxes), strict=True):
        held, (inside, *local) = found
        cells = (np.stack(local, 1)[inside] + box[3:6] / 2) / (box[3:6] / side)
        index = tuple(cells.astype(int).clip(0, side - 1).T)
        voxels[index] = -np.inf
        np.maximum.at(voxels, index, values[held])
    return pooled


def samples_in_numpy(values: Floats, points: Floats, boxes: Floats, count: int) -> Any:
    return values[np.stack([np.resize(held, count) for held, _ in held_points(points, boxes)])]


def pooling_rows(channels: int) -> list[Row]:
    def on_scene(pool: Call, size: int) -> Call:
        return partial(pool, noise(16_384, channels), *ground(16_384, 16, 30), size)

    case = count_of(channels, "channel")
    return [
        Row(
            f"boxes3d.roi_aware_pool, {case}",
            partial(on_scene, fv.boxes3d.roi_aware_pool, 12),
            [Peer("NumPy", partial(on_scene, voxels_in_numpy, 12))],
        ),
        Row(
            f"boxes3d.roi_point_pool, {case}",
            partial(on_scene, fv.boxes3d.roi_point_pool, 512),
            [Peer("NumPy", partial(on_scene, samples_in_numpy, 512))],
            check=lambda ours, theirs: np.testing.assert_array_equal(ours[0], theirs),
        ),
    ]


def rows() -> list[Row]:
    if not has_data(SWEEP):
        return []
    case = "124,668 points, 100 boxes"
    return [
        points_in_boxes_row(case, partial(street, False), MMCV.exists()),
        points_in_boxes_row("the same, shuffled", partial(street, True)),
    ]


def cliffs() -> list[Row]:
    return [
        points_in_boxes_row("a single box", partial(ground, 32_768, 1, 60)),
        points_in_boxes_row("a small cloud", partial(ground, 64, 64, 60)),
        points_in_boxes_row("a pile of boxes", partial(ground, 4096, 64, 3)),
        *pooling_rows(1),
        *pooling_rows(128),
    ]
