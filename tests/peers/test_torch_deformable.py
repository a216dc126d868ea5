"""foveal.torch.deformable_attention, against float64 grid_sample and under torch's transforms."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional

import foveal.torch as ft
from torch_inputs import compiled, noise, with_gradients

SHAPES = [(7, 9), (4, 5), (1, 2)]


def inputs_of(points, channels=5, queries=11, dtype=torch.float64):
    samples = (2, queries, 3, *((len(SHAPES), 4) if points is None else (sum(points),)))
    arrays = (
        noise(2, 85, 3, channels),
        0.5 + 0.4 * noise(*samples, 2, seed=1),
        noise(*samples, seed=2),
    )
    return [array.to(dtype).requires_grad_() for array in arrays]


def attend(value, locations, weights, shapes=SHAPES, **options):
    return ft.deformable_attention(value, shapes, locations, weights, **options)


def by_grid_sample(value, locations, weights, points=None, discrete=False):
    if points is None:
        points, locations, weights = [4] * 3, locations.flatten(3, 4), weights.flatten(3)
    maps = value.permute(0, 2, 3, 1).flatten(0, 1).split([h * w for h, w in SHAPES], dim=2)
    grids = locations.transpose(1, 2).flatten(0, 1).split(points, dim=2)
    # D-FINE's floor(x * width + 0.5) is the pixel nearest to x * width.
    options = {"mode": "nearest", "padding_mode": "border"} if discrete else {}
    samples = []
    for pixels, grid, (h, w) in zip(maps, grids, SHAPES, strict=True):
        centred = 2 * grid - 1 + discrete / grid.new_tensor([w, h])
        level = pixels.unflatten(2, (h, w))
        samples.append(functional.grid_sample(level, centred, align_corners=False, **options))
    sampled = torch.cat(samples, 3).unflatten(0, (2, 3))
    return torch.einsum("nhcqk,nqhk->nqhc", sampled, weights).flatten(2)


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize(("points", "channels"), [(None, 32), ([3, 6, 3], 5), ([20, 1, 2], 70)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-13), (torch.float32, 1e-5)])
def test_matches_grid_sample(points, channels, discrete, dtype, tolerance):
    options = {"points": points, "discrete": discrete}
    wide, inputs = inputs_of(points, channels), inputs_of(points, channels, dtype=dtype)
    expected, expected_grads = with_gradients(by_grid_sample(*wide, **options), wide)
    got, grads = with_gradients(attend(*inputs, **options), inputs)
    for ours, theirs in zip([*got, *grads], [*expected, *expected_grads], strict=True):
        torch.testing.assert_close(
            ours.double(), theirs, rtol=0, atol=tolerance * theirs.abs().max()
        )


def test_gradcheck():
    assert torch.autograd.gradcheck(attend, inputs_of(None, channels=1, queries=1), fast_mode=True)


@pytest.mark.parametrize("as_tensor", [False, True])
def test_opcheck(as_tensor):
    levels = (torch.tensor(SHAPES), []) if as_tensor else (None, [7, 9, 4, 5, 1, 2])
    arguments = (*inputs_of([1, 2, 3], dtype=torch.float32), *levels, [1, 2, 3], False)
    torch.library.opcheck(torch.ops.foveal.deformable_attention, arguments)
    detached = [x.detach() for x in (noise(2, 11, 15), *arguments[:3])]
    torch.library.opcheck(
        torch.ops.foveal.deformable_attention_backward, (*detached, *arguments[3:])
    )


@pytest.mark.parametrize("shapes", [SHAPES, torch.tensor(SHAPES)], ids=["list", "tensor"])
def test_compiles_whole_for_any_number_of_queries(shapes):
    eager = partial(attend, shapes=shapes, points=[3, 6, 3])
    model = compiled(eager, fullgraph=True, dynamic=True)
    for queries in (11, 6):
        inputs = inputs_of([3, 6, 3], queries=queries)
        got, expected = (with_gradients(each(*inputs), inputs) for each in (model, eager))
        torch.testing.assert_close(got, expected, rtol=0, atol=0)


def test_autocast_leaves_the_locations_in_float32():
    features, locations, weights = inputs = inputs_of(None, dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        value = features @ torch.eye(5)
        got = attend(value, locations, weights)
    assert torch.equal(got, attend(value.float(), locations, weights).bfloat16())
    assert [grad.dtype for grad in with_gradients(got, inputs)[1]] == [torch.float32] * 3


def test_torch_func_grad():
    inputs = inputs_of(None)
    got = torch.func.grad(lambda *given: attend(*given).sum(), argnums=(0, 1, 2))(*inputs)
    torch.testing.assert_close(got, torch.autograd.grad(by_grid_sample(*inputs).sum(), inputs))


def test_a_second_derivative_is_refused():
    inputs = inputs_of(None)
    (grad,) = torch.autograd.grad(attend(*inputs).sum(), inputs[1], create_graph=True)
    with pytest.raises(RuntimeError, match="deformable_attention_backward"):
        grad.sum().backward()


@pytest.mark.parametrize("array", [np.array, torch.tensor])
def test_shapes_and_points_may_be_arrays(array):
    inputs = inputs_of([3, 6, 3])
    expected = by_grid_sample(*inputs, points=[3, 6, 3])
    for shapes in (array(SHAPES), list(array(SHAPES))):
        found = attend(*inputs, shapes=shapes, points=array([3, 6, 3]))
        torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": torch.tensor(SHAPES) + 1}, "shapes must add up to the 85 pixels"),
        ({"shapes": [85, 1]}, r"each of shapes must be \(height, width\)"),
        ({"shapes": None}, "shapes must be a list"),
        ({"points": [4, 4, 4]}, "locations must have 5 axes"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(RuntimeError, match=f"deformable_attention: {message}"):
        attend(*inputs_of(None), **options)
