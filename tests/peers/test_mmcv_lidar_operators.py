"""The rotated, 3D and point operators of `patch_mmcv` that a compiled mmcv lacks on a CPU."""

import math

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import foveal.torch as ft
import mmcv_formulas as plain
from mmcv_calls_3d import rotated_boxes
from torch_inputs import with_gradients

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

FOOTPRINT = [0, 1, 3, 4, 6]


@pytest.fixture(scope="module")
def ops():
    with ft.patch_mmcv():
        import mmcv.ops

        yield mmcv.ops


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def boxes3d(*shape):
    return torch.rand(*shape, 7) * torch.tensor([6, 6, 2, 4, 4, 2, 9]) + torch.eye(7)[3:6].sum(0)


def counts(*numbers):
    return torch.tensor(numbers, dtype=torch.int32)


def assert_same_gradients(found, expected, *inputs):
    assert found.is_contiguous()
    assert_close(with_gradients(found, inputs), with_gradients(expected, inputs))


def test_overlaps_of_footprints(ops):
    a, b = boxes3d(30), boxes3d(20)
    expected = plain.intersections(a[:, FOOTPRINT], b[:, FOOTPRINT]).float()
    assert_close(ops.boxes_overlap_bev(a, b), expected)
    assert_close(ops.boxes_iou3d(a, a).diagonal(), torch.ones(30))
    assert ops.boxes_overlap_bev(a[:0], b).shape == (0, 20)


@pytest.mark.parametrize("threshold", [0, 0.3])
def test_nms3d(ops, threshold):
    boxes, scores = boxes3d(100), torch.rand(100)
    for nms, turns in ((ops.nms3d, 1), (ops.nms3d_normal, 0)):
        footprints = boxes[:, FOOTPRINT] * torch.tensor([1, 1, 1, 1, turns])
        assert_close(
            nms(boxes, scores, threshold), plain.nms_rotated(footprints, scores, threshold)[1]
        )
        assert nms(boxes[:0], scores[:0], threshold).tolist() == []


def test_differentiable_iou(ops):
    a, b = rotated_boxes(200).double(), rotated_boxes(200).double()
    # Equal boxes, and ones so nearly equal that their intersection has over 8 vertices.
    b[:10], b[10:40] = a[:10], a[10:40] + 1e-6 * torch.randn(30, 5)
    expected = plain.box_iou_rotated(a, b).diagonal()
    assert_close(ops.diff_iou_rotated_2d(a[None], b[None])[0].float(), expected)
    pair = [each[None, 40:60].requires_grad_() for each in (a, b)]
    assert torch.autograd.gradcheck(ops.diff_iou_rotated_2d, pair, fast_mode=True)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
@pytest.mark.parametrize("step", [1, 2**28])  # With the second, no int64 can number the cells.
def test_dynamic_scatter(ops, reduce, step):
    features = torch.randn(300, 5).round().requires_grad_()  # The first of equal maxima counts.
    cells = torch.randint(-1, 4, (300, 3), dtype=torch.int32) * step
    distinct = sorted({tuple(cell) for cell in cells.tolist() if min(cell) >= 0})
    rows = [getattr(features[(cells == counts(*cell)).all(1)], reduce)(0) for cell in distinct]
    reduced, found = ops.dynamic_scatter(features, cells, reduce)
    assert_close(found, counts(*distinct))
    expected = torch.stack([row.values if reduce == "max" else row for row in rows])
    assert_same_gradients(reduced, expected, features)


@pytest.mark.parametrize("count", [0, 3])
def test_dynamic_scatter_of_no_points_in_range(ops, count):
    features = torch.ones(count, 2, requires_grad=True)
    reduced, cells = ops.dynamic_scatter(features, torch.full((count, 3), -1).int(), "max")
    assert (reduced.shape, cells.shape) == ((0, 2), (0, 3))
    assert_close(torch.autograd.grad(reduced.sum(), features)[0], torch.zeros(count, 2))


