"""The points in 3D boxes and their pooling, against labelled sweeps and plain formulas."""

import json

import numpy as np
import pytest

import foveal as fv
from foveal import boxes3d
from real_data import real_data

CUBE = [0, 0, 0, 2, 2, 2, 0]


def in_box_frames(points, boxes):
    """[P, M, 3], from 0 to 1 across each box."""
    offsets = points[:, None, :3] - boxes[:, :3]
    turned = (offsets[..., 0] + 1j * offsets[..., 1]) * np.exp(-1j * boxes[:, 6])
    return np.stack([turned.real, turned.imag, offsets[..., 2]], 2) / boxes[:, 3:6] + 0.5


def holds(points, boxes):
    return (abs(in_box_frames(points, boxes) - 0.5) < 0.5).all(2)


def random_scene(points=1500, boxes=40):
    rng = np.random.default_rng(0)
    fields = rng.uniform([0, 0, 0, 1, 1, 1, -7], [20, 20, 4, 7, 4, 3, 7], (boxes, 7))
    fields[:, 3:6] *= rng.choice([1, 1, 1, 0.01, 0.2, 9], (boxes, 1))
    return rng.uniform(0, [20, 20, 4], (points, 3)), fields


def test_a_positive_yaw_turns_x_towards_y(backend):
    box, points = [[10, 5, 0, 4, 1, 2, np.pi / 6]], [[11.5, 5.9, 0], [11.5, 4.1, 0]]
    assert boxes3d.points_in_boxes(points, box, backend=backend).tolist() == [0, -1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("sweep", "labels", "count"),
    [
        ("kitti_000008_front.bin", "kitti_000008_front.json", "num_lidar_pts"),
        ("nuscenes_lidar_top.pcd.bin", "nuscenes_lidar_top.json", "points_inside"),
    ],
)
def test_labelled_boxes_hold_their_points(sweep, labels, count, dtype):
    points = fv.io.read_points(real_data(f"lidar/{sweep}"))
    objects = json.loads(real_data(f"labels/{labels}").read_text())["objects"]
    boxes, expected = np.array([o["box"] for o in objects], dtype), [o[count] for o in objects]
    holders = boxes3d.points_in_boxes_all(points, boxes)
    assert np.bincount(holders.values, minlength=len(boxes)).tolist() == expected
    assert boxes3d.roi_point_pool(points, points, boxes, 1)[1].tolist() == expected
    first = boxes3d.points_in_boxes(points, boxes)
    assert np.array_equal(first[first >= 0], holders.values[holders.offsets[:-1][first >= 0]])
    assert np.array_equal(first >= 0, holders.lengths > 0)


def test_against_the_formula(backend):
    points, boxes = random_scene()
    inside = holds(points, boxes)
    first = boxes3d.points_in_boxes(points, boxes, backend=backend)
    assert np.array_equal(first, np.where(inside.any(1), inside.argmax(1), -1))
    holders = boxes3d.points_in_boxes_all(points, boxes, backend=backend)
    assert np.array_equal(holders.values, inside.nonzero()[1])
    assert np.array_equal(holders.lengths, inside.sum(1))


def test_faces_odd_boxes_and_odd_points(backend):
    points = [[0, 0, 1], [0, 0, -1], [1, 0, 0], [0, -1, 0], [np.nan, 0, 0], [0, 0, np.inf]]
    odd = [[0, 0, 0, np.inf, 2, 2, 0], [0, 0, 0, 2, 2, 2, np.nan], [0, 0, 0, -2, -2, 2, 0]]
    found = boxes3d.points_in_boxes(points, [*odd, CUBE, CUBE], backend=backend)
    assert found.tolist() == [3, 3, -1, -1, -1, -1]
    assert boxes3d.points_in_boxes(points, [], backend=backend).tolist() == [-1] * 6
    assert len(boxes3d.points_in_boxes_all([], [CUBE], backend=backend)) == 0


