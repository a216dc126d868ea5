"""foveal.paddle's deformable convolution against Paddle's own."""

import numpy as np
import paddle
import pytest
from numpy.testing import assert_allclose
from paddle.vision import ops

import foveal.paddle as fp
from public_names import signature_of

OPTIONS = {"stride": (2, 1), "padding": 1, "dilation": (1, 2), "deformable_groups": 3, "groups": 2}


def noise(*shape, scale=1):
    values = scale * np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)
    return paddle.to_tensor(values, stop_gradient=False)


def with_gradients(y, inputs):
    grads = paddle.grad((y * noise(*y.shape)).sum(), [x for x in inputs if not x.stop_gradient])
    return [each.numpy() for each in (y, *grads)]


def assert_all_close(ours, theirs):
    for found, expected in zip(ours, theirs, strict=True):
        assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("spread", [1.5, 0])
@pytest.mark.parametrize("has_mask_and_bias", [False, True])
def test_deform_conv2d(spread, has_mask_and_bias):
    inputs = [noise(2, 6, 9, 11), noise(2, 36, 5, 11, scale=spread), noise(6, 3, 3, 2)]
    extras = {"bias": noise(6), "mask": noise(2, 18, 5, 11)} if has_mask_and_bias else {}
    inputs[0].stop_gradient = has_mask_and_bias
    results = [library.deform_conv2d(*inputs, **extras, **OPTIONS) for library in (fp, ops)]
    assert_all_close(*(with_gradients(y, [*inputs, *extras.values()]) for y in results))


def test_the_layer_interchanges_with_paddles():
    assert signature_of(fp.deform_conv2d) == signature_of(ops.deform_conv2d)
    layers = ours, theirs = [each.DeformConv2D(6, 6, (3, 2), **OPTIONS) for each in (fp, ops)]
    ours.set_state_dict(theirs.state_dict())
    inputs = [noise(2, 6, 9, 11), noise(2, 36, 5, 11), noise(2, 18, 5, 11)]
    assert_all_close(*(with_gradients(f(*inputs), [*inputs, *f.parameters()]) for f in layers))


@pytest.mark.parametrize("name", ["groups", "deformable_groups"])
def test_groups_must_agree_with_the_shapes(name):
    inputs = [noise(2, 6, 9, 11), noise(2, 36, 5, 11), noise(6, 3, 3, 2)]
    with pytest.raises(ValueError, match=name):
        fp.deform_conv2d(*inputs, **OPTIONS | {name: 1})