@pytest.mark.parametrize("count", [20, 70])  # Past the last point, mmcv repeats the first.
def test_furthest_point_sample(ops, count):
    points = torch.randn(2, 60, 3)
    expected = plain.furthest_point_sample(points, count)
    assert_close(ops.furthest_point_sample(points, count), expected)
    distances = plain.squared_distances(points, points)
    assert_close(ops.furthest_point_sample_with_dist(distances, count), expected)


@pytest.mark.parametrize("columns", [3, 8])
def test_knn(ops, columns):
    points, queries = torch.randn(2, 50, columns), torch.randn(2, 9, columns)
    # mmcv's kernel steps through memory by 3, whatever the shape.
    read = [
        each.as_strided((2, len(each[0]), 3), (3 * len(each[0]), 3, 1))
        for each in (queries, points)
    ]
    expected = plain.squared_distances(*read).argsort().mT.int()
    assert_close(ops.knn(5, points, queries), expected[:, :5].contiguous(), check_stride=True)
    assert_close(ops.knn(52, points.mT, queries.mT, True), functional.pad(expected, (0, 0, 0, 2)))
    assert ops.knn(1, points).tolist() == [[list(range(50))]] * 2


def test_three_nn_and_interpolation(ops):
    points, queries = torch.randn(2, 50, 3), torch.randn(2, 70, 3)
    squares, order = plain.squared_distances(queries, points).topk(3, largest=False)
    distances, indices = ops.three_nn(queries, points)
    assert_close((distances, indices), (squares.sqrt(), order.int()))
    features = torch.randn(2, 6, 50, requires_grad=True)
    expected = (plain.gather_points(features, indices) * distances[:, None]).sum(-1)
    assert_same_gradients(ops.three_interpolate(features, indices, distances), expected, features)
    distances, indices = ops.three_nn(queries, points[:, :2])
    assert distances[..., 2].isinf().all()
    assert not indices[..., 2].any()


@pytest.mark.parametrize("min_radius", [0, 0.5])
def test_ball_query_and_grouping(ops, min_radius):
    points = torch.randn(2, 200, 3)
    arguments = min_radius, 0.8, 6, points, torch.cat([points[:, 9:29], 2 * points[:, :20]], 1)
    indices = ops.ball_query(*arguments)
    assert_close(indices, plain.ball_query(*arguments))
    features = torch.randn(2, 5, 200, requires_grad=True)
    for name, taken in (("grouping_operation", indices), ("gather_points", indices[..., 0])):
        found, expected = (getattr(each, name)(features, taken) for each in (ops, plain))
        assert_same_gradients(found, expected, features)


def test_stacked_ball_query_and_grouping(ops):
    lengths = counts(150, 0, 50, 9), counts(30, 2, 8, 0)
    arguments = 0, 0.6, 6, torch.randn(209, 3), torch.randn(40, 3), *lengths
    indices = ops.ball_query(*arguments)
    assert_close(indices, plain.ball_query(*arguments))
    features = torch.randn(209, 5, requires_grad=True)
    expected = plain.grouping_operation(features, indices.clamp_(min=0), *lengths)
    expected[30:32] = 0  # Their cloud is empty.
    assert_same_gradients(ops.grouping_operation(features, indices, *lengths), expected, features)


def test_points_in_boxes(ops):
    points, boxes = 6 * torch.rand(2, 400, 3), boxes3d(2, 9)
    assert_close(ops.points_in_boxes_all(points, boxes), plain.points_in_boxes_all(points, boxes))
    assert_close(ops.points_in_boxes_part(points, boxes), plain.points_in_boxes_part(points, boxes))
    assert ops.points_in_boxes_part(points, boxes[:, :0]).unique().tolist() == [-1]


@pytest.mark.parametrize("mode", ["max", "avg"])
def test_roi_aware_pooling(ops, mode):
    points, boxes, grid = 6 * torch.rand(900, 3), boxes3d(4), (2, 3, 4)
    features = torch.randn(900, 5, requires_grad=True)
    cells = (plain.places_in_boxes(points, boxes) * torch.tensor(grid)).floor()
    expected = torch.zeros(4, *grid, 5)
    for box, *cell in torch.cartesian_prod(*map(torch.arange, (4, *grid))).tolist():
        rows = features[(cells[:, box] == torch.tensor(cell)).all(1)][:3]
        if len(rows):
            expected[box, cell[0], cell[1], cell[2]] = (
                rows.amax(0) if mode == "max" else rows.mean(0)
            )
    found = ops.RoIAwarePool3d(grid, 4, mode)(boxes, points, features)
    assert_same_gradients(found, expected, features)


