from inspect import signature

import numpy as np
import paddle
import pytest
from numpy.testing import assert_allclose
from paddle.vision import ops

import foveal.paddle as fp


def parameters_of(function):
    return [(each.name, each.default) for each in signature(function).parameters.values()]


@pytest.mark.parametrize("name", ["roi_pool", "psroi_pool", "RoIPool", "PSRoIPool"])
def test_signatures(name):
    assert parameters_of(getattr(fp, name)) == parameters_of(getattr(ops, name))


@pytest.mark.parametrize("name", ["RoIPool", "PSRoIPool"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("bins", "scale"), [((2, 4), 0.25), ((3, 7), 1 / 16), (2, 0.3)])
def test_results_and_gradients(name, dtype, bins, scale):
    """Some boxes leave the map, and some are inverted or smaller than a pixel."""
    rng = np.random.default_rng(0)
    maps = rng.standard_normal((3, 168, 12, 15)).astype(dtype)
    corners = rng.uniform(-3, 14, (40, 2))
    boxes = np.hstack([corners, corners + rng.uniform(-1, 9, (40, 2))]) / scale
    rois = paddle.to_tensor(boxes.astype(dtype)), paddle.to_tensor([25, 0, 15], "int32")
    results = []
    for library in (fp, ops):
        x, layer = paddle.to_tensor(maps, stop_gradient=False), getattr(library, name)(bins, scale)
        y = layer(x, *rois)
        y.backward(paddle.to_tensor(np.random.default_rng(1).random(y.shape).astype(dtype)))
        results.append((y.numpy(), x.grad.numpy(), layer(x.detach(), *rois).numpy()))
    for ours, theirs in zip(*results, strict=True):
        assert_allclose(ours, theirs, atol=1e-5)


def test_the_last_bin_ends_with_the_box():
    row = paddle.arange(80, dtype="float32").reshape([1, 1, 1, 80])
    rois = paddle.to_tensor([[0.0, 0, 56, 0]]), paddle.to_tensor([1], "int32")
    assert ops.roi_pool(row, *rois, (1, 7)).max() == 57
    assert fp.roi_pool(row, *rois, (1, 7)).max() == 56
