"""The sparse tensor, the rulebook and pooling, through Python."""

import copy
import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import foveal as fv
from foveal import sparse
from real_data import real_data


def line(xs, values, length):
    coords = np.array([[0, 0, 0, x] for x in xs], np.int32).reshape(-1, 4)
    return sparse.Tensor(coords, np.array(values, np.float32).reshape(-1, 1), (1, 1, 1, length))


def worked_example():
    x = line([0, 1, 2, 4], [5, 5, -2, -3], 5)
    return x, sparse.rulebook(x, (1, 1, 3), stride=2, padding=(0, 0, 1))


def test_worked_example(backend):
    x, rulebook = worked_example()
    assert rulebook.pairs.tolist() == [[0, 1, 1, 1, 2], [1, 0, 2, 3, 1], [1, 0, 1, 2, 0]]
    assert rulebook.counts.tolist() == [1, 3, 1]
    y = sparse.max_pool(x, rulebook, backend=backend)
    assert (y.shape, y.values.ravel().tolist()) == ((1, 1, 1, 3), [5, 5, -3])
    grad = np.float32([[1], [10], [100]])
    for ties, expected in [("all", [1, 11, 0, 100]), ("first", [1, 10, 0, 100])]:
        dx = sparse.max_pool_backward(grad, x, y, rulebook, ties=ties, backend=backend)
        assert dx.ravel().tolist() == expected


axis = st.tuples(st.integers(1, 4), st.integers(1, 4), st.integers(0, 3), st.integers(1, 3))


@given(st.lists(axis, min_size=2, max_size=3), st.booleans(), st.integers(0, 2**32))
def test_pairs_are_those_of_the_formula(axes, submanifold, seed):
    rng = np.random.default_rng(seed)
    kernel, stride, padding, dilation = np.array(axes).T
    if submanifold:
        kernel, stride = kernel | 1, stride * 0 + 1
        padding = kernel // 2 * dilation
    span = (kernel - 1) * dilation + 1
    grid = np.maximum(rng.integers(1, 8, len(axes)), span - 2 * padding)
    coords = rng.permutation(np.argwhere(rng.random((2, *grid)) < 0.3))[:60]
    output_grid = (grid + 2 * padding - span) // stride + 1

    found = []
    for tap, position in enumerate(itertools.product(*map(range, kernel))):
        cells, rest = np.divmod(coords[:, 1:] + padding - position * dilation, stride)
        feeds = ((rest == 0) & (cells >= 0) & (cells < output_grid)).all(1)
        found += [(tap, row, (coords[row, 0], *cells[row])) for row in np.flatnonzero(feeds)]
    outputs = list(map(tuple, coords)) if submanifold else sorted({site for *_, site in found})
    rows = {site: row for row, site in enumerate(outputs)}
    expected = [[tap, row, rows[site]] for tap, row, site in found if site in rows]

    x = sparse.Tensor(coords, np.zeros((len(coords), 1)), (2, *grid))
    geometry = {"stride": stride, "padding": padding, "dilation": dilation}
    for name in {"cpu", "reference"}.intersection(fv.backends()):
        rulebook = sparse.rulebook(x, kernel, **geometry, submanifold=submanifold, backend=name)
        assert rulebook.pairs.T.tolist() == expected
        assert list(map(tuple, rulebook.output_coords)) == outputs
        assert rulebook.output_shape == (2, *output_grid)


