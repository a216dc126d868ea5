"""NMS keeps the right boxes however they are spread."""

import numpy as np
import pytest

import foveal as fv
from box_layouts import LAYOUTS, rules_and_specks, table_rules


def greedy(boxes, scores, threshold):
    """The definition, in the boxes' type."""
    left, kept = np.argsort(-scores, kind="stable"), []
    areas = np.prod(boxes[:, 2:] - boxes[:, :2], 1)
    while len(left):
        best, left = left[0], left[1:]
        kept.append(best)
        others = boxes[left]
        sides = np.minimum(others[:, 2:], boxes[best, 2:]) - np.maximum(
            others[:, :2], boxes[best, :2]
        )
        common = np.prod(sides.clip(0), 1)
        with np.errstate(invalid="ignore"):
            ious = common / (areas[best] + areas[left] - common)
        left = left[~(ious.astype(np.float64) > threshold)]
    return kept


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_against_the_definition(layout, dtype):
    rng = np.random.default_rng(0)
    boxes, scores = layout(rng, 1200).astype(dtype), rng.random(1200)
    for threshold in (0, 0.3, 0.95):
        assert fv.nms(boxes, scores, threshold).tolist() == greedy(boxes, scores, threshold)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_deep_trees_against_the_reference(layout):
    rng = np.random.default_rng(1)
    boxes = layout(rng, 6000).astype(np.float32)
    for threshold, scores in (
        (0, -np.arange(6000.0)),
        (1e-4, rng.random(6000)),
        (0.6, boxes[:, 0]),
    ):
        expected = fv.nms(boxes, scores, threshold, backend="reference")
        assert np.array_equal(fv.nms(boxes, scores, threshold), expected)


def test_a_million_rules_of_a_table_all_survive():
    boxes = table_rules(np.random.default_rng(0), 1_000_000)
    assert np.array_equal(fv.nms(boxes, -np.arange(1e6), 0.3), np.arange(1_000_000))


def test_rows_that_win_suppress_the_columns_and_the_specks_on_them():
    count = 300_000
    boxes = rules_and_specks(np.random.default_rng(0), count)
    widths = boxes[:, 2] - boxes[:, 0]
    rows, specks = widths > 2, np.arange(count) % 3 == 0
    tops = boxes[rows, 1]
    nearest = tops[np.searchsorted(tops, boxes[:, 1] - 1, "right").clip(max=len(tops) - 1)]
    is_hit = np.abs(nearest - boxes[:, 1]) < 1
    kept = fv.nms(boxes, widths, 0)
    assert np.array_equal(np.sort(kept), np.flatnonzero(rows | (specks & ~is_hit)))


@pytest.mark.parametrize("max_detections", [None, 70_000])
def test_many_copies_of_a_scene_keep_what_each_does_alone(max_detections):
    """Enough boxes to be settled in batches. Whole numbers make every copy's IoUs the same."""
    rng = np.random.default_rng(0)
    copies, size = 500, 800
    corners = rng.integers(0, 150, (size, 2))
    scene = np.hstack([corners, corners + rng.integers(8, 32, (size, 2))])
    boxes = (scene[:, None] + np.arange(copies)[:, None] * [200, 0, 200, 0]).reshape(-1, 4)
    alone = np.array(greedy(scene, -np.arange(size), 0.375))
    expected = (alone[:, None] * copies + np.arange(copies)).ravel()[:max_detections]
    for dtype in (np.float32, np.int32):
        scores = -np.arange(len(boxes), dtype=np.float32)
        kept = fv.nms(boxes.astype(dtype), scores, 0.375, max_detections=max_detections)
        assert np.array_equal(kept, expected)
