"""foveal.torch's grouping, interpolation, scatter and point pooling, against torch's own."""

import pytest
import torch
from torch.testing import assert_close

import foveal as fv
import foveal.torch as ft
from torch_inputs import compiled, noise, with_gradients


def integers(low, high, *shape):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(1))


def assert_same(ours, theirs, *inputs):
    assert_close(with_gradients(ours, inputs), with_gradients(theirs, inputs))


def indexed(values, indices):
    """values [B, N, C] at indices [B, M, K], where -1 finds an added row of zeros."""
    padded = torch.nn.functional.pad(values, (0, 0, 0, 1))
    return padded[torch.arange(len(values))[:, None, None], indices]


@pytest.mark.parametrize("channels", [3, 37])
def test_group_and_interpolate_equal_indexing(channels):
    values, indices = noise(2, 50, channels).requires_grad_(), integers(-1, 50, 2, 70, 3)
    weights = noise(2, 70, 3, seed=1).requires_grad_()
    assert_same(ft.group_points(values, indices), indexed(values, indices), values)
    expected = (indexed(values, indices) * weights[..., None]).sum(2)
    assert_same(ft.interpolate_points(values, indices, weights), expected, values, weights)


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 37])
def test_channels_first(channels):
    planes, indices = noise(2, channels, 50).requires_grad_(), integers(-1, 50, 2, 70, 3).int()
    weights = noise(2, 70, 3, seed=1)
    grouped = ft.group_points(planes, indices, channels_first=True)
    assert grouped.is_contiguous()
    assert_same(grouped, indexed(planes.mT, indices).permute(0, 3, 1, 2), planes)
    expected = (indexed(planes.mT, indices) * weights[..., None]).sum(2).mT
    ours = ft.interpolate_points(planes, indices, weights, channels_first=True)
    assert_same(ours, expected, planes)
    one = ft.group_points(planes[1], indices[1], channels_first=True)
    assert torch.equal(one, grouped[1])


def test_clouds_of_different_lengths():
    values, indices = noise(30, 4).requires_grad_(), integers(0, 10, 9, 2)
    lengths = {"lengths": torch.tensor([10, 20]), "index_lengths": torch.tensor([4, 5])}
    expected = torch.cat([values[indices[:4]], values[10 + indices[4:]]])
    assert_same(ft.group_points(values, indices, **lengths), expected, values)
    index = integers(0, 3, 30)
    sums = ft.scatter_points(values, index, 3, lengths=lengths["lengths"])
    shifted = index + 3 * (torch.arange(30) >= 10)
    assert_same(sums, torch.zeros(6, 4).index_add(0, shifted, values).view(2, 3, 4), values)


@pytest.mark.parametrize(("ours", "theirs"), [("sum", "sum"), ("mean", "mean"), ("max", "amax")])
def test_scatter_equals_scatter_reduce(ours, theirs):
    values, index = noise(300, 19).requires_grad_(), integers(-1, 150, 300)
    rows = (index + 1)[:, None].expand_as(values)
    expected = torch.zeros(151, 19).scatter_reduce(0, rows, values, theirs, include_self=False)
    assert_same(ft.scatter_points(values, index, 150, ours), expected[1:], values)


def scene():
    boxes = noise(2, 4, 7, seed=2)
    boxes[..., 3:6] = 1 + boxes[..., 3:6].abs()
    return noise(2, 40, 3, seed=3), boxes


def test_points_in_boxes_and_their_mask():
    points, boxes = scene()
    mask, first = ft.points_in_boxes_mask(points, boxes), ft.points_in_boxes(points, boxes)
    holders = fv.boxes3d.points_in_boxes_all(points.numpy(), boxes.numpy())
    assert holders.lengths.max() > 1
    assert [row.nonzero()[:, 0].tolist() for row in mask.view(-1, 4)] == [*map(list, holders)]
    assert torch.equal(first, torch.where(mask.any(2), mask.byte().argmax(2), -1))
    lengths = {"lengths": torch.tensor([40, 40]), "box_lengths": torch.tensor([4, 4])}
    stacked = ft.points_in_boxes(points.view(-1, 3), boxes.view(-1, 7), **lengths)
    assert torch.equal(stacked, first.view(-1))
    assert torch.equal(ft.points_in_boxes_mask(points.bfloat16()[0], boxes[0, :0]), mask[0, :, :0])


POOLINGS = {
    "max": lambda values, *scene: ft.roi_aware_pool(values, *scene, (2, 1, 2), max_points=2),
    "avg": lambda values, *scene: ft.roi_aware_pool(values, *scene, 2, mode="avg"),
    "points": lambda values, *scene: ft.roi_point_pool(values, *scene, 5)[0],
}


@pytest.mark.parametrize("name", POOLINGS)
def test_pooling_against_finite_differences(name):
    values = noise(2, 40, 2, dtype=torch.float64).requires_grad_()
    assert POOLINGS[name](values, *scene()).any()
    assert torch.autograd.gradcheck(POOLINGS[name], (values, *scene()), fast_mode=True)


def test_values_may_change_after_a_call_whose_backward_does_not_read_them():
    leaf, index = noise(6, 2).requires_grad_(), torch.arange(6)
    values = leaf + 0
    loss = ft.group_points(values, index).sum() + ft.scatter_points(values, index, 6, "mean").sum()
    values.zero_()
    assert torch.autograd.grad(loss, leaf)[0].eq(2).all()


def test_compiled():
    def model(values, points, boxes, indices, weights):
        planes = values.mT.contiguous()
        return [
            ft.group_points(planes, indices, channels_first=True),
            ft.interpolate_points(values, indices, weights),
            ft.scatter_points(values, ft.points_in_boxes(points, boxes), 4, "max"),
            ft.points_in_boxes_mask(points, boxes).float().mT @ values,
            *(pool(values, points, boxes) for pool in POOLINGS.values()),
        ]

    values, weights = noise(2, 40, 5).requires_grad_(), noise(2, 7, 3).requires_grad_()
    arguments = values, *scene(), integers(-1, 40, 2, 7, 3), weights
    assert_same(compiled(model, fullgraph=True)(*arguments), model(*arguments), values, weights)


def test_a_bad_index_is_refused_as_torch_would():
    with pytest.raises(RuntimeError, match=r"points\.group: indices must be from -1 to 3, got 4"):
        ft.group_points(noise(4, 2), torch.tensor([0, 4]))
