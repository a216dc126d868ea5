"""Masks, and the operators that make them, against plain NumPy in float64."""

import copy
import itertools
import json
import pickle

import numpy as np
import pytest

import foveal as fv

SIZE = (70, 150)
WINDOWS = np.array(
    [[0, 0, 150, 70], [3, 5, 140, 9], [7, 7, 7, 30], [149, 0, 150, 70], [9, 2, 12, 70]]
)


def masks_of(dense, windows):
    crops = [mask[y1:y2, x1:x2] for mask, (x1, y1, x2, y2) in zip(dense, windows, strict=True)]
    return fv.Masks(windows, np.concatenate([crop.ravel() for crop in crops]), dense.shape[1:])


@pytest.fixture
def dense():
    whole = np.zeros((len(WINDOWS), *SIZE), bool)
    for mask, (x1, y1, x2, y2) in zip(whole, WINDOWS, strict=True):
        mask[y1:y2, x1:x2] = np.random.default_rng(0).random((y2 - y1, x2 - x1)) < 0.7
    return whole


@pytest.fixture
def masks(dense):
    return masks_of(dense, WINDOWS)


def assert_same(got, expected):
    np.testing.assert_array_equal(got, expected, strict=True)


def test_masks_are_a_sequence_of_whole_images(masks, dense, backend):
    assert (len(masks), masks.image_size) == (5, SIZE)
    for whole in (masks.dense(backend=backend), np.stack(list(masks)), np.asarray(masks)):
        assert_same(whole, dense)
    for index in (0, -1, np.int32(3), np.array(1), -5):
        assert_same(masks[index], dense[index])
    assert_same(masks.areas, dense.sum((1, 2)))
    assert_same(masks.windows, WINDOWS)
    again = fv.Masks(masks.windows, masks.pixels, masks.image_size)
    np.testing.assert_array_equal(again.dense(), masks.dense())
    assert repr(masks) == f"Masks(count=5, image_size=(70, 150), areas={masks.areas.tolist()})"


@pytest.mark.parametrize(
    "index", [slice(1, 4), slice(None, None, -2), slice(9, 9), [], [4, -5, 4], np.arange(5) % 2 > 0]
)
def test_a_subset_is_a_copy(masks, dense, index):
    subset = masks[index]
    assert_same(subset.dense(), dense[index])
    assert_same(subset.windows, WINDOWS[index])
    for k in range(len(subset)):
        subset.crop(k)[:] = False
    assert_same(masks.dense(), dense)


@pytest.mark.parametrize("index", [5, -6, 2**70, [0, 5], [True, False], np.uint64([2**64 - 1])])
def test_an_index_out_of_range_is_refused(masks, index):
    with pytest.raises(IndexError, match="Masks: "):
        masks[index]


@pytest.mark.parametrize("index", [1.0, True, None, "0", (0, 1), [[0]], [0.5]])
def test_an_index_of_another_kind_is_refused(masks, index):
    with pytest.raises(TypeError, match="Masks: index must be"):
        masks[index]


def test_a_crop_is_a_view_and_the_windows_are_not(masks, dense):
    assert_same(masks.crop(1), dense[1, 5:9, 3:140])
    masks.crop(1).view(np.uint8)[:] = 200
    masks.windows[:] = 10**9
    dense[1, 5:9, 3:140] = True
    assert_same(masks.dense().view(np.uint8), dense.view(np.uint8))
    assert masks.areas[1] == 4 * 137
    assert masks.rle() == masks_of(dense, WINDOWS).rle()


def test_pickles_and_copies(masks, dense):
    assert b"_masks" not in pickle.dumps(masks)
    for again in (pickle.loads(pickle.dumps(masks)), copy.deepcopy(masks)):
        assert_same(again.dense(), dense)
    assert pickle.loads(pickle.dumps(masks[:0])).dense().shape == (0, *SIZE)


@pytest.mark.parametrize("dtype", [bool, np.uint8])
def test_dense_writes_into_any_strides(masks, dense, backend, dtype):
    out = np.ones((*SIZE, 5), dtype, order="F").transpose(2, 0, 1)
    assert masks.dense(out=out, backend=backend) is out
    assert_same(out, dense.astype(dtype))


def test_a_wrong_out_is_refused(masks):
    with pytest.raises(ValueError, match=r"masks.dense: out must have shape \[5, 70, 150\]"):
        masks.dense(out=np.empty((4, *SIZE), bool))
    with pytest.raises(TypeError, match=r"masks\.dense: out must be uint8"):
        masks.dense(out=np.empty((5, *SIZE)))
    with pytest.raises(ValueError, match="out must not share memory with pixels"):
        (first := masks[:1]).dense(out=first.crop(0)[None])


