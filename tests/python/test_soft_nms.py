"""Soft and matrix NMS. tests/peers also compares them with OpenCV and Paddle."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import foveal as fv
from box_layouts import LAYOUTS
from random_boxes import crowded_boxes

HALF_COVERED = np.float32([[0, 0, 10, 10], [0, 0, 10, 5]])


def ious(boxes):
    sides = np.minimum(boxes[:, None, 2:], boxes[:, 2:]) - np.maximum(
        boxes[:, None, :2], boxes[:, :2]
    )
    common, areas = sides.clip(0).prod(-1), (boxes[:, 2:] - boxes[:, :2]).prod(-1)
    return common / (areas[:, None] + areas - common)


def plain_soft_nms(factors, scores, floor):
    scores, picks = scores.copy(), {}
    while scores[best := scores.argmax()] > floor:
        picks[best], scores[best] = scores[best], 0
        scores *= factors[best]
    return list(picks), list(picks.values())


@pytest.mark.parametrize("method", ["gaussian", "linear"])
@pytest.mark.parametrize("classes", [1, 4])
def test_soft_nms_against_the_definition(method, classes, backend):
    boxes, scores = (array.astype(np.float64) for array in crowded_boxes(500))
    labels = np.arange(500) % classes
    overlaps = ious(boxes) * (labels[:, None] == labels)
    factors = (
        np.exp(-(overlaps**2) / 0.4) if method == "gaussian" else 1 - overlaps * (overlaps > 0.2)
    )
    indices, final = plain_soft_nms(factors, scores, 0.05)
    options = {"method": method, "sigma": 0.4, "iou_threshold": 0.2, "score_threshold": 0.05}
    for limit in (None, 30):
        got = fv.soft_nms(
            boxes, scores, classes=labels, max_detections=limit, backend=backend, **options
        )
        assert got[0].tolist() == indices[:limit]
        assert_allclose(got[1], final[:limit], rtol=1e-12)


@pytest.mark.parametrize("gaussian", [False, True])
def test_matrix_nms_against_the_definition(gaussian, backend):
    boxes, scores = (array.astype(np.float64) for array in crowded_boxes(500))
    ranking = np.argsort(-scores)[:400]
    overlaps = np.triu(ious(boxes[ranking]), 1)
    largest = overlaps.max(0)[:, None]
    factors = np.exp(3 * (largest**2 - overlaps**2)) if gaussian else (1 - overlaps) / (1 - largest)
    final = scores[ranking] * factors.min(0)
    order = np.argsort(-final)[: np.sum(final > 0.3)]
    options = {"use_gaussian": gaussian, "gaussian_sigma": 3, "return_index": True}
    both = np.stack([scores, scores])[None]  # Class 0 is the background.
    out, counts, index = fv.matrix_nms(
        boxes[None], both, 0, 0.3, 400, -1, backend=backend, **options
    )
    assert counts.tolist() == [len(order)]
    assert_array_equal(index, ranking[order, None])
    assert_allclose(
        out, np.c_[np.ones(len(order)), final[order], boxes[ranking[order]]], rtol=1e-12
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_deep_trees_against_the_reference(layout):
    rng = np.random.default_rng(1)
    boxes, scores = layout(rng, 3500).astype(np.float32), np.float32(rng.random(3500).round(3))
    for call in (
        lambda **on: fv.soft_nms(boxes, scores, **on),
        lambda **on: fv.soft_nms(boxes, scores, method="linear", **on),
        lambda **on: fv.matrix_nms(
            boxes[None], scores[None, None], 0, 0, -1, -1, background_label=-1, **on
        ),
    ):
        for got, expected in zip(call(), call(backend="reference"), strict=True):
            assert_array_equal(got, expected)


@pytest.mark.parametrize(
    ("scores", "options", "expected"),
    [
        ([0.25, 0.2], {"score_threshold": 0.3}, {}),
        ([0.9, 0.8], {"score_threshold": 0.3}, {0: 0.9, 1: 0.4}),
        ([0.9, 0.8], {"score_threshold": 0.4}, {0: 0.9}),
        ([0.9, 0.8], {"iou_threshold": 0.5}, {0: 0.9, 1: 0.8}),
        ([0.8, 0.8], {}, {0: 0.8, 1: 0.4}),
        ([np.nan, 0.8], {}, {1: 0.8}),
        ([0.9, -0.5], {"score_threshold": -1}, {0: 0.9, 1: -0.5}),
    ],
)
def test_linear_soft_nms_of_a_half_covered_box(scores, options, expected, backend):
    got = fv.soft_nms(HALF_COVERED, np.float32(scores), method="linear", backend=backend, **options)
    assert got[0].tolist() == list(expected)
    assert_array_equal(got[1], np.float32(list(expected.values())), strict=True)


def test_non_finite_boxes_are_dropped_and_empty_ones_overlap_nothing(backend):
    boxes = np.float32([[0, 0, np.inf, 9], [9, 9, 0, 0], [2, 2, 2, 2], [2, 2, 2, 2], [0, 0, 9, 9]])
    scores = np.float32([0.9, 0.8, 0.7, 0.6, 0.5])
    indices, final = fv.soft_nms(boxes, scores, backend=backend)
    assert (indices.tolist(), final.tolist()) == ([1, 2, 3, 4], scores[1:].tolist())
    out, _, _ = fv.matrix_nms(
        boxes[None], scores[None, None], 0, 0, 4, -1, background_label=-1, backend=backend
    )
    assert_array_equal(out[:, 1:], np.c_[scores, boxes][1:])


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_wide_boxes_are_compared_in_float64(dtype, backend):
    boxes, scores = HALF_COVERED.astype(dtype) + 2**30, np.float16([1, 0.5])
    _, final = fv.soft_nms(boxes, scores, method="linear", backend=backend)
    assert_array_equal(final, np.float16([1, 0.25]), strict=True)
    out, _, _ = fv.matrix_nms(
        boxes[None], scores[None, None], 0, 0, -1, -1, background_label=-1, backend=backend
    )
    assert_array_equal(out, np.c_[[0.0, 0.0], [1, 0.25], boxes], strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("sigma", [0.5, 0.02, 1e-300])
def test_the_gaussian_at_every_iou(dtype, sigma, backend):
    overlaps = np.arange(1, 1025) / 1024
    boxes = np.tile(dtype([0, 0, 1, 1]), (2048, 1))
    boxes[1024:, 3] = overlaps
    options = {"sigma": sigma, "score_threshold": -1, "classes": np.arange(2048) % 1024}
    indices, final = fv.soft_nms(boxes, np.ones(2048, dtype), backend=backend, **options)
    # The two exponents, of up to 50, take six roundings between them.
    tolerance = np.finfo(dtype).eps * (3 + 3 * min(1 / sigma, 50))
    assert_allclose(final[indices.argsort()][1024:], np.exp(-(overlaps**2) / sigma), rtol=tolerance)


def test_float64_scores_keep_their_precision(backend):
    indices, final = fv.soft_nms(HALF_COVERED, np.array([1, 1 + 1e-12]), backend=backend)
    assert indices.tolist() == [1, 0]
    assert_allclose(final, [1 + 1e-12, np.exp(-0.5)], rtol=1e-15)


def test_soft_nms_of_a_ragged_batch(backend):
    boxes, scores = crowded_boxes(90)
    batch, ragged_scores = (fv.Ragged.from_lengths(x, [50, 0, 40]) for x in (boxes, scores))
    sized = fv.box_convert(batch, "xyxy", "xywh")
    indices, final = fv.soft_nms(
        sized, ragged_scores, box_format="xywh", max_detections=45, backend=backend
    )
    assert indices.lengths.tolist() == final.lengths.tolist() == [45, 0, 40]
    for image in range(3):
        alone = fv.soft_nms(batch[image], ragged_scores[image], max_detections=45)
        assert_array_equal(indices[image], alone[0])
        assert_allclose(final[image], alone[1], rtol=1e-5)


def test_matrix_nms_breaks_ties_by_class_and_then_by_row(backend):
    boxes = np.float32([[[0, 0, 1, 1], [5, 5, 6, 6], [8, 8, 9, 9]]] * 2)
    options = {"background_label": -1, "return_index": True, "return_rois_num": False}
    out, counts, index = fv.matrix_nms(
        boxes, np.ones((2, 2, 3)), 0, 0, 2, 3, backend=backend, **options
    )
    assert (out[:, 0].tolist(), counts) == ([0, 0, 1] * 2, None)
    assert index.ravel().tolist() == [0, 1, 0, 3, 4, 3]


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("soft_nms", {"method": "naive"}, "method must be one of"),
        ("soft_nms", {"sigma": 0}, "sigma must be"),
        ("soft_nms", {"iou_threshold": 2}, "iou_threshold must be from 0 to 1"),
        ("soft_nms", {"score_threshold": np.nan}, "score_threshold must be a number"),
        ("soft_nms", {"scores": np.ones(3)}, "scores must have shape"),
        ("matrix_nms", {"bboxes": HALF_COVERED}, r"bboxes must have shape \[N, M, 4\]"),
        ("matrix_nms", {"scores": np.ones((1, 2, 1))}, r"scores must have shape \[N, C, M\]"),
        ("matrix_nms", {"post_threshold": np.nan}, "post_threshold must be a number"),
        ("matrix_nms", {"nms_top_k": -2}, "nms_top_k must be"),
        ("matrix_nms", {"use_gaussian": True, "gaussian_sigma": -1}, "gaussian_sigma must be"),
    ],
)
def test_refusals(name, changes, message):
    arguments = {"boxes": HALF_COVERED, "scores": np.ones(2)}
    if name == "matrix_nms":
        arguments = {"bboxes": HALF_COVERED[None], "scores": np.ones((1, 1, 2))}
        arguments |= {"score_threshold": 0, "post_threshold": 0, "nms_top_k": -1, "keep_top_k": -1}
    with pytest.raises(ValueError, match=f"{name}: {message}"):
        getattr(fv, name)(**arguments | changes)