def test_roi_point_pooling(ops):
    points, features, boxes = 6 * torch.rand(2, 200, 3), torch.randn(2, 200, 2), boxes3d(2, 5)
    boxes[1, 2, 2] = 50
    holds = plain.points_in_boxes_all(points, boxes).bool()
    expected = torch.zeros(2, 5, 12, 5)
    for cloud, box in holds.any(1).nonzero().tolist():
        rows = torch.cat([points, features], -1)[cloud, holds[cloud, :, box]]
        expected[cloud, box] = rows.repeat(12, 1)[:12]
    found = ops.RoIPointPool3d(12)(points, features, boxes)
    assert_close(found, (expected, (~holds.any(1)).int()))


def sparse_input(ops, grid=(5, 6, 7)):
    """Also its dense form, and where that has sites."""
    occupied = torch.rand(2, 1, *grid) < 0.3
    sites = occupied[:, 0].nonzero()[torch.randperm(int(occupied.sum()))].int()
    features = torch.randn(len(sites), 3, requires_grad=True)
    x = ops.SparseConvTensor(features, sites, list(grid), 2)
    return x, x.dense(), occupied


def dense_weight(layer):
    return layer.weight.movedim((-1, -2), (0, 1))


def test_sparse_convolutions(ops):
    x, dense, occupied = sparse_input(ops)
    layers = ops.SparseSequential(
        ops.SubMConv3d(3, 4, (3, 1, 3), bias=False),
        ops.SparseConv3d(4, 5, 3, 2, 1, bias=False, indice_key="down"),
        ops.SparseInverseConv3d(5, 2, 3, "down", bias=False),
    )
    first, second, third = map(dense_weight, layers)
    dense = functional.conv3d(dense, first, padding=(1, 0, 1)) * occupied
    dense = functional.conv3d(dense, second, stride=2, padding=1)
    dense = functional.conv_transpose3d(dense, third.transpose(0, 1), None, 2, 1, (0, 1, 0))
    assert_same_gradients(layers(x).dense(), dense * occupied, x.features, *layers.parameters())


def test_transposed_sparse_convolution(ops):
    x, dense, _ = sparse_input(ops, (6, 7))
    layer = ops.SparseConvTranspose2d(3, 4, 3, 2, 1, bias=False)
    expected = functional.conv_transpose2d(dense, dense_weight(layer).transpose(0, 1), None, 2, 1)
    assert_same_gradients(layer(x).dense(), expected, x.features, layer.weight)


def test_a_shared_key_keeps_its_first_window_as_cylinder3d_expects(ops):
    x, dense, occupied = sparse_input(ops)
    ops.SubMConv3d(3, 3, (1, 3, 3), indice_key="key")(x)
    for kernel in ((3, 1, 3), (3, 3, 3)):
        layer = ops.SubMConv3d(3, 2, kernel, bias=False, indice_key="key")
        weight = dense_weight(layer).flatten(2)[..., :9].view(2, 3, 1, 3, 3)
        expected = functional.conv3d(dense, weight, padding=(0, 1, 1)) * occupied
        assert_close(layer(x).dense(), expected)


def test_sparse_maxima_start_from_zero(ops):
    x, dense, _ = sparse_input(ops)
    expected = functional.max_pool3d(dense, 2).relu()
    assert_same_gradients(ops.SparseMaxPool3d(2, 2)(x).dense(), expected, x.features)


def test_nms3d_keeps_a_box_that_is_not_finite(ops):
    boxes = boxes3d(1).repeat(3, 1)
    boxes[1, 0] = math.nan
    assert ops.nms3d(boxes, torch.tensor([3.0, 2, 1]), 0.5).tolist() == [0, 1]
