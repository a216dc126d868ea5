import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import foveal as fv

RNG = np.random.default_rng(0)
X = RNG.standard_normal((2, 3, 13, 17))
BOX = [0, 8, 6, 5, 3, 0.5]


def random_boxes(count, largest, seed=1):
    """Some stick out of X or lie outside it, and some are smaller than a pixel or inverted."""
    rng = np.random.default_rng(seed)
    sides = np.exp(rng.uniform(-2, np.log(largest), (count, 2))) * rng.choice(
        [1] * 9 + [-1], (count, 2)
    )
    centres, angles = rng.uniform(-3, 20, (count, 2)), rng.uniform(-7, 7, count)
    return np.c_[rng.integers(0, 2, count), centres, sides, angles]


def tents(t, length):
    """[..., length]: each pixel's weight in a sample at t."""
    weights = np.maximum(1 - abs(t.clip(0, length - 1)[..., None] - np.arange(length)), 0)
    return weights * ((t >= -1) & (t <= length))[..., None]


def matrix_of(box, shape, bins, spatial_scale=1, sampling_ratio=0, aligned=True):
    """[Ph, Pw, H, W], by the formula in the docs, from every sample. Positions are complex."""
    centre = complex(*box[1:3]) * spatial_scale - aligned * (0.5 + 0.5j)
    offsets = []
    for side, count in zip(box[4:2:-1] * spatial_scale, bins, strict=True):
        length = side if aligned else max(side, 1)
        grid = sampling_ratio or int(np.ceil(length / count))
        if grid <= 0:
            return np.zeros((*bins, *shape))
        offsets.append(
            (np.arange(count * grid).reshape(count, grid) + 0.5) * length / (count * grid)
            - side / 2
        )
    down, across = offsets
    at = centre + (across + 1j * down[..., None, None]) * np.exp(1j * box[5])
    sums = np.einsum("pjqiy,pjqix->pqyx", tents(at.imag, shape[0]), tents(at.real, shape[1]))
    return sums / (down.shape[1] * across.shape[1])


@pytest.mark.parametrize(
    ("largest", "options"),
    [
        (12, {}),
        (150, {}),
        (30, {"sampling_ratio": 2, "spatial_scale": 0.7}),
        (12, {"sampling_ratio": 13}),
        (12, {"aligned": False}),
    ],
)
def test_both_passes_follow_the_formula(largest, options, backend):
    boxes, bins = random_boxes(40, largest), (2, 3)
    matrices = np.stack([matrix_of(box, X.shape[2:], bins, **options) for box in boxes])
    in_image = np.eye(2)[boxes[:, 0].astype(int)]
    pooled = fv.rotated.roi_align(X, boxes, bins, backend=backend, **options)
    assert_allclose(pooled, np.einsum("rpqyx,rn,ncyx->rcpq", matrices, in_image, X), atol=1e-13)
    grad = np.random.default_rng(2).standard_normal(pooled.shape)
    dx = fv.rotated.roi_align_backward(grad, boxes, X.shape, backend=backend, **options)
    assert_allclose(dx, np.einsum("rpqyx,rn,rcpq->ncyx", matrices, in_image, grad), atol=1e-13)


@pytest.mark.parametrize("aligned", [True, False])
@pytest.mark.parametrize("ratio", [0, 2, 3])
def test_at_angle_zero_it_is_roi_align(ratio, aligned, backend):
    """On half pixels, so that many samples lie exactly on the map's edges."""
    rng = np.random.default_rng(3)
    low, sides = rng.integers(-12, 30, (300, 2)) / 2, rng.integers(-3, 40, (300, 2)) / 2
    images = rng.integers(0, 2, 300)
    upright = np.float32(np.c_[images, low, low + sides])
    turned = np.float32(np.c_[images, low + sides / 2, sides, np.zeros(300)])
    options = {"sampling_ratio": ratio, "aligned": aligned, "backend": backend}
    pooled = fv.roi_align(np.float32(X), upright, (2, 4), **options)
    assert_allclose(
        fv.rotated.roi_align(np.float32(X), turned, (2, 4), **options), pooled, atol=1e-5
    )
    dx = fv.roi_align_backward(pooled, upright, X.shape, **options)
    assert_allclose(
        fv.rotated.roi_align_backward(pooled, turned, X.shape, **options), dx, atol=1e-5
    )


def test_a_positive_angle_turns_x_towards_y(backend):
    x = np.arange(6.0).reshape(1, 1, 2, 3)
    pooled = fv.rotated.roi_align(x, [[0, 1.5, 1, 2, 3, np.pi / 2]], (3, 2), backend=backend)
    assert_allclose(pooled[0, 0], [[2, 5], [1, 4], [0, 3]], atol=1e-14)