@given(st.lists(axis, min_size=2, max_size=3), st.integers(0, 2**32))
def test_transposed_pairs_are_those_of_the_formula(axes, seed):
    rng = np.random.default_rng(seed)
    kernel, stride, padding, dilation = np.array(axes).T
    grid = rng.integers(1, 6, len(axes))
    plain_grid = (grid - 1) * stride - 2 * padding + (kernel - 1) * dilation + 1
    extra = np.maximum(rng.integers(-2, 3, len(axes)), 1 - plain_grid)
    coords = rng.integers(0, (2, *grid), (12, len(axes) + 1))  # Some are duplicates.

    found = []
    for tap, position in enumerate(itertools.product(*map(range, kernel))):
        cells = coords[:, 1:] * stride - padding + position * dilation
        feeds = ((cells >= 0) & (cells < plain_grid + extra)).all(1)
        found += [(tap, row, (coords[row, 0], *cells[row])) for row in np.flatnonzero(feeds)]
    outputs = {site: row for row, site in enumerate(sorted({site for *_, site in found}))}

    x = sparse.Tensor(coords, np.zeros((len(coords), 1)), (2, *grid))
    geometry = {"stride": stride, "padding": padding, "dilation": dilation, "output_padding": extra}
    for name in {"cpu", "reference"}.intersection(fv.backends()):
        rulebook = sparse.rulebook(
            x, kernel, **geometry, transposed=True, allow_duplicates=True, backend=name
        )
        assert rulebook.pairs.T.tolist() == [[tap, row, outputs[site]] for tap, row, site in found]
        assert list(map(tuple, rulebook.output_coords)) == list(outputs)
        assert rulebook.output_shape == (2, *(plain_grid + extra))


def test_duplicates_can_be_allowed_and_pickled(backend):
    x, ones = line([1, 1, 2], [1, 10, 100], 4), np.ones((1, 1, 3, 1, 1), np.float32)
    options = {"allow_duplicates": True, "backend": backend}
    same = sparse.rulebook(x, (1, 1, 3), submanifold=True, **options)
    down = sparse.rulebook(x, (1, 1, 3), stride=2, padding=(0, 0, 1), **options)
    same, down, up = pickle.loads(pickle.dumps((same, down, down.inverse())))
    assert sparse.conv(x, same, ones).values.ravel().tolist() == [101, 110, 111]
    y = sparse.conv(x, down, ones)
    assert y.values.ravel().tolist() == [11, 111]
    assert sparse.conv(y, up, ones).values.ravel().tolist() == [122, 122, 111]
    with pytest.raises(ValueError, match=r"inside the shape.* in row 2"):
        sparse.rulebook(line([1, 1, 4], [0, 0, 0], 4), 1, **options)


@pytest.mark.parametrize(
    "name", ["kitti_000008_front.second.npz", "nuscenes_lidar_top.centerpoint_nuscenes.npz"]
)
@pytest.mark.parametrize(("kernel", "padding"), [(2, 0), (3, 1)])
def test_pools_real_voxels(name, kernel, padding):
    file = np.load(real_data(f"expected/{name}"))
    coords = np.pad(file["coords_zyx"].astype(np.int32), ((0, 0), (1, 0)))
    x = sparse.Tensor(coords, file["mean"], (1, *file["grid_zyx"]))
    y = sparse.max_pool(x, sparse.rulebook(x, kernel, stride=2, padding=padding))
    key = f"maxpool_k{kernel}s2p{padding}"
    np.testing.assert_array_equal(y.coords[:, 1:], file[f"{key}_coords_zyx"])
    np.testing.assert_array_equal(y.values, file[key])


def test_an_empty_frame_keeps_its_channels(backend):
    x = sparse.Tensor(np.empty((0, 4), np.int32), np.empty((0, 4), np.float32), (1, 4, 4, 4))
    rulebook = sparse.rulebook(x, 2, stride=2, backend=backend)
    y = sparse.max_pool(x, rulebook, backend=backend)
    assert (y.coords.shape, y.values.shape, y.shape) == ((0, 4), (0, 4), (1, 2, 2, 2))
    assert sparse.max_pool_backward(y.values, x, y, rulebook, backend=backend).shape == (0, 4)


def test_tensors_and_rulebooks_pickle():
    x, rulebook = worked_example()
    twin, rules, inverse = pickle.loads(pickle.dumps((x, rulebook, rulebook.inverse())))
    y = sparse.max_pool(twin, rules)
    assert y.values.ravel().tolist() == [5, 5, -3]
    assert rules.kernel_size == (1, 1, 3)
    assert sparse.avg_pool(y, inverse).coords.tolist() == x.coords.tolist()


def test_a_rulebook_is_safe_from_its_callers_arrays():
    x, rulebook = worked_example()
    rulebook.pairs[:] = 10**9
    assert sparse.max_pool(x, rulebook).values.ravel().tolist() == [5, 5, -3]
    x.coords[3, 3] = 3
    with pytest.raises(ValueError, match=r"rulebook's input sites.* in row 3"):
        sparse.max_pool(x, rulebook)


