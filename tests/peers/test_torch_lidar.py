"""foveal.torch's IoU and NMS of rotated and 3D boxes, and its voxelization."""

import pytest
import torch
from torch.testing import assert_close

import foveal.torch as ft
from torch_inputs import compiled

# Two 4 x 2 footprints that cross, and a copy of the first that is half its height higher.
CARS = torch.tensor(
    [[0, 0, 0, 4, 2, 2, 0], [0, 0, 0, 4, 2, 2, torch.pi / 2], [0, 0, 1, 4, 2, 2, 0]]
)
FOOTPRINTS = CARS[:, [0, 1, 3, 4, 6]]
SCORES = torch.tensor([0.9, 0.7, 0.8])
POINTS = torch.tensor([[1.5, 0.5, 0.5, 1], [9, 0, 0, 2], [0.5, 0.5, 0.5, 3], [1.25, 0.25, 0.25, 5]])
GRID = (1, 1, 1), (0, 0, 0, 2, 2, 2)


def test_overlaps():
    assert_close(ft.boxes3d_iou(CARS[:1], CARS), torch.tensor([[1, 1 / 3, 1 / 3]]))
    assert_close(ft.boxes3d_iou(CARS[:2], CARS[1:], paired=True), torch.tensor([1 / 3, 1 / 7]))
    assert_close(ft.boxes3d_iou(CARS[:1], CARS, bev=True), torch.tensor([[1, 1 / 3, 1]]))
    assert_close(ft.rotated_iou(FOOTPRINTS[:1], FOOTPRINTS), torch.tensor([[1, 1 / 3, 1]]))
    halves = ft.rotated_iou(FOOTPRINTS[:2], FOOTPRINTS[1:], overlap="iof", paired=True)
    assert_close(halves, torch.tensor([0.5, 0.5]))
    assert_close(ft.boxes3d_iou(CARS[:1].long(), CARS[2:].long()), torch.tensor([[1]]).double() / 3)


def test_nms():
    classes = torch.tensor([0, 0, 1])
    assert ft.rotated_nms(FOOTPRINTS, SCORES, 0.5).tolist() == [0, 1]
    assert ft.rotated_nms(FOOTPRINTS, SCORES, 0.3, classes=classes).tolist() == [0, 2]
    assert ft.boxes3d_nms(CARS, SCORES, 0.5).tolist() == [0, 1]
    assert ft.boxes3d_nms(CARS, SCORES, 0.5, bev=False).tolist() == [0, 2, 1]
    assert ft.boxes3d_nms(CARS, SCORES, 0.3, classes=classes).tolist() == [0, 2]


def test_voxelize():
    voxels = ft.voxelize(POINTS, *GRID, max_points=2)
    assert voxels.indices.tolist() == [[0, 0, 0, 0], [0, 0, 0, 1]]
    assert (voxels.counts.tolist(), voxels.point_voxel.tolist()) == ([1, 2], [1, -1, 0, 1])
    assert voxels.features[:, 3].tolist() == [3, 3]
    assert voxels.points[..., 3].tolist() == [[3, 0], [1, 5]]
    first = ft.voxelize(POINTS, *GRID, max_voxels=1)
    assert (first.indices.tolist(), first.points) == ([[0, 0, 0, 1]], None)


def test_they_compile_and_export():
    class Model(torch.nn.Module):
        def forward(self, points, boxes, scores):
            kept = boxes[ft.boxes3d_nms(boxes, scores, 0.5)]
            return ft.voxelize(points, *GRID).features, ft.boxes3d_iou(kept, boxes)

    inputs = POINTS, CARS, SCORES
    expected = Model()(*inputs)
    assert_close(torch.export.export(Model(), inputs).module()(*inputs), expected)
    assert_close(torch.fx.symbolic_trace(Model())(*inputs), expected)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert_close(compiled(Model(), fullgraph=True)(*inputs), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ft.rotated_iou(FOOTPRINTS, CARS), r"b must be \[R, 5\]"),
        (lambda: ft.boxes3d_iou(CARS, CARS[:2], paired=True), "paired"),
        (lambda: ft.boxes3d_nms(CARS, SCORES[:2], 0.5), "scores"),
        (lambda: ft.rotated_nms(FOOTPRINTS, SCORES, 0.5, classes=[0] * 3), "classes must be a"),
        (lambda: ft.voxelize(POINTS.long(), *GRID), "points must hold floats"),
        (lambda: ft.voxelize(POINTS, (0, 1, 1), GRID[1]), "voxel_size must be positive"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(RuntimeError, match=message):
        call()
