import numpy as np
import pytest

import foveal as fv

ONE_BOX = {"xyxy": [2, 4, 8, 14], "xywh": [2, 4, 6, 10], "cxcywh": [5, 9, 6, 10]}
BOXES = np.ones((3, 4), np.float32)
FOUR_COLUMNS = r"must have shape \[..., 4\]"


@pytest.mark.parametrize("in_fmt", ONE_BOX)
@pytest.mark.parametrize("out_fmt", ONE_BOX)
def test_box_convert(in_fmt, out_fmt, backend):
    got = fv.box_convert(np.float16(ONE_BOX[in_fmt]), in_fmt, out_fmt, backend=backend)
    np.testing.assert_array_equal(got, np.float16(ONE_BOX[out_fmt]), strict=True)


@pytest.mark.parametrize("overlap", ["iou", "ios", "iof"])
@pytest.mark.parametrize("columns", [2, 150])
def test_each_overlap_counts_pixels(overlap, columns, backend):
    a, b = np.random.default_rng(0).integers([0, 0, 1, 1], 8, (2, 150, 4))
    pixels = np.indices((16, 16)).reshape(2, -1).T
    in_a, in_b = (
        ((pixels >= x[:, None, :2]) & (pixels < x[:, None, :2] + x[:, None, 2:])).all(-1) * 1
        for x in (a, b)
    )
    common, first, second = in_a @ in_b.T, in_a.sum(1)[:, None], in_b.sum(1)
    divisors = {"iou": first + second - common, "ios": np.minimum(first, second), "iof": first}
    expected = common / divisors[overlap]
    options = {"overlap": overlap, "box_format": "xywh", "backend": backend}
    np.testing.assert_array_equal(fv.box_iou(a, b[:columns], **options), expected[:, :columns])
    np.testing.assert_array_equal(fv.box_iou(a, b, paired=True, **options), expected.diagonal())


def test_half_precision_areas_do_not_overflow(backend):
    boxes = np.float16([[0, 0, 400, 400], [0, 0, 400, 392]])
    expected = np.float16([[1, 0.98], [0.98, 1]])
    np.testing.assert_array_equal(fv.box_iou(boxes, boxes, backend=backend), expected, strict=True)


@pytest.mark.parametrize("kind", [list, np.float32, lambda row: [row]])
def test_coding_a_box_and_back(kind, backend):
    box, prior = np.float32([[2, 4, 8, 10]]), np.float32([[0, 0, 10, 20]])
    options = {"variances": kind([0.1, 0.1, 0.2, 0.2]), "backend": backend}
    deltas = fv.box_encode(box, prior, **options)
    np.testing.assert_allclose(deltas, [[0, -1.5, 5 * np.log(0.6), 5 * np.log(0.3)]], rtol=1e-6)
    np.testing.assert_allclose(fv.box_decode(deltas, prior, **options), box, rtol=1e-6)


def test_a_ragged_batch_stays_ragged():
    boxes = fv.Ragged.from_lengths(np.float32([ONE_BOX["xyxy"]] * 3), [2, 0, 1])
    converted = fv.box_convert(boxes, "xyxy", "xywh")
    assert converted.lengths.tolist() == [2, 0, 1]
    assert converted[2].tolist() == [ONE_BOX["xywh"]]
    np.testing.assert_array_equal(fv.box_decode(fv.box_encode(boxes, boxes), boxes)[0], boxes[0])
    with pytest.raises(ValueError, match="must not add rows or axes"):
        fv.box_encode(boxes, np.ones((5, 1, 4)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fv.box_iou(BOXES, BOXES.T), r"box_iou: boxes2 must have shape \[K, 4\]"),
        (lambda: fv.box_iou(BOXES, BOXES[:2], paired=True), "as many boxes in boxes2 as in boxes1"),
        (lambda: fv.box_iou(BOXES, BOXES, overlap="giou"), "overlap must be one of"),
        (lambda: fv.box_iou(BOXES, BOXES, out=BOXES[:, :3]), "must not share memory"),
        (lambda: fv.box_convert(BOXES.T, "xyxy", "xywh"), f"boxes {FOUR_COLUMNS}"),
        (lambda: fv.box_convert(BOXES, "xyxy", "ltrb"), "out_fmt must be one of"),
        (lambda: fv.box_encode(BOXES, BOXES[:2]), r"priors must broadcast against \[3, 4\]"),
        (lambda: fv.box_encode(BOXES, BOXES, variances=(1, 1)), f"variances {FOUR_COLUMNS}"),
        (lambda: fv.box_encode(BOXES, BOXES, variances=(1, 1, 0, 1)), "must be positive"),
        (lambda: fv.box_decode(BOXES + 1, BOXES, out=BOXES), "share memory with priors"),
        (lambda: fv.box_decode(BOXES, BOXES, max_log_scale=np.nan), "max_log_scale"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("code", [fv.box_encode, fv.box_decode])
@pytest.mark.parametrize("name", ["priors", "variances"])
@pytest.mark.parametrize("shape", [(3, 4), (3, 1, 4)])
def test_a_ragged_batch_that_would_grow_leaves_out_unwritten(code, name, shape):
    others = {"priors": [[0, 0, 2, 2]], name: np.broadcast_to([1.0, 1, 3, 3], shape)}
    out = np.full(shape, 7, np.float32)
    with pytest.raises(ValueError, match=f"{name} must not add rows or axes"):
        code(fv.Ragged(BOXES[:1], [0, 1]), **others, out=out)
    assert (out == 7).all()


@pytest.mark.parametrize("rows", [1, 300])
@pytest.mark.parametrize("columns", [1, 1100])
def test_float64_boxes_keep_their_precision_beside_narrower_ones(rows, columns, backend):
    """In float32, y has steps of 1 here."""
    narrow = np.tile(np.float32([5e5, 9e6, 5e5 + 1, 9e6 + 1]), (rows, 1))
    wide = np.tile([5e5, 9e6, 5e5 + 1, 9e6 + 0.25], (columns, 1))
    expected = np.full((rows, columns), 0.25, np.float32)
    np.testing.assert_array_equal(fv.box_iou(narrow, wide, backend=backend), expected, strict=True)
    deltas = fv.box_encode(narrow, wide[0], backend=backend)
    expected = np.tile(np.float32([0, 1.5, 0, np.log(4)]), (rows, 1))
    np.testing.assert_array_equal(deltas, expected, strict=True)
    np.testing.assert_array_equal(fv.box_decode(deltas, wide[0], backend=backend), narrow)


def test_large_integers_are_compared_exactly(backend):
    boxes = np.int64([[0, 0, 4, 4], [1, 1, 5, 5]]) + 2**26
    assert fv.box_iou(boxes, boxes, backend=backend)[0, 1] == 9 / 23


def test_box_clip_of_a_batch(backend):
    boxes = fv.Ragged.from_list([[[-3.0, 10, 400, 260]], [[7.0, 5, 8, 6]]])
    info = [[401, 601, 2], [6, 8, 1]]
    clipped = fv.box_clip(boxes, info, backend=backend)
    assert [item.tolist() for item in clipped] == [[[0, 10, 300, 200]], [[7, 5, 7, 5]]]
    fv.box_clip(boxes, info, inclusive=False, out=boxes, backend=backend)
    assert boxes.values.tolist() == [[0, 10, 301, 201], [7, 5, 8, 6]]
    assert len(fv.box_clip(fv.Ragged.from_list([]), np.zeros((0, 3)), backend=backend)) == 0