def test_a_result_that_bypasses_the_cache():
    whole = np.zeros((3, 1501, 3001), bool)
    windows = [[0, 0, 3001, 1501], [2990, 1, 3001, 1500], [700, 800, 2000, 801]]
    for mask, (x1, y1, x2, y2) in zip(whole, windows, strict=True):
        mask[y1:y2, x1:x2:3] = True
    assert np.array_equal(masks_of(whole, windows).dense(out=np.ones_like(whole)), whole)


@pytest.mark.parametrize(
    ("windows", "pixels", "size", "message"),
    [
        ([[0, 0, 5, 1]], 5, (4, 4), "windows must be .* got .0, 0, 5, 1. in row 0"),
        ([[-1, 0, 1, 1]], 2, (4, 4), "windows must be"),
        ([[2, 2, 0, 0]], 4, (4, 4), "windows must be"),
        ([[0, 0, 2**62, 4]], 0, (4, 4), "windows must be"),
        ([[0, 0, 2, 2]], 3, (4, 4), "pixels must have the 4 elements"),
        ([[0, 0, 2]], 4, (4, 4), "windows must have shape"),
        ([[0, 0, 2, 2]], (2, 2), (4, 4), "pixels must have shape"),
        ([], 0, (0, 4), "image_size must be at least 1"),
    ],
)
def test_parts_that_do_not_fit_are_refused(windows, pixels, size, message):
    with pytest.raises(ValueError, match=f"^Masks: {message}"):
        fv.Masks(windows, np.ones(pixels, bool), size)


def test_altered_masks_are_checked_again(masks):
    masks._windows[1, 3] += 1
    for read in (masks.dense, masks.rle, lambda: masks.areas):
        with pytest.raises(ValueError, match="pixels must have the"):
            read()


def lengths_in(counts):
    lengths, digits = [], []
    for code in (ord(character) - 48 for character in counts):
        digits.append(code & 31)
        if code < 32:
            number = sum(digit << 5 * i for i, digit in enumerate(digits))
            number -= (code >= 16) << 5 * len(digits)
            lengths.append(number + (lengths[-2] if len(lengths) > 2 else 0))
            digits = []
    return lengths


def test_rle_has_the_runs_down_the_columns(masks, dense, backend):
    for code, mask in zip(json.loads(json.dumps(masks.rle(backend=backend))), dense, strict=True):
        runs = [len(list(run)) for _, run in itertools.groupby(mask.T.ravel())]
        assert lengths_in(code["counts"]) == [0] * int(mask[0, 0]) + runs
        assert code["size"] == list(SIZE)


def test_rle_of_a_vast_image_costs_only_its_windows(backend):
    side = 2**30 - 1
    (code,) = fv.Masks([[side - 1, 5, side, 7]], [1, 1], (side, side)).rle(backend=backend)
    assert lengths_in(code["counts"]) == [side * (side - 1) + 5, 2, side - 7]


def tents(positions, cells):
    """[pixels, cells]: the weights of linear interpolation, with zeros outside."""
    return np.maximum(1 - abs(positions[:, None] - np.arange(cells)), 0)


def assert_thresholded(got, values, threshold):
    """But for the pixels that rounding in float32 could decide."""
    is_clear = abs(values - threshold) > 1e-5
    assert 0 < got.sum() < got.size
    assert is_clear.mean() > 0.999
    assert_same(got[is_clear], (values > threshold)[is_clear])


@pytest.mark.parametrize("threshold", [0.5, 0.05])
def test_paste_is_bilinear_with_zeros_outside(backend, threshold):
    grids = np.random.default_rng(0).random((4, 9, 14), np.float32)
    boxes = np.float32([[3.3, 2.5, 590, 41], [-40, -9, 30.7, 12], [8, 8, 13, 11], [0, 0, 1e4, 50]])
    y, x = np.arange(45) + 0.5, np.arange(600) + 0.5
    values = [
        tents((y - y1) / (y2 - y1) * 9 - 0.5, 9)
        @ grid
        @ tents((x - x1) / (x2 - x1) * 14 - 0.5, 14).T
        for grid, (x1, y1, x2, y2) in zip(grids, boxes.tolist(), strict=True)
    ]
    got = fv.paste_masks(grids[:, None], boxes, (45, 600), threshold=threshold, backend=backend)
    assert_thresholded(got.dense(), np.array(values), threshold)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("box", "area"),
    [
        ((2, 2, 10, 10), 64),
        ((-30, 0, -10, 4), 0),
        ((2.5, -9, 9.5, 99), 8 * 16),  # A pixel on an edge has exactly 0.5.
        ((-1e30, -1e30, 1e30, 1e30), 256),
        ((10, 10, 2, 2), 0),
        ((2.5, 2, 2.5, 10), 0),
        ((2, 2, np.inf, 10), 0),
        ((np.nan, 2, 10, 10), 0),
    ],
)
def test_pasting_ones(backend, dtype, box, area):
    pasted = fv.paste_masks(np.ones((1, 28, 28), dtype), [box], (16, 16), backend=backend)
    assert pasted.areas.tolist() == [area]
    assert pasted.crop(0).size <= 1.3 * area


