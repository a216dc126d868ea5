"""The text operators, against formulas. tests/peers/test_ocr_peers.py reads pages with them."""

import itertools

import numpy as np
import pytest
from PIL import Image

import foveal as fv

RAW = {"mean": 0, "std": 1, "network_order": "rgb"}
NOISE = np.random.default_rng(0).integers(256, size=(96, 128, 3), dtype=np.uint8)


@pytest.mark.parametrize(
    ("image", "resized", "padded"),
    [
        ((1000, 1490), (992, 1504), (992, 1504)),
        ((368, 500), (736, 992), (736, 992)),
        ((4000, 3000), (1984, 1504), (1984, 1504)),
        ((1, 1), (736, 736), (736, 736)),
        ((30, 3000), (20, 1984), (32, 1984)),
        ((2**20, 1), (1984, 1), (1984, 32)),
    ],
)
def test_the_size_of_a_detectors_input(image, resized, padded):
    batch, (letterbox,) = fv.ocr.preprocess(np.broadcast_to(np.uint8(255), image))
    assert batch.shape == (1, 3, *padded)
    scales = resized[1] / image[1], resized[0] / image[0]
    assert letterbox == fv.yolo.Letterbox(image, resized, padded, *scales, 0, 0)
    assert (batch[..., : resized[0], : resized[1]] == 1).all()
    assert (batch == -1).sum() == 3 * (np.prod(padded) - np.prod(resized))


def test_channels_are_reordered_and_then_normalised():
    options = {"mean": (1, 2, 3), "std": (1, 2, 4)}
    expected = ((NOISE[..., ::-1] - np.float32([1, 2, 3])) / [1, 2, 4]).transpose(2, 0, 1)
    np.testing.assert_array_equal(fv.ocr.preprocess(NOISE, min_side=0, **options)[0][0], expected)
    crops, _ = fv.ocr.crop_lines(NOISE, [[64, 48, 128, 96, 0]], height=96, min_width=0, **options)
    np.testing.assert_array_equal(crops[0], expected)


def drawn(boxes, size=(400, 600), scales=(1, 1)):
    """A map that is 0.9 in these boxes, which are in pixels of 1 / scales of its own."""
    y, x = np.indices(size) + 0.5
    inside = np.zeros(size, bool)
    for cx, cy, w, h, angle in boxes:
        own = (x / scales[0] - cx + 1j * (y / scales[1] - cy)) * np.exp(-1j * angle)
        inside |= (abs(own.real) < w / 2) & (abs(own.imag) < h / 2)
    return inside * np.float32(0.9)


def test_a_rectangle_grows_by_its_area_over_its_perimeter(backend):
    boxes, scores = fv.ocr.find_lines(drawn([[100, 50, 90, 10, 0]])[None, None], backend=backend)
    margin = 1.6 * 900 / 200
    np.testing.assert_allclose(boxes, [[100, 50, 90 + 2 * margin, 10 + 2 * margin, 0]], 1e-7)
    assert scores.tolist() == [np.float32(0.9)]


def test_a_u_shape_is_scored_over_itself(backend):
    shape = drawn([[50, 50, 60, 60, 0]]) - drawn([[50, 45, 44, 50, 0]])
    boxes, scores = fv.ocr.find_lines(shape, unclip_ratio=0, backend=backend)
    assert (boxes.tolist(), scores.tolist()) == ([[50, 50, 60, 60, 0]], [np.float32(0.9)])


def test_weak_and_thin_regions_are_dropped(backend):
    kept = drawn([[50.5, 10.5, 41, 3, 0]])
    dropped = (
        drawn([[50, 30, 40, 2, 0], [200, 200, 99, 1.2, 0.7]]) + drawn([[50, 60, 40, 9, 0]]) / 2
    )
    dropped[300:320] = np.nan
    letterbox = fv.yolo.Letterbox((4000, 6000), (400, 600), (400, 600), 0.1, 0.1, 0, 0)
    boxes, _ = fv.ocr.find_lines(kept + dropped, letterbox, unclip_ratio=0, backend=backend)
    assert boxes.tolist() == [[505, 105, 410, 30, 0]]


