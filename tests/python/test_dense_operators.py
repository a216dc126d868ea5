"""The Python forms of the dense operators. Their arithmetic is tested in C++ and against peers."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import foveal as fv
from real_data import real_data

X = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
BOX = np.float32([[1, 1, 3, 3]])


def is_channels_last(array):
    return array.transpose(0, 2, 3, 1).flags.c_contiguous


@pytest.mark.parametrize("boxes", [[BOX], fv.Ragged(BOX, [0, 1]), np.float32([[0, 1, 1, 3, 3]])])
def test_roi_align_takes_each_form_of_boxes(boxes, backend):
    assert fv.roi_align(X, boxes, 1, backend=backend).item() == 7.5
    assert fv.roi_align(X, boxes, (1, 1), aligned=False, backend=backend).item() == 10
    dx = fv.roi_align_backward(np.ones((1, 1, 1, 1)), boxes, X.shape, backend=backend)
    assert dx[0, 0].tolist() == np.pad(np.full((2, 2), 0.25), 1).tolist()


def test_roi_align_without_boxes(backend):
    for x, boxes in [(X, np.zeros((0, 5))), (X, [[]]), (X[:0], [])]:
        pooled = fv.roi_align(x, boxes, 2, backend=backend)
        assert pooled.shape == (0, 1, 2, 2)
        out = np.full(x.shape, np.nan, np.float32)
        assert fv.roi_align_backward(pooled, boxes, x.shape, out=out, backend=backend) is out
        assert not out.any()


def test_roi_align_keeps_channels_last(backend):
    x = np.ones((1, 4, 4, 8), np.float32).transpose(0, 3, 1, 2)
    pooled = fv.roi_align(x, [BOX], 2, backend=backend)
    assert is_channels_last(pooled)
    assert is_channels_last(fv.roi_align_backward(pooled, [BOX], x.shape))
    assert fv.roi_align_backward(pooled, [BOX], x.shape, channels_last=False).flags.c_contiguous
    assert is_channels_last(
        fv.roi_align_backward(pooled.copy(), [BOX], x.shape, channels_last=True)
    )


def test_roi_align_names_a_bad_list_of_boxes():
    with pytest.raises(ValueError, match=r"roi_align: boxes: .* \[1, 4\] and \[1, 3\]"):
        fv.roi_align(X, [BOX, BOX[:, :3]], 1)


def test_box_clip_of_a_batch(backend):
    boxes = fv.Ragged.from_list([[[-3.0, 10, 400, 260]], [[7.0, 5, 8, 6]]])
    info = [[401, 601, 2], [6, 8, 1]]
    clipped = fv.box_clip(boxes, info, backend=backend)
    assert [item.tolist() for item in clipped] == [[[0, 10, 300, 200]], [[7, 5, 7, 5]]]
    fv.box_clip(boxes, info, inclusive=False, out=boxes, backend=backend)
    assert boxes.values.tolist() == [[0, 10, 301, 201], [7, 5, 8, 6]]
    assert len(fv.box_clip(fv.Ragged.from_list([]), np.zeros((0, 3)), backend=backend)) == 0


def test_nms_of_lists_of_integers(backend):
    boxes = [[0, 0, 4, 4], [0, 0, 4, 5], [9, 9, 12, 12]]
    assert fv.nms(boxes, [80, 90, 70], 0.5, score_threshold=70, backend=backend).tolist() == [1]


def test_nms_of_a_batch_is_nms_of_each_image(backend):
    rng = np.random.default_rng(0)
    lengths = [40, 0, 25]
    boxes = fv.Ragged.from_lengths(rng.uniform(5, 15, (65, 4)), lengths)
    scores = fv.Ragged.from_lengths(rng.random(65), lengths)
    classes = fv.Ragged.from_lengths(rng.integers(2, size=65), lengths)
    options = {"box_format": "cxcywh", "max_detections": 5, "score_threshold": 0.2}
    kept = fv.nms(boxes, scores, 0.3, classes=classes.values, backend=backend, **options)
    assert kept.lengths.tolist() == [5, 0, 5]
    for i, item in enumerate(kept):
        assert (
            item.tolist()
            == fv.nms(boxes[i], scores[i], 0.3, classes=classes[i], **options).tolist()
        )
    with pytest.raises(ValueError, match="nms: scores must have the offsets"):
        fv.nms(boxes, fv.Ragged(scores.values, [0, 1, 2, 65]), 0.3)
    with pytest.raises(ValueError, match="box_format must be one of 'xyxy', 'xywh', 'cxcywh'"):
        fv.nms(boxes, scores, 0.3, box_format="yxyx")


@pytest.mark.parametrize("model", ["yolov5n_fp16", "yolov8n_int8", "yolox_nano"])
@pytest.mark.parametrize(("setting", "iou"), [("deploy", 0.45), ("eval", 0.65)])
def test_nms_of_real_candidates(model, setting, iou, backend):
    file = np.load(real_data(f"expected/street_crowd.{model}.nms.npz"))
    boxes, scores, classes = (file[f"{setting}_cand_{n}"] for n in ("boxes", "scores", "classes"))
    kept = fv.nms(boxes, scores, iou, classes=classes.astype(np.int64), backend=backend)
    assert kept.tolist() == file[f"{setting}_keep"].tolist()


@pytest.mark.parametrize(
    ("padding", "sides"), [(1, (1, 1, 1, 1)), ((2, 1), (2, 1, 2, 1)), ((0, 1, 2, 3), (0, 1, 2, 3))]
)
def test_im2sequence_is_a_sliding_window(padding, sides, backend):
    x = np.arange(2 * 3 * 5 * 6, dtype=np.int16).reshape(2, 3, 5, 6)
    padded = np.pad(x, [(0, 0), (0, 0), sides[::2], sides[1::2]])
    expected = sliding_window_view(padded, (2, 3), (2, 3))[:, :, ::2].transpose(0, 2, 3, 1, 4, 5)
    sequences = fv.im2sequence(x, (2, 3), stride=(2, 1), padding=padding, backend=backend)
    assert np.array_equal(list(sequences), expected.reshape(2, -1, 18))


def test_im2sequence_backward_takes_the_batch_or_its_values(backend):
    options = {"sizes": [[3, 2]], "backend": backend}
    out = np.empty((2, 8), np.float32)
    sequences = fv.im2sequence(np.ones((1, 2, 4, 4), np.float32), 2, out=out, **options)
    assert sequences.values is out
    counts = [[1, 1, 0, 0], [2, 2, 0, 0], [1, 1, 0, 0], [0, 0, 0, 0]]
    for grad in (sequences, out):
        dx = fv.im2sequence_backward(grad, (1, 2, 4, 4), 2, channels_last=True, **options)
        assert is_channels_last(dx)
        assert dx.tolist() == [[counts, counts]]


def test_yolo_decode_returns_its_maximum(backend):
    x = np.float32([0.5, 0.75, 0.5, 0.25, 0.9, 0.6])
    out, largest = fv.yolo_decode(
        x, (3, 2), 8, (10, 13), offset=0.5, return_max=True, backend=backend
    )
    assert out.tolist() == np.float32([28, 24, 10, 3.25, 0.9, 0.6]).tolist()
    assert (largest.shape, largest.dtype, largest) == ((), np.float32, 28)


def test_sigmoid_is_accurate_relative_to_its_result(backend):
    logits = np.linspace(-86, 86, 100_004, dtype=np.float32)
    scores = fv.yolo_decode(logits, 0, 1, 1, logits=True, backend=backend)[4:]
    np.testing.assert_allclose(scores, 1 / (1 + np.exp(-logits[4:].astype(float))), rtol=1e-5)
