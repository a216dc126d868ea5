"""Farthest points and the neighbour searches of foveal.torch."""

import pytest
import torch
from torch.testing import assert_close

import foveal as fv
import foveal.torch as ft
from torch_inputs import compiled, noise, with_gradients

LENGTHS, QUERY_LENGTHS = torch.tensor([9, 0, 2, 7]), torch.tensor([3, 1, 2, 2], dtype=torch.int32)


def test_nearest_points_are_the_smallest_of_cdist():
    points, queries = (noise(2, n, 3, seed=n).double().requires_grad_() for n in (50, 9))
    expected = torch.cdist(queries, points).topk(4, largest=False)
    indices, distances = ft.nearest_points(points, queries, 4)
    assert torch.equal(indices, expected.indices)
    assert_close(*(with_gradients(y, [points, queries]) for y in (distances, expected.values)))


@pytest.mark.parametrize("squared", [False, True])
def test_gradients_of_a_ragged_batch(squared):
    def distances(points, queries):
        lengths = {"lengths": LENGTHS, "query_lengths": QUERY_LENGTHS}
        indices, found = ft.nearest_points(points, queries, 3, squared=squared, **lengths)
        return torch.where(indices >= 0, found, 0)

    inputs = [noise(n, 2, seed=n).double().requires_grad_() for n in (18, 8)]
    assert torch.autograd.gradcheck(distances, inputs)
    assert torch.autograd.gradgradcheck(distances, inputs)


def test_a_distance_of_zero_or_a_bad_point_has_no_gradient():
    points = torch.tensor([[0.0, 0], [3, 4], [torch.nan, 0]], requires_grad=True)
    ft.nearest_points(points, points, 3)[1].sum().backward()
    assert_close(points.grad, torch.tensor([[-1.2, -1.6], [1.2, 1.6], [0, 0]]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_stacked_clouds(dtype):
    points, queries = noise(18, 3).to(dtype), noise(8, 3, seed=1).to(dtype)
    clouds = fv.Ragged.from_lengths(points.float().numpy(), LENGTHS)
    centres = fv.Ragged.from_lengths(queries.float().numpy(), QUERY_LENGTHS)
    picks = ft.farthest_points(points, 4, lengths=LENGTHS, start=1)
    assert picks.tolist() == [row.tolist() for row in fv.points.farthest(clouds, 4, start=1)]
    lengths = {"lengths": LENGTHS, "query_lengths": QUERY_LENGTHS}
    inside = ft.ball_query(points, queries, 2, 5, min_radius=1, **lengths)
    expected = fv.points.ball_query_padded(clouds, centres, 2, 5, min_radius=1)
    assert inside.tolist() == expected.values.tolist()


def test_a_set_abstraction_compiles():
    def layer(points):
        centres = points.take_along_dim(ft.farthest_points(points, 5)[..., None], 1)
        return ft.nearest_points(points, centres, 3)[1] * ft.ball_query(points, centres, 1.0, 3)

    points = noise(2, 30, 3).requires_grad_()
    outputs = (run(points) for run in (layer, compiled(layer, fullgraph=True)))
    assert_close(*(with_gradients(y, [points]) for y in outputs))


def test_refusals():
    with pytest.raises(ValueError, match="farthest_points: count must be from 0"):
        ft.farthest_points(noise(5, 3), -1)
    with pytest.raises(ValueError, match=r"nearest_points: queries must be \[N, D\]"):
        ft.nearest_points(noise(5, 3), noise(3), 1)
    with pytest.raises(ValueError, match="lengths must be at least 0 and add up to the 5 rows"):
        ft.farthest_points(noise(5, 3), 1, lengths=LENGTHS)