def test_memory_follows_the_boxes_and_not_the_image():
    pasted = fv.paste_masks(np.ones((1, 2, 2)), [[1e8, 1e8, 1e8 + 4, 1e8 + 4]], (10**9, 10**9))
    assert len(pickle.dumps(pasted)) < 1000


def resize(length, cells):
    return tents(((np.arange(length) + 0.5) * cells / length - 0.5).clip(0, cells - 1), cells)


@pytest.mark.parametrize(
    ("size", "subdivision"), [((300, 600), 1), ((180, 320), 2), ((90, 41), 4), ((5, 10), 1)]
)
def test_yolo_masks_are_enlarged_cut_out_and_resized(backend, size, subdivision):
    rng = np.random.default_rng(0)
    prototypes, coefficients = (rng.standard_normal(s, np.float32) for s in [(7, 16, 16), (3, 7)])
    boxes = np.array([[-1, -1, 2, 2], [0.2, 0.31, 0.8, 0.7], [0.5, 0, 1, 0.6]]) * np.tile(
        size[::-1], 2
    )
    (letterbox,) = fv.yolo.preprocess(np.zeros(size, np.uint8), fv.yolo.preset("yolov8", size=64))[
        1
    ]

    def weights(length, padding, resized):
        first, count = padding * subdivision // 4, resized * subdivision // 4
        return resize(length, count) @ resize(16 * subdivision, 16)[first : first + count]

    down, across = map(weights, size, (letterbox.top, letterbox.left), letterbox.resized_size)
    values = down @ np.tensordot(coefficients.astype(float), prototypes, 1) @ across.T
    y, x = np.indices(size)
    for logits, (x1, y1, x2, y2) in zip(values, boxes, strict=True):
        logits[(x < x1) | (x >= x2) | (y < y1) | (y >= y2)] = -1
    got = fv.yolo.assemble_masks(prototypes, coefficients, boxes, letterbox, backend=backend)
    assert_thresholded(got.dense(), values, 0)


def test_masks_do_not_depend_on_how_many_are_made_at_once():
    """Together, their cells are more than the kernel holds at a time."""
    rng = np.random.default_rng(0)
    prototypes, coefficients = rng.standard_normal((2, 300, 300)), rng.standard_normal((7, 2))
    boxes = [[k, k, 90, 90] for k in range(7)]
    together = fv.yolo.assemble_masks(prototypes, coefficients, boxes, input_size=90)
    grids = np.tensordot(coefficients, prototypes, 1)
    pasted = fv.paste_masks(grids, boxes, 90)
    for k, box in enumerate(boxes):
        alone = fv.yolo.assemble_masks(prototypes, coefficients[k, None], [box], input_size=90)
        assert_same(together[k], alone[0])
        assert_same(pasted[k], fv.paste_masks(grids[k, None], [box], 90)[0])


def test_no_objects():
    for none in (
        fv.paste_masks(np.ones((0, 1, 28, 28)), [], SIZE),
        fv.yolo.assemble_masks(np.ones((1, 32, 8, 8)), [], [], input_size=SIZE),
    ):
        assert (len(none), none.dense().shape, none.rle(), list(none)) == (0, (0, *SIZE), [], [])


def test_wrong_arguments_are_named():
    grids, box = np.ones((1, 4, 4)), [[0, 0, 4, 4]]
    with pytest.raises(ValueError, match=r"masks must have shape .* got \[1, 80, 4, 4\]"):
        fv.paste_masks(np.ones((1, 80, 4, 4)), box, 8)
    with pytest.raises(ValueError, match=r"boxes must have shape .*\[1, 4\], got \[2, 4\]"):
        fv.paste_masks(grids, box * 2, 8)
    with pytest.raises(ValueError, match="threshold must be positive"):
        fv.paste_masks(grids, box, 8, threshold=0)
    with pytest.raises(ValueError, match=r"\[K, 1\], for prototypes of shape .* got \[1, 2\]"):
        fv.yolo.assemble_masks(grids, [[1.0, 1.0]], box, input_size=16)
    with pytest.raises(TypeError, match="either letterbox or input_size"):
        fv.yolo.assemble_masks(grids, [[1.0]], box)
    with pytest.raises(TypeError, match="one image's Letterbox, got tuple"):
        fv.yolo.assemble_masks(grids, [[1.0]], box, (16, 16))