def test_bad_sites_are_refused_unless_checks_are_off():
    x = line([3, 0, 3], [1, 2, 3], 4)
    with pytest.raises(ValueError, match="in rows 0 and 2"):
        sparse.rulebook(x, 1)
    with fv.context(check_values=False):
        assert sparse.max_pool(x, sparse.rulebook(x, 1)).values.ravel().tolist() == [2, 1]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, r: sparse.max_pool(x.values, r), TypeError, "x must be a foveal.sparse"),
        (lambda x, r: sparse.max_pool(x, 3), TypeError, "rulebook must be a foveal.sparse"),
        (lambda x, r: sparse.max_pool(x.with_values(x.coords), r), TypeError, "x.values"),
        (lambda x, r: sparse.rulebook(x, (3, 3)), ValueError, "kernel_size must be 1 or 3"),
        (lambda x, r: sparse.rulebook(x, 1.5), TypeError, "kernel_size"),
        (lambda x, r: sparse.max_pool_backward(x.values, x, x, r, ties=""), ValueError, "ties"),
        (lambda x, r: sparse.Tensor(x.coords, x.values[1:], x.shape), ValueError, "values"),
        (lambda x, r: sparse.Tensor(x.coords, x.values, (1, 1, 5)), ValueError, "coords"),
        (lambda x, r: sparse.Tensor(x.coords, x.values, (1, 1, 1, 5, 1)), ValueError, "shape"),
        (lambda x, r: sparse.Tensor(x.coords, x.values, (1, 1, 1, 5.0)), TypeError, "shape"),
        (lambda x, r: sparse.Rulebook(), TypeError, "made by"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(*worked_example())


# Nothing that a caller can write to is part of a rulebook or a packed weight.
SITES = [[0, 0, 0, 0], [0, 0, 0, 1], [0, 0, 0, 5]]
WEIGHT = np.float32([1, 10, 100]).reshape(1, 1, 3, 1, 1)
CONVOLVED = [[210], [21], [30]]


def three_sites():
    x = line([0, 1, 5], [1, 2, 3], 8)
    return x, sparse.rulebook(x, (1, 1, 3), submanifold=True)


@pytest.mark.parametrize(
    "derive",
    [
        lambda x, book: x,
        lambda x, book: sparse.conv(x, book, WEIGHT),
        lambda x, book: sparse.max_pool(x, book.inverse()),
        lambda x, book: sparse.avg_pool(x, book).with_values(x.values),
        lambda x, book: copy.copy(sparse.avg_pool(x, book)),
        lambda x, book: pickle.loads(pickle.dumps((book, sparse.avg_pool(x, book))))[1],
        lambda x, book: sparse.Tensor(book.input_coords, x.values, x.shape),
        lambda x, book: sparse.Tensor(book.inverse().output_coords, x.values, x.shape),
    ],
)
def test_changed_sites_are_refused_and_the_rulebook_stays(derive):
    x, book = three_sites()
    untouched = copy.deepcopy(x)
    y = derive(x, book)
    y.coords[:, 3] = 7 - y.coords[:, 3]
    with pytest.raises(ValueError, match="must be the rulebook's input sites"):
        sparse.conv(y, book, WEIGHT)
    assert sparse.rulebook(y, 1, submanifold=True).input_coords[:, 3].tolist() == [7, 6, 2]

    again = sparse.conv(untouched, book, WEIGHT)
    assert again.values.tolist() == CONVOLVED
    assert again.coords.tolist() == book.input_coords.tolist() == SITES


def test_pairs_and_weights_are_copies():
    x, book = three_sites()
    pairs, counts, weight = book.pairs, book.counts, WEIGHT.copy()
    imported = sparse.rulebook_from_pairs(x, x, pairs, counts, (1, 1, 3))
    packed = sparse.pack_weight(weight)
    pairs[:], counts[:], weight[:] = 0, 0, 0
    for each in (book, imported):
        assert sparse.conv(x, each, packed).values.tolist() == CONVOLVED
        assert each.num_outputs == 3
