"""Known answers and refusals of deformable convolution."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import foveal as fv

on_the_host = pytest.mark.parametrize("backend", sorted({"reference", "cpu"} & set(fv.backends())))


def noise(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape)


@on_the_host
def test_whole_offsets_give_a_plain_convolution_of_the_shifted_map(backend):
    x, weight, bias = noise(2, 5, 9, 11), noise(7, 5, 3, 2), noise(7)
    offset = np.broadcast_to(np.tile([1.0, -2.0], 6)[:, None, None], (2, 12, 7, 10))
    shifted = np.pad(x[:, :, 1:, :-2], [(0, 0), (0, 0), (0, 1), (2, 0)])
    windows = sliding_window_view(shifted, (3, 2), axis=(2, 3))
    expected = np.einsum("nchwij,ocij->nohw", windows, weight) + bias[:, None, None]
    assert_allclose(fv.deform_conv2d(x, offset, weight, bias, backend=backend), expected)


@on_the_host
@pytest.mark.parametrize("wild", [np.nan, np.inf, -np.inf, 3e38, -5e9])
def test_a_wild_offset_samples_nothing(backend, wild):
    x, weight, offset = noise(1, 2, 4, 5), noise(3, 2, 1, 1), np.zeros((1, 2, 4, 5))
    offset[:, 0] = wild
    y = fv.deform_conv2d(x, offset, weight, backend=backend)
    dx, doffset, dweight, _, _ = fv.deform_conv2d_backward(
        y + 1, x, offset, weight, backend=backend
    )
    assert not any(each.any() for each in (y, dx, doffset, dweight))


def test_33_images_are_as_each_alone():
    x, offset, weight = noise(33, 4, 5, 5), noise(33, 18, 3, 3), noise(2, 4, 3, 3)
    alone = [fv.deform_conv2d(x[[i]], offset[[i]], weight) for i in range(33)]
    assert_array_equal(fv.deform_conv2d(x, offset, weight), np.concatenate(alone))


def test_a_none_in_out_skips_that_gradient():
    arguments = noise(1, 2, 3, 3), noise(1, 4, 5, 5), noise(1, 18, 3, 3), noise(2, 4, 3, 3)
    dweight = np.empty((2, 4, 3, 3))
    found = fv.deform_conv2d_backward(*arguments, out=(None, None, dweight, None, None))
    assert [each is None for each in found] == [True, True, False, True, True]
    assert_array_equal(dweight, fv.deform_conv2d_backward(*arguments)[2])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weight": noise(2, 3, 3, 3)}, "weight's second axis must divide the 4 channels"),
        ({"weight": noise(3, 2, 3, 3)}, "must be a multiple of its 2 groups"),
        ({"offset": noise(1, 54, 3, 3)}, "groups that divide the 4 channels"),
        ({"offset": noise(1, 18, 5, 5)}, r"offset must have shape \[1, offset groups \* 18, 3, 3"),
        ({"mask": noise(1, 18, 3, 3)}, "mask must have shape"),
        ({"bias": noise(4)}, "bias must have shape"),
        ({"dilation": 3}, "must fit x with its padding"),
        ({"stride": 0}, "stride must be at least 1"),
    ],
)
def test_refusals(change, message):
    arguments = {"x": noise(1, 4, 5, 5), "offset": noise(1, 18, 3, 3), "weight": noise(2, 4, 3, 3)}
    with pytest.raises(ValueError, match=message):
        fv.deform_conv2d(**arguments | change)