def test_each_cloud_has_its_own_boxes(backend):
    points = fv.Ragged(np.float32([[0, 0, 0], [9, 0, 0], [0, 0, 0], [9, 0, 0]]), [0, 2, 2, 4])
    boxes = fv.Ragged(np.float32([CUBE, CUBE, [9, *CUBE[1:]]]), [0, 1, 2, 3])
    found = boxes3d.points_in_boxes(points, boxes, backend=backend)
    assert [item.tolist() for item in found] == [[0, -1], [], [-1, 0]]
    values = np.float32([[1], [2], [3], [4]])
    pooled, counts = boxes3d.roi_point_pool(values, points, boxes, 1, backend=backend)
    assert (pooled.values.ravel().tolist(), counts.values.tolist()) == ([1, 0, 4], [1, 0, 1])
    voxels = boxes3d.roi_aware_pool(values, points, boxes, 1, backend=backend)
    assert (voxels.values.ravel().tolist(), voxels.lengths.tolist()) == ([1, 0, 4], [1, 1, 1])
    features, out = (fv.Ragged(values.copy(), points.offsets) for _ in range(2))
    boxes3d.roi_aware_pool_backward(voxels, features, points, boxes, 1, out=out, backend=backend)
    assert out.values.ravel().tolist() == [1, 0, 0, 4]


@pytest.mark.parametrize(("mode", "max_points"), [("max", None), ("avg", None), ("avg", 2)])
def test_roi_aware_pool_against_loops(mode, max_points, backend):
    (points, boxes), grid = random_scene(600, 12), (3, 2, 4)
    values = np.random.default_rng(1).standard_normal((len(points), 3))
    voxels, members = (in_box_frames(points, boxes) * grid).astype(int), {}
    for point, box in np.argwhere(holds(points, boxes)):
        members.setdefault((box, *voxels[point, box]), []).append(point)
    expected = np.zeros((len(boxes), *grid, 3))
    for voxel, rows in members.items():
        expected[voxel] = (np.max if mode == "max" else np.mean)(values[rows[:max_points]], 0)
    options = {"mode": mode, "max_points": max_points, "backend": backend}
    pooled = boxes3d.roi_aware_pool(values, points, boxes, grid, **options)
    np.testing.assert_allclose(pooled, expected, atol=1e-14)


def test_the_top_face_is_in_the_top_voxel_and_a_tie_goes_to_the_first_point(backend):
    arguments = np.ones((3, 1)), [[0, 0, 1], [0, 0, 1], [0, 0, -1]], [CUBE, CUBE], (1, 1, 3)
    pooled = boxes3d.roi_aware_pool(*arguments, backend=backend)
    assert pooled[0].ravel().tolist() == [1, 0, 1]
    grad = boxes3d.roi_aware_pool_backward(pooled, *arguments, backend=backend)
    assert grad.ravel().tolist() == [2, 0, 2]


def test_roi_point_pool_repeats_or_cuts_the_points(backend):
    points, boxes = random_scene()
    inside = holds(points, boxes)
    pooled, counts = boxes3d.roi_point_pool(points, points, boxes, 11, backend=backend)
    assert np.array_equal(counts, inside.sum(0))
    assert {0, 1, 2} == set(np.digitize(counts, [1, 11]))
    for found, rows in zip(pooled, inside.T, strict=True):
        assert np.array_equal(found, np.resize(points[rows], (11, 3)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: boxes3d.points_in_boxes([[0, 0]], [CUBE]), "points must have at least 3 columns"),
        (lambda: boxes3d.points_in_boxes([[0, 0, 0]], [CUBE[:5]]), "boxes must have 7 columns"),
        (lambda: boxes3d.points_in_boxes([[0, 0, 0]], [[CUBE]] * 2), "as many items as points"),
        (lambda: boxes3d.roi_point_pool([[1.0]] * 2, [[0, 0, 0]], [CUBE], 1), "a row for each"),
        (lambda: boxes3d.roi_point_pool([[1.0]], [[0, 0, 0]], [CUBE], 0), "count must be at least"),
        (lambda: boxes3d.roi_aware_pool([[1.0]], [[0, 0, 0]], [CUBE], (2, 2)), "output_size"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
