"""roi_pool, position-sensitive pooling and RoIAlign's maxima, against their definitions."""

from fractions import Fraction
from math import ceil, floor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import foveal as fv
from cases import CASES
from cases.call import Call, assert_equal
from cases.draw import Draw

MAXIMA = ["max", "max_corner"]


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def exact_bins(first, pixels, count):
    size = Fraction(max(pixels, 1), count)
    edges = [(floor(first + i * size), ceil(first + (i + 1) * size)) for i in range(count)]
    return [slice(max(low, 0), max(high, 0)) for low, high in edges]


def test_the_last_bin_ends_with_the_box(backend):
    row, box = np.arange(80, dtype=np.float32).reshape(1, 1, 1, 80), np.float32([[0, 0, 0, 56, 0]])
    assert fv.roi_pool(row, box, (1, 7), backend=backend).ravel().tolist() == [*range(8, 57, 8)]
    assert fv.roi_pool(row, box, (1, 7), rounding="float", backend=backend).max() == 57


def test_bins_are_those_of_exact_arithmetic(backend):
    x, bins = noise(2, 42, 30, 70).round(1), (3, 7)  # With ties.
    rois = np.random.default_rng(1).integers([0, -9, -9, 0, 0], [2, 40, 20, 90, 40], (30, 5))
    maxima, argmax = fv.roi_pool_with_argmax(x, rois, bins, backend=backend)
    assert_array_equal(fv.roi_pool(x, rois, bins, backend=backend), maxima)
    means = fv.ps_roi_pool(x, rois, bins, backend=backend)
    indices = np.arange(30 * 70).reshape(30, 70)
    for box, (image, x1, y1, x2, y2) in enumerate(rois.tolist()):
        for i, j in np.ndindex(bins):
            window = exact_bins(y1, y2 - y1 + 1, 3)[i], exact_bins(x1, x2 - x1 + 1, 7)[j]
            pixels, where = (
                x[image, :, window[0], window[1]].reshape(42, -1),
                indices[window].ravel(),
            )
            assert_array_equal(maxima[box, :, i, j], pixels.max(1) if where.size else 0)
            assert_array_equal(argmax[box, :, i, j], where[pixels.argmax(1)] if where.size else -1)
            pixels = x[image, 7 * i + j :: 21, exact_bins(y1, y2 - y1, 3)[i]]
            pixels = pixels[..., exact_bins(x1, x2 - x1, 7)[j]]
            assert_allclose(
                means[box, :, i, j], pixels.mean((1, 2)) if pixels.size else 0, 0, 1e-12
            )


@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("aligned", [False, True])
def test_ps_roi_align_is_a_diagonal_of_roi_align(backend, ratio, aligned):
    x = noise(1, 30, 9, 11)
    rois = np.c_[np.zeros(20), np.random.default_rng(1).uniform(-4, 15, (20, 4))]
    options = {"sampling_ratio": ratio, "aligned": aligned, "backend": backend}
    whole = fv.roi_align(x, rois, (2, 3), **options).reshape(20, 5, 2, 3, 2, 3)
    pooled = fv.ps_roi_align(x, rois, (2, 3), **options)
    assert_allclose(pooled, np.einsum("rcijij->rcij", whole), atol=1e-12)


def test_values_that_are_not_finite(backend):
    x = np.float32([np.nan, 2, -np.inf, -np.inf, np.nan, np.nan, np.inf, 1]).reshape(1, 1, 1, 8)
    maxima, argmax = fv.roi_pool_with_argmax(x, [[0, 0, 0, 7, 0]], (1, 4), backend=backend)
    assert maxima.ravel().tolist() == [2, -np.inf, -np.inf, np.inf]
    assert argmax.ravel().tolist() == [1, -1, -1, 6]
    for mode in MAXIMA:  # The one sample is the pixel of infinity, whose neighbours weigh nothing.
        assert fv.roi_align(x, [[0, 6, 0, 7, 1]], 1, mode=mode, backend=backend) == np.inf


@pytest.mark.parametrize("rounding", ["exact", "float", "rfcn"])
@pytest.mark.parametrize("far", [1e4, 3e9, 1e30, 3e38])
def test_a_huge_box_pools_the_map(backend, rounding, far):
    x, box = noise(1, 2, 5, 6).astype(np.float32), np.float32([[0, -far, -far, far, far]])
    options = {"rounding": rounding, "backend": backend}
    assert_array_equal(fv.roi_pool(x, box, 1, **options).ravel(), x.max((0, 2, 3)))
    assert_allclose(fv.ps_roi_pool(x, box, 1, **options).ravel(), x.mean((0, 2, 3)), atol=1e-6)


@pytest.mark.parametrize("pool", [fv.roi_pool, fv.ps_roi_pool, fv.ps_roi_align])
def test_invalid_boxes_are_refused_or_give_zeros(backend, pool):
    x, boxes = np.ones((1, 4, 5, 5)), [[0, 0, 0, np.inf, 3], [1, 0, 0, 3, 3], [0, np.nan, 0, 3, 3]]
    with pytest.raises(ValueError, match="boxes must be finite, got inf in box 0"):
        pool(x, boxes, 2, backend=backend)
    with fv.context(check_values=False):
        assert not pool(x, boxes, 2, backend=backend).any()


