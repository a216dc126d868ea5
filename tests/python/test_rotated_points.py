"""Corners against the formula, and least-area rectangles against exact brute force."""

import itertools
from fractions import Fraction

import numpy as np
import pytest

import foveal as fv

VAST = 2.0**1022


def least_area(points):
    """Tries a side along every pair of points."""
    fractions = [Fraction(float(value)) for value in points.ravel()]
    unit = max(value.denominator for value in fractions)
    whole = np.array([int(value * unit) for value in fractions], object).reshape(-1, 2)

    def extent(x, y):
        products = [x * a + y * b for a, b in whole]
        return max(products) - min(products)

    areas = [
        Fraction(extent(x, y) * extent(-y, x), x * x + y * y)
        for x, y in (b - a for a, b in itertools.combinations(whole, 2))
        if x or y
    ]
    return float(min(areas, default=0) / unit**2)


def turned(points, angle):
    return points @ np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


SCENES = {
    "cloud": lambda rng, n: turned(rng.normal(size=(n, 2)) * [9, 2], rng.uniform(0, 7)),
    "lattice": lambda rng, n: rng.integers(0, 4, (n, 2)),
    "ellipse": lambda rng, n: np.sin(rng.uniform(0, 7, (n, 1)) + np.array([0, 1])),
    "nearly collinear": lambda rng, n: rng.random((n, 1)) * rng.normal(size=2) + 0.1,
    "on a map": lambda rng, n: rng.random((n, 2)) * 30 + [5e5, 9e6],
    "tiny": lambda rng, n: rng.random((n, 2)) * 1e-30,
    "vast": lambda rng, n: rng.normal(size=(n, 2)) * 1e30,
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scene", SCENES)
def test_the_box_holds_the_points_and_has_the_least_area(scene, dtype):
    rng = np.random.default_rng(0)
    sets = [SCENES[scene](rng, count).astype(dtype) for count in (2, 3, 4, 4, 5, 9, 17, 40)]
    boxes = fv.rotated.from_points(fv.Ragged.from_list(sets))
    assert boxes.dtype == dtype
    epsilon = 4 * float(np.finfo(dtype).eps)
    for points, (x, y, w, h, angle) in zip(sets, boxes.tolist(), strict=True):
        assert w >= h >= 0
        assert abs(angle) <= dtype(np.pi / 2)
        assert abs(w * h - least_area(points)) <= epsilon * w * w
        inside = abs(turned(np.float64(points) - [x, y], -angle)).max(axis=0)
        assert abs(inside - [w / 2, h / 2]).max() <= epsilon * (w + abs(x) + abs(y))


@pytest.mark.parametrize(
    ("points", "box"),
    [
        ([], [0, 0, 0, 0, 0]),
        ([[3, 4]], [3, 4, 0, 0, 0]),
        ([[3, 4]] * 50, [3, 4, 0, 0, 0]),
        ([[5, 1], [1, 1]], [3, 1, 4, 0, 0]),
        ([[1, 1], [1, 5]], [1, 3, 4, 0, -np.pi / 2]),
        ([[0, 0], [6, 8], [3, 4], [6, 8]], [3, 4, 10, 0, np.arctan2(4, 3)]),
        ([[0, 0], [2, 0], [2, 2], [0, 2]], [1, 1, 2, 2, 0]),
        ([[0, 0], [2, 0], [2, 6], [0, 6]], [1, 3, 6, 2, -np.pi / 2]),
        ([[-VAST, 0], [VAST, 0], [VAST, VAST], [-VAST, VAST]], [0, VAST / 2, 2 * VAST, VAST, 0]),
        ([[0, 0], [1, np.nan], [2, 2]], [np.nan] * 5),
        ([[0, 0], [-np.inf, 1]], [np.nan] * 5),
    ],
)
def test_special_sets(points, box, backend):
    got = fv.rotated.from_points(np.float64(points), backend=backend)
    np.testing.assert_allclose(got, box, rtol=1e-15, atol=1e-15)


def test_the_order_of_the_corners(backend):
    boxes = np.float32([[10, 20, 4, 2, 0], [10, 20, 4, 2, np.pi / 2], [10, np.inf, 4, 2, 0]])
    upright = [[8, 19], [12, 19], [12, 21], [8, 21]]
    clockwise = [[11, 18], [11, 22], [9, 22], [9, 18]]
    expected = [upright, clockwise, np.full((4, 2), np.nan)]
    np.testing.assert_allclose(fv.rotated.corners(boxes, backend=backend), expected, atol=1e-6)


def test_corners_and_back(backend):
    boxes = np.random.default_rng(0).uniform(
        [0, 0, 20, 1, -1.57], [1e4, 1e4, 90, 19, 1.57], (99, 5)
    )
    corners = fv.rotated.corners(boxes.reshape(9, 11, 5), backend=backend)
    signs = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    expected = [box[:2] + turned(signs * box[2:4] / 2, box[4]) for box in boxes]
    np.testing.assert_allclose(corners.reshape(99, 4, 2), expected, rtol=0, atol=1e-11)
    back = fv.rotated.from_points(corners, backend=backend)
    np.testing.assert_allclose(back, boxes.reshape(9, 11, 5), rtol=0, atol=1e-10)


def test_ragged_boxes_and_integers():
    corners = fv.rotated.corners(fv.Ragged(np.int32([[1, 1, 1, 3, 0]]), [0, 0, 1]))
    assert corners.lengths.tolist() == [0, 1]
    assert corners[1].tolist() == [[[0.5, -0.5], [1.5, -0.5], [1.5, 2.5], [0.5, 2.5]]]
    assert fv.rotated.from_points(np.uint8([[0, 0], [255, 0]])).tolist() == [127.5, 0, 255, 0, 0]
    assert fv.rotated.corners([]).shape == (0, 4, 2)


def test_opencvs_contours_are_not_taken_for_sets_of_one_point():
    wide = np.int32([[0, 0], [4, 0], [4, 2], [0, 2]])[:, None]
    line = np.int32([[1, 1], [7, 1]])[:, None]
    boxes = [[2, 1, 4, 2, 0], [4, 1, 6, 0, 0]]
    assert fv.rotated.from_points((wide, line)).tolist() == boxes
    assert fv.rotated.from_points([wide[:, 0], line[:, 0]]).tolist() == boxes
    assert fv.rotated.from_points([wide]).tolist() == boxes[:1]
    assert fv.rotated.from_points(()).shape == (0, 5)
    with pytest.raises(ValueError, match=r"points of shape \[4, 1, 2\].*contour\[:, 0\]"):
        fv.rotated.from_points(wide)


def test_other_shapes_are_refused():
    with pytest.raises(
        ValueError, match=r"corners: boxes must have shape \[..., 5\], got \[3, 4\]"
    ):
        fv.rotated.corners(np.zeros((3, 4)))
    with pytest.raises(ValueError, match=r"points must have shape \[..., P, 2\], got \[3, 8\]"):
        fv.rotated.from_points(np.zeros((3, 8)))
    with pytest.raises(ValueError, match=r"points must have shape \[R, 2\], got \[3, 4, 2\]"):
        fv.rotated.from_points(fv.Ragged(np.zeros((3, 4, 2)), [0, 3]))
