"""The sparse operators against NumPy on whole grids, with random arguments."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import foveal as fv
from cases import CASES, sparse
from cases.call import assert_close, assert_equal, assert_same_dot_product, cast, finite_abs
from cases.draw import TINY, Draw

pytestmark = pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")


def on_grid(x, values, empty):
    """float64 [N, ..., C]"""
    grid = np.full((*x.shape, values.shape[1]), empty, np.float64)
    grid[tuple(x.coords.T)] = cast(values, np.float64)
    return grid


def windows(x, values, empty, options):
    """The window of each dense output cell: [N, ..., C, Kd, Kh, Kw]."""
    padding = [(0, 0), *((side, side) for side in options["padding"]), (0, 0)]
    padded = np.pad(on_grid(x, values, empty), padding, constant_values=empty)
    span = (options["kernel_size"] - 1) * options["dilation"] + 1
    every = np.lib.stride_tricks.sliding_window_view(padded, span, range(1, len(x.shape)))
    steps = (1, *options["stride"], 1, *options["dilation"])
    return every[tuple(slice(None, None, step) for step in steps)]


class Layer:
    def __init__(self, draw):
        self.options = sparse.window(draw)
        self.x = sparse.tensor(draw, self.options)
        self.rulebook = fv.sparse.rulebook(self.x, **self.options)
        occupied = windows(self.x, np.ones((self.x.nnz, 1)), 0, self.options)
        counts = occupied.sum(tuple(range(len(self.x.shape), occupied.ndim)))
        self.coords = self.x.coords if self.options["submanifold"] else np.argwhere(counts)
        self.shape, self.counts = counts.shape, counts[tuple(self.coords.T)][:, None]

    def patches(self, empty):
        """[outputs, C, taps]"""
        seen = windows(self.x, self.x.values, empty, self.options)[tuple(self.coords.T)]
        return seen.reshape(*seen.shape[:2], self.options["kernel_size"].prod())

    def values_of(self, y):
        assert y.shape == self.shape
        np.testing.assert_array_equal(y.coords, self.coords)
        return y.values


@given(st.data())
def test_poolings(data):
    draw = Draw(data)
    layer = Layer(draw)
    largest = layer.values_of(fv.sparse.max_pool(layer.x, layer.rulebook))
    assert_equal(largest, cast(layer.patches(-np.inf).max(2), draw.dtype))
    mean, seen = layer.values_of(fv.sparse.avg_pool(layer.x, layer.rulebook)), layer.patches(0)
    assert_close(mean, cast(seen.sum(2) / layer.counts, draw.dtype), finite_abs(seen).sum(2))


@given(st.data())
def test_convolution(data):
    draw = Draw(data)
    layer = Layer(draw)
    seen, bias = layer.patches(0), draw.features(draw.channels())
    # A dense convolution would spread a weight that is not finite through the empty cells.
    weight = draw.features(*layer.options["kernel_size"], seen.shape[1], len(bias), specials=TINY)
    got = layer.values_of(fv.sparse.conv(layer.x, layer.rulebook, weight, bias))
    taps = cast(weight, np.float64).reshape(seen.shape[2], *weight.shape[-2:])
    expected = np.einsum("oit,tic->oc", seen, taps) + cast(bias, np.float64)
    magnitude = np.einsum("oit,tic->oc", finite_abs(seen), abs(taps))
    assert_close(got, cast(expected, draw.dtype), magnitude)


@given(st.data())
def test_conversions(data):
    draw = Draw(data)
    x = sparse.tensor(draw)
    grid, dense = on_grid(x, x.values, 0), fv.sparse.to_dense(x, channels_last=draw.flag())
    assert_equal(dense, cast(np.moveaxis(grid, -1, 1), draw.dtype))
    back, occupied = fv.sparse.from_dense(draw.laid_out(dense)), (grid != 0).any(-1)
    np.testing.assert_array_equal(back.coords, np.argwhere(occupied))
    assert_equal(back.values, cast(grid[occupied], draw.dtype))


@given(st.data())
def test_coalesce(data):
    draw = Draw(data)
    x = CASES["sparse.coalesce"].draw(draw).arguments["x"]
    sums, counts = np.zeros((*x.shape, x.values.shape[1])), np.zeros(x.shape)
    np.add.at(sums, tuple(x.coords.T), cast(x.values, np.float64))
    np.add.at(counts, tuple(x.coords.T), 1)
    merged = fv.sparse.coalesce(x)
    np.testing.assert_array_equal(merged.coords, np.argwhere(counts))
    assert_close(merged.values, cast(sums[counts > 0], draw.dtype))
    maxima = np.full_like(sums, -np.inf)
    np.maximum.at(maxima, tuple(x.coords.T), cast(x.values, np.float64))
    for backend in (None, "reference"):
        largest = fv.sparse.coalesce(x, "max", backend=backend).values
        assert_equal(largest, cast(maxima[counts > 0], draw.dtype))


@given(st.data())
def test_conv_backward_is_the_adjoint_for_both_factors(data):
    draw = Draw(data, linear=True, dtypes=[np.float32, np.float64])
    x, rulebook = sparse.layer(draw)
    rulebook, bias = rulebook(), draw.features(draw.channels())
    weight = draw.features(*rulebook.kernel_size, x.values.shape[1], len(bias))
    y = fv.sparse.conv(x, rulebook, weight, bias).values
    grad = draw.features(*y.shape)
    dx, dweight, dbias = fv.sparse.conv_backward(grad, x, rulebook, weight)
    for factor in [(x.values, dx), (weight, dweight)]:
        assert_same_dot_product([(y, grad)], [factor, (bias, dbias)])


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_a_dense_array_large_enough_to_bypass_the_cache(dtype):
    rng = np.random.default_rng(0)
    shape = (1, 7, 1001, 1993 // np.dtype(dtype).itemsize)
    cells = np.r_[0, rng.choice(np.arange(1, shape[2] * shape[3]), 999, replace=False)]
    sites = np.column_stack(np.unravel_index(cells, (1, *shape[2:])))
    values = rng.normal(size=(1000, 7)).astype(dtype)
    expected, out = np.zeros(shape, dtype), np.ones(shape, dtype)
    expected[0, :, sites[:, 1], sites[:, 2]] = values
    fv.sparse.to_dense(fv.sparse.Tensor(sites, values, (1, *shape[2:])), out=out)
    assert out.tobytes() == expected.tobytes()
