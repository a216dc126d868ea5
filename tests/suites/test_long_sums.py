"""The bounds in docs/operators.md, "Long sums".

Each function takes rows [n, C], and gives a result to which every row adds the same multiple of
itself. So the exact result is that of one row of ones in float64, times the rows' exact sum.
"""

import numpy as np
import pytest

import foveal as fv

BOX = [0, 0.25, 0.5, 2, 2.25]
TURNED = [0, 1.5, 1.5, 1, 1, 0]  # Its sample is on a pixel, which is all four of its neighbours.


def repeated(row, rows):
    return np.tile(np.asarray(row, rows.dtype), (len(rows), 1))


def spread(backward, box=BOX, **options):
    def sums(rows, backend):
        grad, shape = rows[..., None, None], (1, rows.shape[1], 3, 3)
        return backward(grad, repeated(box, rows), shape, backend=backend, **options)[0].T

    return sums


def roi_align_max(rows, backend):
    x = np.ones((1, rows.shape[1], 3, 3), rows.dtype)
    return spread(fv.roi_align_backward, sampling_ratio=1, mode="max", x=x)(rows, backend)


def roi_pool(rows, backend):
    grad, shape = rows[..., None, None], (1, rows.shape[1], 1, 1)
    argmax = np.zeros(grad.shape, np.int32)
    return fv.roi_pool_backward(grad, repeated(BOX, rows), argmax, shape, backend=backend)[0].T


def attention(rows, backend):
    value = np.zeros((1, 4, 1, rows.shape[1]), rows.dtype)
    locations = repeated([0.375, 0.5625], rows).reshape(1, -1, 1, 1, 1, 2)
    weights = np.ones(locations.shape[:-1], rows.dtype)
    arguments = rows[None], value, [[2, 2]], locations, weights
    return fv.deformable_attention_backward(*arguments, backend=backend)[0]


def deform_conv(part):
    """Every output samples the first pixel, which alone is not zero."""

    def sums(rows, backend):
        count, channels = rows.shape
        x = np.zeros((1, channels, 1, count), rows.dtype)
        x[..., 0] = 1
        offset = np.zeros((1, 2, 1, count), rows.dtype)
        offset[0, 1] = -np.arange(count)
        weight = np.eye(channels, dtype=rows.dtype)[..., None, None]
        grads = fv.deform_conv2d_backward(rows.T[None, :, None], x, offset, weight, backend=backend)
        return {"input": grads[0][0, :, 0, 0], "weight": grads[2].T, "bias": grads[3]}[part]

    return sums


def sparse_conv(part):
    def sums(rows, backend):
        count, channels = rows.shape
        coords = np.c_[np.zeros((count, 2), int), np.arange(count)]
        x = fv.sparse.Tensor(coords, np.ones((count, 1), rows.dtype), (1, 1, count))
        same = fv.sparse.rulebook(x, 1, submanifold=True)
        weight = np.zeros((1, 1, 1, channels), rows.dtype)
        return fv.sparse.conv_backward(rows, x, same, weight, backend=backend)[part]

    return sums


def im2sequence(rows, backend):
    """Each window has the one pixel in another place. One channel, since the windows are long."""
    count = len(rows)
    grad = np.broadcast_to(rows[:, :1], (count, count))
    options = {"padding": (0, count - 1), "backend": backend}
    return fv.im2sequence_backward(grad, (1, 1, 1, 1), (1, count), **options)


def scatter(rows, backend):
    return fv.points.scatter(rows, np.zeros(len(rows), int), 1, backend=backend)


def group(rows, backend):
    return fv.points.group_backward(rows, rows[:1], np.zeros(len(rows), int), backend=backend)


def interpolate(rows, backend):
    arguments = rows, rows[:1], np.zeros((len(rows), 1), int), repeated([0.375], rows)
    return fv.points.interpolate_backward(*arguments, backend=backend)[0]


