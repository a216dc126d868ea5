"""Nothing that a caller can write to is part of a rulebook or a packed weight."""

import copy
import pickle

import numpy as np
import pytest

from foveal import sparse

SITES = [[0, 0, 0, 0], [0, 0, 0, 1], [0, 0, 0, 5]]
WEIGHT = np.float32([1, 10, 100]).reshape(1, 1, 3, 1, 1)
CONVOLVED = [[210], [21], [30]]


@pytest.fixture
def x():
    return sparse.Tensor(np.int32(SITES), np.float32([[1], [2], [3]]), (1, 1, 1, 8))


@pytest.fixture
def book(x):
    return sparse.rulebook(x, (1, 1, 3), submanifold=True)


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
def test_changed_sites_are_refused_and_the_rulebook_stays(derive, x, book):
    untouched = copy.deepcopy(x)
    y = derive(x, book)
    y.coords[:, 3] = 7 - y.coords[:, 3]
    with pytest.raises(ValueError, match="must be the rulebook's input sites"):
        sparse.conv(y, book, WEIGHT)
    assert sparse.rulebook(y, 1, submanifold=True).input_coords[:, 3].tolist() == [7, 6, 2]

    again = sparse.conv(untouched, book, WEIGHT)
    assert again.values.tolist() == CONVOLVED
    assert again.coords.tolist() == book.input_coords.tolist() == SITES


def test_pairs_and_weights_are_copies(x, book):
    pairs, counts, weight = book.pairs, book.counts, WEIGHT.copy()
    imported = sparse.rulebook_from_pairs(x, x, pairs, counts, (1, 1, 3))
    packed = sparse.pack_weight(weight)
    pairs[:], counts[:], weight[:] = 0, 0, 0
    for each in (book, imported):
        assert sparse.conv(x, each, packed).values.tolist() == CONVOLVED
        assert each.num_outputs == 3