@pytest.mark.parametrize(
    ("box", "line"),
    [
        ([200, 20, 0.3], [200, 20, 0.3]),
        ([200, 20, -0.7], [200, 20, -0.7]),
        ([20, 200, 0.1], [200, 20, 0.1 + np.pi / 2]),
        ([20, 200, -0.1], [200, 20, -0.1 + np.pi / 2]),
        ([80, 100, 0.1], [80, 100, 0.1]),
    ],
)
@pytest.mark.parametrize("scales", [(1, 1), (2, 0.9)])
def test_w_runs_along_the_line_in_the_photo(box, line, scales):
    letterbox = fv.yolo.Letterbox((444, 300), (400, 600), (420, 610), *scales, 10, 20)
    padded = np.pad(drawn([[150, 200, *box]], scales=scales), [(20, 0), (10, 0)], constant_values=1)
    (found,), _ = fv.ocr.find_lines(padded, letterbox, unclip_ratio=0)
    # A slanted region's pixels reach up to their diagonal beyond it.
    assert (abs(found - [150, 200, *line]) < [0.3, 0.3, 1.5, 1.5, 0.005]).all()


def test_the_margin_is_in_the_maps_pixels():
    letterbox = fv.yolo.Letterbox((800, 300), (400, 600), (400, 600), 2, 0.5, 0, 0)
    boxes, _ = fv.ocr.find_lines(drawn([[100, 50, 90, 10, 0]]), [letterbox], unclip_ratio=2)
    assert boxes.tolist() == [[50, 100, (90 + 18) / 2, (10 + 18) * 2, 0]]


@pytest.mark.parametrize("degrees", [0, 3, -3, 8, -20, 90, 95])
def test_a_turned_table_is_read_row_by_row(degrees):
    angle, cells = np.radians(degrees), itertools.product(range(-60, 61, 20), [-130, -20, 110])
    centres = np.array([300 + 200j + (x + 1j * y) * np.exp(1j * angle) for y, x in cells])
    boxes = [[z.real, z.imag, 40 + i % 4 * 15, 7, angle] for i, z in enumerate(centres)]
    found, _ = fv.ocr.find_lines(drawn(boxes))
    np.testing.assert_allclose(found[:, :2], np.array(boxes)[:, :2], atol=1)


def test_lone_characters_stay_upright_and_do_not_set_the_direction():
    # Their regions are so small that a detector's pixels show no slant.
    characters = [[x, y - 0.06 * x, 12, 12, 0] for y in (100, 130) for x in range(50, 550, 50)]
    narrow, vertical = [400, 176, 4, 18, 0], [560, 300, 12, 60, 0]
    boxes = np.array([*characters, [100, 194, 150, 14, -0.06], narrow, vertical])
    found, _ = fv.ocr.find_lines(drawn(boxes), unclip_ratio=0)
    np.testing.assert_allclose(found[:, :2], boxes[:, :2], atol=0.5)
    np.testing.assert_allclose(found[-2:], [narrow, [560, 300, 60, 12, np.pi / 2]], 1e-7)


def crop(image, box, **options):
    batch, (width,) = fv.ocr.crop_lines(image, [box], **RAW | options)
    assert not batch[..., width:].any()
    return batch[0, :, :, :width].transpose(1, 2, 0)


@pytest.mark.parametrize("quarters", range(4))
def test_a_crop_is_upright(quarters, backend):
    w, h = (16, 40) if quarters % 2 else (40, 16)
    got = crop(NOISE, [50, 28, w, h, quarters * np.pi / 2], height=h, backend=backend)
    np.testing.assert_array_equal(got, np.rot90(NOISE[20:36, 30:70], quarters))


