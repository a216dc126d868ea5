"""Grouping, interpolation and scatter, against NumPy and known answers."""

import math

import numpy as np
import pytest

import foveal as fv
from foveal import points

VALUES = np.float32([[1, 2], [3, 4], [5, 6]])
NAN, INF = np.nan, np.inf


def test_group_takes_rows_and_gives_zeros_for_minus_one(backend):
    grouped = points.group(VALUES, [[2, -1], [0, 0]], backend=backend)
    assert grouped.tolist() == [[[5, 6], [0, 0]], [[1, 2], [1, 2]]]
    grad = points.group_backward(grouped, VALUES, [[2, -1], [0, 0]], backend=backend)
    assert grad.tolist() == [[2, 4], [0, 0], [5, 6]]
    assert points.group(VALUES[:0], [-1], backend=backend).tolist() == [[0, 0]]


def test_indices_count_from_their_own_cloud(backend):
    clouds, indices = fv.Ragged(VALUES, [0, 1, 1, 3]), fv.Ragged(np.array([0, 1, 0]), [0, 1, 1, 3])
    grouped = points.group(clouds, indices, backend=backend)
    assert [item.tolist() for item in grouped] == [[[1, 2]], [], [[5, 6], [3, 4]]]
    assert points.group(clouds, [0, -1, 0], backend=backend).tolist() == [[1, 2], [0, 0], [3, 4]]
    grad = points.group_backward(grouped, clouds, indices, backend=backend)
    assert (grad.values.tolist(), grad.offsets.tolist()) == (VALUES.tolist(), [0, 1, 1, 3])
    sums = points.scatter(clouds, [0, 0, 0], 1, backend=backend)
    assert sums.tolist() == [[[1, 2]], [[0, 0]], [[8, 10]]]


def test_the_results_of_searches_can_be_grouped():
    cloud = np.float32([[0, 0, 0], [1, 0, 0], [5, 0, 0]])
    found = points.group(VALUES, points.ball_query(cloud, cloud[1:], 2))
    assert [item.tolist() for item in found] == [[[1, 2], [3, 4]], [[5, 6]]]
    clouds = fv.Ragged(cloud, [0, 2, 3])
    indices, distances = points.nearest(clouds, clouds, 2)
    mixed = points.interpolate(fv.Ragged(VALUES, [0, 2, 3]), indices, distances)
    assert mixed.values.tolist() == [[3, 4], [1, 2], [0, 0]]  # The last weight is infinite.


def test_interpolate(backend):
    indices, weights = [[0, 2, -1]], np.float32([[0.5, 0.25, NAN]])
    assert points.interpolate(VALUES, indices, weights, backend=backend).tolist() == [[1.75, 2.5]]
    grads = points.interpolate_backward(VALUES[:1] * 4, VALUES, indices, weights, backend=backend)
    assert [grad.tolist() for grad in grads] == [[[2, 4], [0, 0], [1, 2]], [[20, 68, 0]]]


@pytest.mark.parametrize(
    ("reduce", "expected", "grad"),
    [
        ("sum", [[0, 0], [-3, -6]], [[6, 6], [0, 0], [6, 6]]),
        ("mean", [[0, 0], [-1.5, -3]], [[3, 3], [0, 0], [3, 3]]),
        ("max", [[0, 0], [-1, -3]], [[0, 6], [0, 0], [6, 0]]),
    ],
)
def test_scatter_with_an_empty_row_a_skipped_one_and_a_tie(reduce, expected, grad, backend):
    arguments = np.float32([[-2, -3], [NAN, 9], [-1, -3]]), [1, -1, 1], 2, reduce
    assert points.scatter(*arguments, backend=backend).tolist() == expected
    ones = np.full((2, 2), 6, np.float32)
    assert points.scatter_backward(ones, *arguments, backend=backend).tolist() == grad


def test_a_maximum_keeps_nan_and_minus_infinity(backend):
    arguments = np.float32([[1, -INF], [NAN, -INF], [INF, -INF], [NAN, -INF]]), [0] * 4, 1, "max"
    np.testing.assert_array_equal(points.scatter(*arguments, backend=backend), [[NAN, -INF]])
    grad = points.scatter_backward(VALUES[:1], *arguments, backend=backend)
    assert grad.tolist() == [[0, 2], [1, 0], [0, 0], [0, 0]]


@pytest.mark.parametrize("channels", [1, 8])
def test_a_long_sum_keeps_its_digits(channels):
    values = np.full((2_000_000 // channels, channels), 0.1, np.float32)
    total = points.scatter(values, np.zeros(len(values), np.int32), 1)[0, -1]
    assert math.isclose(total, float(values[0, 0]) * len(values), rel_tol=1e-6)


@pytest.mark.parametrize("channels_first", [False, True])
def test_a_result_too_large_for_the_cache(channels_first):
    rng = np.random.default_rng(0)
    values, indices = rng.random((2, 99, 67), np.float32), rng.integers(99, size=(2, 25_001))
    shape = (2, 67, 25_001) if channels_first else (2, 25_001, 67)
    out = np.empty(shape, np.float32).swapaxes(1, 1 + channels_first)
    points.group(values, indices, out=out)
    assert np.array_equal(out, values[[[0], [1]], indices])


@pytest.mark.parametrize("bad", [3, -2, 2**32, 2**32 - 1, -(2**32), -(2**63)])
def test_a_bad_index_is_refused_and_otherwise_skipped(bad, backend):
    out = np.full((2, 2), 7, np.float32)
    with pytest.raises(ValueError, match=f"indices must be from -1 to 2, got {bad} at position 1"):
        points.group(VALUES, [0, bad], out=out, backend=backend)
    assert (out == 7).all()
    with pytest.raises(ValueError, match=f"scatter: index must be from -1 to 2, got {bad}"):
        points.scatter(VALUES, [0, 1, bad], 3, backend=backend)
    with fv.context(check_values=False):
        assert points.group(VALUES, [0, bad], backend=backend).tolist() == [[1, 2], [0, 0]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: points.group(fv.Ragged(VALUES, [0, 2, 3]), [1, 1]), "-1 to 0 in item 1, got 1"),
        (lambda: points.group(VALUES[None], [0, 0]), "as many items as values, got 2 and 1"),
        (lambda: points.group(VALUES[0], [0]), r"values must have shape \[N, C\] or \[B, N, C\]"),
        (lambda: points.interpolate(VALUES, [[0, 1]], [[1.0]]), "weights must have shape"),
        (lambda: points.interpolate(VALUES[None], [0], [1.0]), "at least 2 axes"),
        (lambda: points.scatter(VALUES, [0], 1), r"index must have shape \[N\] = \[3\]"),
        (lambda: points.scatter(VALUES, [0] * 3, 1, "min"), "reduce"),
        (lambda: points.group_backward(VALUES, VALUES, [0]), r"grad must have .* \[1, 2\]"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("bad", [-2, 5, 2**31 - 1, 2**32 + 1, 2**32 - 1, -(2**32)])
def test_a_bad_index_is_found_at_any_position(backend, bad):
    for position in range(35):
        indices = np.arange(35, dtype=np.int64) % 6 - 1
        indices[position] = bad
        with pytest.raises(ValueError, match=f"got {bad} at position {position}$"):
            fv.points.group(np.ones((5, 1), np.float32), indices, backend=backend)
