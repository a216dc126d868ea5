"""The sparse operators against the real paddle.sparse."""

import numpy as np
import paddle
import pytest
from paddle.sparse.nn import functional

import foveal as fv

SHAPE = (2, 7, 8, 9)


def random_tensor():
    """Integers, so that maxima are often tied or negative."""
    rng = np.random.default_rng(0)
    coords = np.argwhere(rng.random(SHAPE) < 0.25)
    return fv.sparse.Tensor(coords, rng.integers(-3, 3, (len(coords), 3)).astype(np.float32), SHAPE)


def to_paddle(x):
    indices = np.ascontiguousarray(x.coords.T)
    leaf = paddle.sparse.sparse_coo_tensor(indices, x.values, [*x.shape, 3])
    leaf.stop_gradient = False
    return leaf


def backward(output):
    """Sends a random gradient back from Paddle's sparse result, and returns it."""
    grad = np.random.default_rng(1).standard_normal(output.values().shape, np.float32)
    (output.values() * paddle.to_tensor(grad)).sum().backward()
    return grad


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("kernel", "stride", "padding"), [(3, 2, 1), (2, 2, 0), (3, 1, 0)])
def test_max_pool(kernel, stride, padding, backend):
    x = random_tensor()
    rulebook = fv.sparse.rulebook(x, kernel, stride=stride, padding=padding, backend=backend)
    y = fv.sparse.max_pool(x, rulebook, backend=backend)
    leaf = to_paddle(x)
    theirs = functional.max_pool3d(leaf, kernel, stride, padding)
    np.testing.assert_array_equal(y.coords.T, theirs.indices().numpy())
    np.testing.assert_array_equal(y.values, theirs.values().numpy())
    dx = fv.sparse.max_pool_backward(backward(theirs), x, y, rulebook, backend=backend)
    assert_close(dx, leaf.grad.values())


@pytest.mark.parametrize(
    ("stride", "padding", "dilation", "submanifold"),
    [(2, 1, 1, False), (1, 0, 1, False), (2, 2, 2, False), (1, 1, 1, True)],
)
def test_conv(stride, padding, dilation, submanifold, backend):
    x = random_tensor()
    rng = np.random.default_rng(2)
    weight, bias = (rng.standard_normal(shape, np.float32) for shape in [(3, 3, 3, 3, 5), 5])
    geometry = {"stride": stride, "padding": padding, "dilation": dilation}
    rulebook = fv.sparse.rulebook(x, 3, **geometry, submanifold=submanifold, backend=backend)
    y = fv.sparse.conv(x, rulebook, weight, bias, backend=backend)
    leaves = [to_paddle(x), *(paddle.to_tensor(a, stop_gradient=False) for a in (weight, bias))]
    theirs = (functional.subm_conv3d if submanifold else functional.conv3d)(*leaves, **geometry)
    np.testing.assert_array_equal(y.coords.T, theirs.indices().numpy())
    assert_close(y.values, theirs.values())
    gradients = fv.sparse.conv_backward(backward(theirs), x, rulebook, weight, backend=backend)
    expected = [leaves[0].grad.values(), leaves[1].grad, leaves[2].grad]
    for ours, gradient in zip(gradients, expected, strict=True):
        assert_close(ours, gradient)