def roi_aware_pool(mode):
    """The second of two points is in every box."""

    def sums(rows, backend):
        points, boxes = np.float32([[9, 9, 9], [0, 0, 0]]), repeated([0, 0, 0, 1, 1, 1, 0], rows)
        values = np.ones((2, rows.shape[1]), rows.dtype)
        arguments = rows[:, None, None, None], values, points, boxes, 1
        return fv.boxes3d.roi_aware_pool_backward(*arguments, mode=mode, backend=backend)

    return sums


OF_ANY_LENGTH = {
    "rotated.roi_align": spread(fv.rotated.roi_align_backward, TURNED, sampling_ratio=1),
    "scatter": scatter,
    "group": group,
    "interpolate": interpolate,
    "roi_aware_pool avg": roi_aware_pool("avg"),
    "roi_aware_pool max": roi_aware_pool("max"),
    "deform_conv2d bias": deform_conv("bias"),
    "sparse.conv bias": sparse_conv(2),
}
IN_FLOAT32 = {
    "roi_align": spread(fv.roi_align_backward, sampling_ratio=1),
    "roi_align max": roi_align_max,
    "ps_roi_align": spread(fv.ps_roi_align_backward, sampling_ratio=1),
    "ps_roi_pool": spread(fv.ps_roi_pool_backward),
    "roi_pool": roi_pool,
    "deformable_attention": attention,
    "deform_conv2d input": deform_conv("input"),
    "deform_conv2d weight": deform_conv("weight"),
    "sparse.conv weight": sparse_conv(1),
    "im2sequence": im2sequence,
}


def equal_rows(count, channels):
    return np.tile(np.linspace(0.7, 1.3, channels, dtype=np.float32), (count, 1))


def assert_within(sums, rows, backend, allowed):
    """`allowed` is for each channel's plain sum."""
    factors = sums(np.ones((1, rows.shape[1])), "reference")
    channels = factors.shape[-1]
    error = abs(sums(rows, backend) - factors * rows.sum(0, dtype=float)[:channels])
    assert factors.any()
    assert (error <= factors * allowed[:channels]).all()


@pytest.mark.parametrize("channels", [3, 8])
@pytest.mark.parametrize("name", OF_ANY_LENGTH)
def test_some_sums_do_not_drift(name, channels, backend):
    for count in (128, 20_000):
        rows = equal_rows(count, channels)
        assert_within(OF_ANY_LENGTH[name], rows, backend, 1e-5 * rows.sum(0, dtype=float))


@pytest.mark.parametrize("name", OF_ANY_LENGTH)
def test_some_sums_keep_small_terms_after_a_large_one(name, backend):
    rows = np.tile(np.float32([0.99, 1.99, 3.99, 7.99]) * 2**-24, (600, 1))
    rows[0] = 1
    assert_within(OF_ANY_LENGTH[name], rows, backend, 1e-5 * rows.sum(0, dtype=float))


@pytest.mark.parametrize("count", [160, 4000])
@pytest.mark.parametrize("name", IN_FLOAT32)
def test_the_others_drift_no_more_than_their_length_allows(name, count, backend):
    rows = equal_rows(count, 8)
    tolerance = 1e-5 if backend == "reference" else max(1e-5, count * 2**-24)
    assert_within(IN_FLOAT32[name], rows, backend, tolerance * rows.sum(0, dtype=float))


@pytest.mark.parametrize("name", OF_ANY_LENGTH | IN_FLOAT32)
def test_terms_of_random_signs_drift_far_less(name, backend):
    rows = np.random.default_rng(0).standard_normal((4000, 8), np.float32)
    allowed = 1e-5 * np.linalg.norm(rows, axis=0)
    assert_within((OF_ANY_LENGTH | IN_FLOAT32)[name], rows, backend, allowed)


def test_the_gradient_of_a_sparse_bias_is_as_good_as_a_pairwise_sum(backend):
    rows = equal_rows(4000, 256)
    assert_within(sparse_conv(2), rows, backend, 5e-7 * rows.sum(0, dtype=float))
