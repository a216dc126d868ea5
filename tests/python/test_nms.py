import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import foveal as fv
from box_layouts import LAYOUTS, rules_and_specks, table_rules
from cases.draw import Draw
from cases.nms import candidates
from real_data import real_data


def greedy(boxes, scores, threshold, overlap="iou"):
    """The definition, in the boxes' type."""
    left, kept = np.argsort(-scores, kind="stable"), []
    areas = np.prod(boxes[:, 2:] - boxes[:, :2], 1)
    while len(left):
        best, left = left[0], left[1:]
        kept.append(best)
        box, others = boxes[best], boxes[left]
        sides = np.minimum(others[:, 2:], box[2:]) - np.maximum(others[:, :2], box[:2])
        common = np.prod(sides.clip(0), 1)
        union, smaller = areas[best] + areas[left] - common, np.minimum(areas[best], areas[left])
        with np.errstate(invalid="ignore"):
            ious = common / (union if overlap == "iou" else smaller)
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
def test_ios_against_the_definition(layout):
    rng = np.random.default_rng(0)
    boxes, scores = layout(rng, 1200), rng.random(1200)
    for threshold, typed in ((0.3, boxes), (0.95, boxes.astype(np.float32))):
        kept = fv.nms(typed, scores, threshold, overlap="ios")
        assert kept.tolist() == greedy(typed, scores, threshold, "ios")


def test_ios_merges_the_parts_that_tiles_cut_off(device):
    whole, parts = [400, 100, 600, 300], [[400, 100, 480, 300], [512, 100, 600, 300]]
    boxes, scores = (fv.to(np.float32(x), device) for x in ([*parts, whole], [0.6, 0.7, 0.9]))
    assert fv.to(fv.nms(boxes, scores, 0.5), "cpu").tolist() == [2, 1, 0]
    assert fv.to(fv.nms(boxes, scores, 0.5, overlap="ios"), "cpu").tolist() == [2]
    indices, _ = fv.nms_padded(boxes, scores, 0.5, max_detections=2, overlap="ios")
    assert fv.to(indices, "cpu").tolist() == [[2, -1]]
    with pytest.raises(ValueError, match="overlap must be one of 'iou', 'ios', got 'iof'"):
        fv.nms(boxes, scores, 0.5, overlap="iof")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_deep_trees_against_the_reference(layout):
    rng = np.random.default_rng(1)
    boxes = layout(rng, 6000).astype(np.float32)
    scores_at = {0: -np.arange(6000.0), 1e-4: rng.random(6000), 0.6: boxes[:, 0]}
    for threshold, scores in scores_at.items():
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
    """Enough boxes to be suppressed in batches. Integer corners make every copy's IoUs the same."""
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
        alone = fv.nms(boxes[i], scores[i], 0.3, classes=classes[i], **options)
        assert item.tolist() == alone.tolist()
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


@given(st.data())
def test_nms_is_idempotent(data):
    boxes, scores, options = candidates(Draw(data))
    kept = fv.nms(boxes, scores, **options)
    if options["classes"] is not None:
        options["classes"] = options["classes"][kept]
    assert fv.nms(boxes[kept], scores[kept], **options).tolist() == list(range(len(kept)))