def test_refusals():
    x, box, grad = np.ones((1, 6, 5, 5)), [[0, 0, 0, 3, 3]], np.ones((1, 6, 2, 2))
    for message, call in {
        r"multiple of 2 \* 2 channels": lambda: fv.ps_roi_pool(x, box, 2),
        r"input_shape must have C \* Ph": lambda: fv.ps_roi_align_backward(grad, box, x.shape),
        "rounding must be": lambda: fv.roi_pool(x, box, 2, rounding="up"),
        "argmax must": lambda: fv.roi_pool_backward(grad, box, np.int32(grad[:, 1:]), x.shape),
        "mode must be": lambda: fv.roi_align(x, box, 2, mode="min"),
        "x must be given": lambda: fv.roi_align_backward(grad, box, x.shape, mode="max"),
        "x must have": lambda: fv.roi_align_backward(grad, box, x.shape, mode="max", x=x[:, 1:]),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_the_two_maxima(backend):
    """The samples lie at x = 0.25 and 0.75, and in the second box also off the map."""
    x, boxes = np.float64([[[[4, 8]], [[-4, -8]]]]), [[0, 0.5, 0, 1.5, 1], [0, -5, 0, 2, 1]]
    options = {"sampling_ratio": 2, "backend": backend}
    assert fv.roi_align(x, boxes, 1, mode="max", **options).ravel().tolist() == [7, -5, 4, 0]
    assert fv.roi_align(x, boxes, 1, mode="max_corner", **options).ravel().tolist() == [6, 0, 4, 0]


def test_max_is_the_largest_of_finer_bins(backend):
    x = noise(1, 5, 9, 11)
    rois = np.c_[np.zeros(20), np.random.default_rng(1).uniform(-4, 15, (20, 4))]
    samples = fv.roi_align(x, rois, (6, 9), sampling_ratio=1).reshape(20, 5, 2, 3, 3, 3)
    pooled = fv.roi_align(x, rois, (2, 3), sampling_ratio=3, mode="max", backend=backend)
    assert_allclose(pooled, samples.max((3, 5)), atol=1e-12)


@pytest.mark.parametrize("mode", MAXIMA)
def test_the_gradient_of_a_maximum_by_finite_differences(backend, mode):
    x, grad = noise(1, 2, 4, 5), noise(2, 2, 2, 3, seed=1)
    rois, options = [[0, 0.3, 0.2, 4.6, 3.9], [0, -3, 1, 7, 6]], {"mode": mode, "backend": backend}
    steps = 1e-7 * np.eye(x.size).reshape(-1, *x.shape)
    losses = [
        [(fv.roi_align(x + s * step, rois, (2, 3), **options) * grad).sum() for step in steps]
        for s in (1, -1)
    ]
    found = fv.roi_align_backward(grad, rois, x.shape, x=x, **options)
    assert_allclose(found.ravel(), np.subtract(*losses) / 2e-7, atol=1e-6)


@pytest.mark.skipif("cpu" not in fv.backends(), reason="built without Highway")
@pytest.mark.parametrize("mode", MAXIMA)
def test_backends_choose_the_same_maxima(mode):
    """On the catalogue's random calls, which leave out the modes that GPUs lack."""
    backward_case = CASES["roi_align_backward"]
    for seed in range(60):
        draw = Draw(seed)
        arguments = CASES["roi_align"].draw(draw).arguments | {"mode": mode}
        forward = Call(fv.roi_align, arguments)
        assert_equal(forward("cpu"), forward("reference"))
        backward = backward_case.draw_backward(draw, forward)
        backward_case.assert_matches(backward, backward("cpu"), backward("reference"))


@pytest.mark.parametrize("mode", MAXIMA)
def test_a_gpu_refuses_the_maxima(gpu, mode):
    x, box = (fv.to(np.float32(each), gpu) for each in (np.ones((1, 1, 2, 2)), [[0, 0, 0, 1, 1]]))
    with pytest.raises(NotImplementedError, match=f"roi_align: .*max.* on {gpu}:0"):
        fv.roi_align(x, box, 2, mode=mode)
    with pytest.raises(NotImplementedError, match=f"roi_align_backward: .*max.* on {gpu}:0"):
        fv.roi_align_backward(x, box, x.shape, mode=mode, x=x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_only_a_whole_half_rounds_a_corner_up(backend, dtype):
    row = np.arange(4, dtype=dtype).reshape(1, 1, 1, 4)
    halves = np.array([0.5, 1.5, 2.5], dtype)
    boxes = np.zeros((6, 5), dtype)
    boxes[:, 3] = [*np.nextafter(halves, dtype(0)), *halves]
    assert fv.roi_pool(row, boxes, 1, backend=backend).ravel().tolist() == [0, 1, 2, 1, 2, 3]
