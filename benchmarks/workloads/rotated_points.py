from functools import partial
from typing import Any

import numpy as np

import foveal as fv
from inputs import Floats
from workload import Call, Peer, Row


def boxes(count: int) -> Floats:
    low, high = [0, 0, 40, 5, -1.5], [1024, 1024, 200, 39, 1.5]
    return np.random.default_rng(0).uniform(low, high, (count, 5)).astype(np.float32)


def corners_in_numpy(count: int) -> Call:
    x, y, w, h, angle = boxes(count).T
    along, down = np.array([[[-1], [1], [1], [-1]], [[-1], [-1], [1], [1]]], np.float32) / 2

    def run() -> Any:
        cosine, sine = np.cos(angle), np.sin(angle)
        xs = x + along * (w * cosine) - down * (h * sine)
        ys = y + along * (w * sine) + down * (h * cosine)
        return np.stack([xs, ys]).T

    return run


def point_sets(sets: int, points: int) -> Floats:
    """Quadrilaterals that are nearly rectangles, or boxes filled with points."""
    rng, corners = np.random.default_rng(1), fv.rotated.corners(boxes(sets))
    if points == 4:
        return corners + rng.standard_normal(corners.shape, np.float32)
    sides = corners[:, [1, 3]] - corners[:, :1]
    return corners[:, :1] + rng.random((sets, points, 2), np.float32) @ sides


def rectangles_in_opencv(sets: int, points: int) -> Call:
    import cv2

    each = list(point_sets(sets, points))
    return lambda: [cv2.minAreaRect(one) for one in each]


def from_points_row(sets: int, points: int) -> Row:
    opencv = partial(rectangles_in_opencv, sets, points)
    return Row(
        f"rotated.from_points, {sets:,} sets of {points:,}",
        lambda: partial(fv.rotated.from_points, point_sets(sets, points)),
        [Peer("OpenCV", opencv, lambda found: [w * h for _, (w, h), _ in found])],
        check=lambda ours, areas: np.testing.assert_allclose(ours[:, 2] * ours[:, 3], areas, 1e-3),
    )


def rows() -> list[Row]:
    corners = Row(
        "rotated.corners, 10,000 boxes",
        lambda: partial(fv.rotated.corners, boxes(10000)),
        [Peer("NumPy", partial(corners_in_numpy, 10000))],
    )
    return [corners, from_points_row(2000, 4), from_points_row(30, 5000)]