def test_each_form_of_boxes_gives_the_same(backend):
    expected = fv.rotated.roi_align(X, np.array([[1, *BOX[1:]]]), 2, backend=backend)
    for boxes in ([[1, *BOX[1:]]], [np.zeros((0, 5)), [BOX[1:]]], fv.Ragged([BOX[1:]], [0, 0, 1])):
        assert_array_equal(fv.rotated.roi_align(X, boxes, 2, backend=backend), expected)
    assert fv.rotated.roi_align(X, [], 2, backend=backend).shape == (0, 3, 2, 2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("angle", [0, 0.3, 2])
def test_a_giant_box_costs_no_more_than_the_map(angle, dtype, backend):
    """Its samples are a pixel apart, and those on the map and its border of half a pixel count."""
    x = np.ones((1, 1, 99, 199), dtype)
    for side in (2.0**20, 2.0**40):
        box = dtype([[0, 50.25, 40.25, side, side, angle]])
        pooled = fv.rotated.roi_align(x, box, 2, backend=backend)
        assert_allclose(pooled.sum() * (side / 2) ** 2, 100 * 200, rtol=1e-3)
        dx = fv.rotated.roi_align_backward(np.ones_like(pooled), box, x.shape, backend=backend)
        assert_allclose(dx.sum(dtype=float), pooled.sum(), rtol=1e-5)
    boxes = dtype([[0, 9, 9, 3e38, 3e38, angle], [0, 3e38, -3e38, 3e38, 5, angle]])
    assert not fv.rotated.roi_align(x, boxes, 2, backend=backend).any()
    centres = fv.rotated.roi_align(x, boxes, 3, sampling_ratio=1, backend=backend)
    assert_array_equal(centres[0, 0], [[0, 0, 0], [0, 1, 0], [0, 0, 0]])


@pytest.mark.parametrize(("side", "ratio"), [(700, 0), (0.5, 1024)])
def test_a_million_samples_add_up_in_float32(side, ratio, backend):
    x = np.full((1, 1, 1000, 1000), 0.7, np.float32)
    box, options = (
        np.float32([[0, 500, 500, side, side, 1]]),
        {"sampling_ratio": ratio, "backend": backend},
    )
    pooled = fv.rotated.roi_align(x, box, 1, **options)
    assert_allclose(pooled, 0.7, rtol=1e-5)
    dx = fv.rotated.roi_align_backward(pooled, box, x.shape, **options)
    assert_allclose(dx.sum(dtype=float), 0.7, rtol=1e-5)


@pytest.mark.parametrize(("channels", "channels_last"), [(3, False), (17, False), (64, True)])
def test_hundreds_of_boxes_on_a_pixel_add_up_in_float32(channels, channels_last, backend):
    """The boxes are float64, so that only the sums are rounded."""
    rng = np.random.default_rng(4)
    centres, sides = rng.uniform(7, 9, (400, 2)), rng.uniform(0.5, 3, (400, 2))
    boxes = np.c_[np.zeros(400), centres, sides, rng.uniform(-3, 3, 400)]
    shape, options = (1, channels, 11, 12), {"sampling_ratio": 2}
    grad = rng.standard_normal((400, channels, 7, 7), np.float32)
    matrices = np.stack([matrix_of(box, shape[2:], (7, 7), **options) for box in boxes])
    dx = fv.rotated.roi_align_backward(
        grad, boxes, shape, channels_last=channels_last, backend=backend, **options
    )
    expected = np.tensordot(grad, matrices, ((0, 2, 3), (0, 1, 2)))
    assert (abs(dx[0] - expected) <= 1e-5 * np.maximum(1, abs(expected))).all()


def test_a_pixel_of_weight_zero_has_no_effect(backend):
    x = np.full((1, 2, 3, 3), np.nan, np.float32)
    x[0, :, 1, 1] = np.inf, 5
    boxes = np.float32([[0, 1.5, 1.5, 1, 1, 0.7], [0, -9, -9, 2, 2, 0.7]])
    pooled = fv.rotated.roi_align(x, boxes, 1, backend=backend)
    assert pooled.ravel().tolist() == [np.inf, 5, 0, 0]
    dx = fv.rotated.roi_align_backward(pooled, boxes, x.shape, backend=backend)
    assert_array_equal(dx, np.where(np.isnan(x), 0, x))


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("column", range(6))
def test_a_box_that_is_not_finite_is_refused_or_takes_no_samples(column, value, backend):
    boxes, out = np.array([BOX, BOX]), np.full((2, 3, 2, 2), 7.0)
    boxes[1, column] = value
    with pytest.raises(ValueError, match=r"^rotated.roi_align: boxes must .* in box 1"):
        fv.rotated.roi_align(X, boxes, 2, out=out, backend=backend)
    assert (out == 7).all()
    with fv.context(check_values=False):
        fv.rotated.roi_align(X, boxes, 2, sampling_ratio=2, out=out, backend=backend)
    assert out[0].all()
    assert not out[1].any()


def test_upright_boxes_are_refused():
    with pytest.raises(ValueError, match=r"boxes .*\[R, 6\], or be a ragged batch of \[R, 5\]"):
        fv.rotated.roi_align(X, np.ones((2, 5)), 2)
    with pytest.raises(ValueError, match=r"boxes .*\[R, 5\] in a ragged batch"):
        fv.rotated.roi_align_backward(np.ones((2, 3, 1, 1)), [np.ones((1, 4))] * 2, X.shape)
