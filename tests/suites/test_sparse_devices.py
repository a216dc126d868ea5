"""The sparse operators on GPUs, beyond the catalogue: large inputs and deferred checks."""

import pickle

import numpy as np
import pytest

import foveal as fv
from cases.call import fetched
from cases.draw import Inputs


def on_line(xs, device):
    coords = np.int32([[0, 0, x] for x in xs])
    return fv.to(fv.sparse.Tensor(coords, np.ones((len(xs), 1), np.float32), (1, 1, 4)), device)


def contents(book):
    return fetched((book.pairs, book.counts, book.output_coords, book.inverse().pairs))


@pytest.mark.parametrize("options", [{"submanifold": True}, {"stride": 2, "padding": 1}])
def test_a_rulebook_skips_the_same_bad_sites_as_the_host(gpu, options):
    """Each site comes about three times, in rows that many blocks race to enter."""
    coords = np.random.default_rng(0).integers(-1, (2, 11, 11, 11), (9000, 4), np.int32)
    x = fv.sparse.Tensor(coords, coords[:, :0], (2, 10, 10, 10))
    with fv.context(check_values=False):
        got, expected = (fv.sparse.rulebook(each, 3, **options) for each in (fv.to(x, gpu), x))
    assert got.num_pairs == expected.num_pairs
    np.testing.assert_equal(contents(got), contents(expected))


def test_a_table_whose_chunks_have_several_tiles(gpu):
    """Scans and compactions go on to a second tile beyond 2^21 entries."""
    cells = np.random.default_rng(0).choice(1 << 24, 2000, replace=False)
    coords = np.stack(np.unravel_index(cells, (1, 4096, 4096)), axis=1)
    x = fv.sparse.Tensor(coords, coords[:, :0], (1, 4096, 4096))
    got, expected = (fv.sparse.rulebook(each, 33, submanifold=True) for each in (fv.to(x, gpu), x))
    assert expected.num_pairs > x.nnz
    np.testing.assert_array_equal(fv.to(got.pairs, "cpu"), expected.pairs)


@pytest.mark.parametrize("spacing", [1, 2])
def test_a_convolution_whose_products_come_in_batches(gpu, spacing):
    """5,000 channels make batches of 13,568 pairs. 1,600 sites have 13,924, or if apart 1,600."""
    a = Inputs()
    coords = spacing * np.argwhere(np.ones((1, 40, 40))).astype(np.int32)
    x = fv.sparse.Tensor(coords, a.floats(1600, 1), (1, 80, 80))
    operands = (x, a.floats(3, 3, 1, 5000), a.floats(5000))

    def convolved(x, weight, bias):
        return fv.sparse.conv(x, fv.sparse.rulebook(x, 3, submanifold=True), weight, bias).values

    got = convolved(*(fv.to(operand, gpu) for operand in operands))
    np.testing.assert_allclose(fv.to(got, "cpu"), convolved(*operands), atol=1e-5)


def test_a_rulebook_made_from_pairs_gives_the_same_bits(gpu):
    a = Inputs(put=lambda array: fv.to(array, gpu))
    coords = np.random.default_rng(0).permutation(np.argwhere(np.ones((1, 30, 30))))
    x = fv.sparse.Tensor(a.put(coords), a.floats(900, 3), (1, 30, 30))
    book = fv.sparse.rulebook(x, 3, submanifold=True)
    rebuilt = fv.sparse.rulebook_from_pairs(x, x, book.pairs, book.counts, 3)
    grad, weight = a.floats(900, 2), a.floats(3, 3, 3, 2)
    got, expected = (fetched(fv.sparse.conv_backward(grad, x, b, weight)) for b in (rebuilt, book))
    np.testing.assert_equal(got, expected)


def test_tensors_rulebooks_and_packed_weights_pickle(gpu):
    x = on_line([0, 1, 3], gpu)
    book = fv.sparse.rulebook(x, (1, 3), submanifold=True)
    weight = fv.sparse.pack_weight(fv.to(np.float32([1, 10, 100]).reshape(1, 3, 1, 1), gpu))
    y = fv.sparse.conv(*pickle.loads(pickle.dumps((x, book, weight))))
    assert y.values.device == f"{gpu}:0"
    assert fv.to(y.values, "cpu").ravel().tolist() == [110, 11, 10]


@pytest.mark.parametrize("option", ["transposed", "allow_duplicates"])
def test_an_option_without_a_kernel_is_refused(gpu, option):
    with pytest.raises(
        NotImplementedError, match=rf"sparse\.rulebook: {option} runs only on the host"
    ):
        fv.sparse.rulebook(on_line([0, 1], gpu), 1, **{option: True})


BAD_SITES = [([0, 1, 4], "lie inside the shape"), ([1, 3, 1], "not have duplicate sites")]


@pytest.mark.parametrize(("xs", "rule"), BAD_SITES)
@pytest.mark.parametrize("name", ["rulebook", "to_dense"])
def test_a_bad_site_is_reported_by_the_next_wait(gpu, name, xs, rule):
    x = on_line(xs, gpu)
    with fv.context(check_values="deferred"):
        if name == "rulebook":
            fv.sparse.rulebook(x, 3, submanifold=True)
        else:
            fv.sparse.to_dense(x)
    with pytest.raises(ValueError, match=rf"call of sparse\.{name}, x\.coords must {rule} \(row 2"):
        fv.synchronize(gpu)


@pytest.mark.parametrize(("xs", "rule"), BAD_SITES)
def test_a_regular_rulebook_waits_and_so_refuses_at_once(gpu, xs, rule):
    with fv.context(check_values="deferred"), pytest.raises(ValueError, match=f"{rule}.*got"):
        fv.sparse.rulebook(on_line(xs, gpu), 1)
    fv.synchronize(gpu)


def test_other_sites_than_the_rulebooks_are_reported_by_the_next_wait(gpu):
    book = fv.sparse.rulebook(on_line([0, 1, 2], gpu), 1)
    with fv.context(check_values="deferred"):
        fv.sparse.max_pool(on_line([0, 1, 2], gpu), book)
        fv.synchronize(gpu)
        fv.sparse.max_pool(on_line([0, 2, 1], gpu), book)
    with pytest.raises(ValueError, match=r"sparse\.max_pool, x\.coords .* their order \(row 1"):
        fv.synchronize(gpu)


def test_unsorted_voxels_are_refused(gpu):
    points = fv.to(np.zeros((1, 3), np.float32), gpu)
    with pytest.raises(NotImplementedError, match="sorted=false runs only on the host"):
        fv.sparse.voxelize(points, (1, 1, 1), (0, 0, 0, 1, 1, 1), sorted=False)