def test_a_slanted_crop_is_pillows_bilinear_one(backend):
    cosine, sine = np.cos(0.3) / 2, np.sin(0.3) / 2
    corner = 64 - 80 * cosine + 24 * sine, 48 - 80 * sine - 24 * cosine
    matrix = (cosine, -sine, corner[0], sine, cosine, corner[1])
    plane = Image.fromarray(np.float32(NOISE[..., 0]))
    expected = plane.transform((160, 48), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
    # Each coordinate is rounded to 1/128 of a pixel, and neighbours differ by up to 255.
    got = crop(NOISE, [64, 48, 80, 24, 0.3], backend=backend)[..., 0]
    np.testing.assert_allclose(got, expected, rtol=0, atol=2)


def test_shrinking_averages_every_pixel(backend):
    got = crop(NOISE, [64, 48, 128, 96, 0], height=24, max_width=16, backend=backend)
    np.testing.assert_array_equal(got, NOISE.reshape(24, 4, 16, 8, 3).mean(axis=(1, 3)))


def test_the_edge_is_repeated(backend):
    got = crop(NOISE, [64, 48, 138, 106, 0], height=106, backend=backend)
    np.testing.assert_array_equal(got, np.pad(NOISE, [(5, 5), (5, 5), (0, 0)], "edge"))


def test_the_widths():
    boxes = [[9, 9, 20, 10, 0], [9, 9, 1e9, 1, 0], [9, 9, 1, 1e9, 0], [9, 9, -5, 5, 0]]
    batch, widths = fv.ocr.crop_lines(NOISE, boxes)
    assert (batch.shape, widths.tolist()) == ((4, 3, 48, 4096), [96, 4096, 1, 0])
    assert fv.ocr.crop_lines(NOISE, boxes[:1])[0].shape == (1, 3, 48, 320)
    assert [x.shape for x in fv.ocr.crop_lines(NOISE, [])] == [(0, 3, 48, 320), (0,)]


def test_a_blank_separates_repeats(backend):
    scores = np.float32([[0.1, 0.9], [0.4, 0.6], [0.8, 0.2], [0.3, 0.7]])[None].repeat(3, 0)
    tokens, confidences = fv.ocr.ctc_decode(scores, lengths=[4, 3, 0], backend=backend)
    assert [item.tolist() for item in tokens] == [[1, 1], [1], []]
    np.testing.assert_allclose(confidences, [0.8, 0.9, 0], 1e-6)
    assert fv.ocr.ctc_decode(scores, blank=-1, backend=backend)[0][0].tolist() == [0]


@pytest.mark.parametrize("classes", [3, 18710])
def test_decoding_equals_numpys_from_any_form_of_the_scores(classes, backend):
    logits = 6 * np.random.default_rng(0).standard_normal((30, 2, classes), np.float32)
    logits = logits.swapaxes(0, 1)
    softmax = np.exp(np.float64(logits)) / np.exp(np.float64(logits)).sum(axis=2, keepdims=True)
    for scores, options in [
        (np.float32(softmax), {}),
        (np.float32(softmax), {"sums_to_one": True}),
        (logits, {"logits": True}),
    ]:
        tokens, confidences = fv.ocr.ctc_decode(scores, **options, backend=backend)
        for item, found, confidence in zip(softmax, tokens, confidences, strict=True):
            best = item.argmax(axis=1)
            starts = (best != 0) & (np.diff(best, prepend=0) != 0)
            assert found.tolist() == best[starts].tolist()
            assert confidence == pytest.approx(item.max(axis=1)[starts].mean(), 1e-5)


def test_nan_never_wins_and_the_lowest_class_wins_a_tie(backend):
    scores = np.float32([[[np.nan, 0, 1, 1], [np.nan] * 4, [0, np.nan, 1, 0]]])
    assert fv.ocr.ctc_decode(scores, backend=backend)[0][0].tolist() == [2, 2]


MAP, SCORES = np.zeros((64, 64), np.float32), np.zeros((2, 5, 9), np.float32)
LETTERBOXES = fv.ocr.preprocess([NOISE, NOISE], min_side=0)[1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fv.ocr.preprocess(NOISE, max_side=20), "max_side must be at least 32, got 20"),
        (lambda: fv.ocr.preprocess(NOISE, std=0), "std must be positive"),
        (lambda: fv.ocr.find_lines(MAP, LETTERBOXES[0]), r"input, .*96.*128.*, got \[64, 64\]"),
        (lambda: fv.ocr.find_lines(MAP, LETTERBOXES), "letterbox must be one image's, got 2"),
        (lambda: fv.ocr.find_lines(SCORES), r"one map \[H, W\], got \[2, 5, 9\]"),
        (lambda: fv.ocr.find_lines(MAP + 255), "must not have values above 1"),
        (lambda: fv.ocr.find_lines(MAP, threshold=np.nan), "threshold must be from 0 to 1"),
        (lambda: fv.ocr.crop_lines(NOISE, [[1, 1, 1, np.inf, 0]]), "boxes must be finite"),
        (lambda: fv.ocr.crop_lines(NOISE, [[1, 1, 5, 5]]), r"boxes must have shape \[K, 5\]"),
        (lambda: fv.ocr.crop_lines(Image.new("P", (9, 9)), []), "image must be RGB or grey"),
        (lambda: fv.ocr.ctc_decode(SCORES, lengths=[5, 6]), "lengths must be at most 5, got 6"),
        (lambda: fv.ocr.ctc_decode(SCORES, blank=9), "blank must be at most 8, got 9"),
        (lambda: fv.ocr.ctc_decode(SCORES, logits=True, sums_to_one=True), "with logits"),
        (lambda: fv.ocr.ctc_decode([[[1.0, 9.0]]]), "scores must be prob.* 9.*logits=True"),
        (lambda: fv.ocr.ctc_decode([[[-7.0, -0.001]]]), "need logits=True"),
        (lambda: fv.ocr.ctc_decode([[[0.0, 3.0, 8.0]]], sums_to_one=True), "need logits=True"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=rf"^ocr\.\w+: .*{message}"):
        call()
